"""Puts a batch in pinned memory within one process."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from pinalloc import _core
from pinalloc._batch import is_packed
from pinalloc._copies import Copies
from pinalloc._pool import Pool
from pinalloc._tree import Tree
from pinalloc.torch._regions import Regions, is_dense_tensor, is_plain_array, rebuild

# From this size the pool's threads copy sooner than one does.
MIN_PARALLEL_BYTES = 1 << 20


def _is_leaf(value: Any) -> bool:
    """A sample may refer to its dataset or to a model, whose arrays are no part of the batch."""
    is_source = isinstance(value, (torch.utils.data.Dataset, torch.nn.Module))
    return is_source or isinstance(value, (torch.Tensor, np.ndarray)) or is_packed(value)


def _can_copy(leaf: Any) -> bool:
    """Whether a copy of its bytes can stand in for it."""
    if type(leaf) is torch.Tensor:
        return not leaf.requires_grad and is_dense_tensor(leaf)
    return is_plain_array(leaf) and leaf.flags.forc and leaf.flags.writeable


def _form_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """What pin_memory() may change."""
    has_strides = tensor.layout is torch.strided and not tensor.is_nested
    return type(tensor), has_strides and tensor.stride(), tensor.is_conj(), tensor.is_neg()


def _is_pinned(leaf: Any, blocks: Sequence[_core.Block]) -> bool:
    is_tensor = isinstance(leaf, torch.Tensor)
    address = leaf.data_ptr() if is_tensor else leaf.ctypes.data
    if any(0 <= address - block.address < block.size for block in blocks):
        return True
    return is_tensor and torch.cuda.is_initialized() and leaf.is_pinned()


class Pinner:
    """Takes a loader's memory from a pool, or past its limit from the heap, and keeps count."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.batches = self.bytes_in_place = self.bytes_copied = 0
        self._has_warned = False

    def warn(self, cause: object) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"pinalloc's loader is copying batches twice: {cause}", stacklevel=2)

    def count_batch(self, bytes_in_place: int, bytes_copied: int) -> None:
        self.batches += 1
        self.bytes_in_place += bytes_in_place
        self.bytes_copied += bytes_copied

    def allocate(self, size: int) -> _core.Block:
        try:
            return _core.Block.allocate_pinned(self.pool._handle, size)
        except MemoryError as error:
            self.warn(error)
            return _core.Block.allocate_pageable(size)

    def copy(self, address: int, size: int) -> _core.Block:
        block = self.allocate(size)
        if size < MIN_PARALLEL_BYTES:
            block.write(0, address, size)
            return block
        copies = Copies(self.pool)
        copies.list_for(None, is_download=False).add(block.address, address, size)
        copies.run()
        return block

    def pinned(self, batch: Any, in_place: Sequence[_core.Block] = ()) -> Any:
        """The batch with pinned arrays. Those that lie in `in_place` are pinned already."""
        try:
            tree = Tree(batch, _is_leaf, "batch")
        except TypeError as error:  # it cannot be copied, but is still a valid batch
            self.warn(error)
            return batch
        new = dict(tree.leaves)
        pageable = []
        for leaf in tree.leaves.values():
            if not _can_copy(leaf):
                new[id(leaf)] = self._pinned_by_torch(leaf)
            elif not _is_pinned(leaf, in_place):
                pageable.append(leaf)
        layout = Regions(pageable)
        blocks = [self.copy(region.address, region.size) for region in layout.regions]
        for old, leaf in zip(pageable, rebuild(layout.views, blocks, self.pool), strict=True):
            if isinstance(old, torch.Tensor):
                vars(leaf).update(vars(old))
            new[id(old)] = leaf
        self.count_batch(*(sum(block.size for block in some) for some in (in_place, blocks)))
        if all(new[key] is leaf for key, leaf in tree.leaves.items()):
            return batch
        return tree.rebuilt(new)

    def _pinned_by_torch(self, leaf: Any) -> Any:
        is_wanted = self.pool._gpu_index is not None and torch.cuda.is_available()
        if is_wanted and isinstance(leaf, torch.Tensor) and leaf.is_cpu:
            # Not every layout or subclass can be pinned.
            with suppress(RuntimeError, TypeError, ValueError):
                pinned = leaf.pin_memory()
                for name, value in vars(leaf).items():
                    vars(pinned).setdefault(name, value)
                return pinned if _form_of(pinned) == _form_of(leaf) else leaf
        return leaf
