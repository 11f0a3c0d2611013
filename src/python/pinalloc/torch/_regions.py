"""Takes arrays apart into regions of bytes and views of them, and joins them in other memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from pinalloc import _core
from pinalloc._batch import Batch, is_packed
from pinalloc._memory import HostMemory
from pinalloc._pool import Pool

# Views are copied without their gaps, and so lose their strides, if the gaps are this many times
# their elements, and at least this many bytes. Such is one column of a wide table.
MAX_GAP_FACTOR = 8
MIN_GAP_BYTES = 64 << 10

# A view is a tuple, which pickles fastest: its kind, its region's index, and what the kind needs.
View = tuple[Any, ...]
TENSOR, ARRAY, STORAGE, BATCH = range(4)


@dataclass(slots=True)
class Region:
    address: int
    size: int
    owner: Any  # keeps the bytes alive


def _span_of(tensor: torch.Tensor) -> int:
    if tensor.is_contiguous():
        return int(tensor.nbytes)
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int((last + 1) * tensor.itemsize)


def is_dense_tensor(tensor: torch.Tensor) -> bool:
    """Whether a dtype, a shape and strides say where in host memory all its values are."""
    return bool(
        tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized)
        and tensor.data_ptr() != 0
        and tensor.numel() > 0
        and tensor.storage_offset() * tensor.itemsize + _span_of(tensor)
        <= tensor.untyped_storage().nbytes()
    )


def is_plain_array(array: Any) -> bool:
    return type(array) is np.ndarray and array.nbytes > 0 and array.dtype.kind in "biufc"


def is_host_batch(batch: Any) -> bool:
    return is_packed(batch) and batch.device == "cpu"


class Regions:
    """The bytes of some leaves: dense tensors, plain arrays, storages and batches on the host.

    Tensors that overlap share a region, so they still overlap afterwards. Of a large storage, only
    what the views span is taken.
    """

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.regions: list[Region] = []
        self.views: list[View] = [()] * len(leaves)
        self._of_block: dict[int, int] = {}
        tensors = []
        for index, leaf in enumerate(leaves):
            if isinstance(leaf, torch.Tensor):
                tensor = leaf if leaf.data_ptr() % leaf.itemsize == 0 else leaf.detach().clone()
                start = tensor.data_ptr()
                tensors.append((start, start + _span_of(tensor), index, tensor))
            else:
                self.views[index] = self._add_whole(leaf)
        tensors.sort()
        first = end = 0
        for next_one, (start, own_end, _, _) in enumerate(tensors):
            if start >= end and next_one > 0:
                self._add_overlapping(tensors[first:next_one], end)
                first = next_one
            end = max(end, own_end)
        if tensors:
            self._add_overlapping(tensors[first:], end)

    def are_whole_tensors(self) -> bool:
        """Whether each region holds the values of one tensor, and no more."""
        return all(
            kind == TENSOR
            and details[3:] == [None, False, False]
            and self.regions[region].size == self.regions[region].owner.nbytes
            for kind, region, *details in self.views
        )

    def _add(self, address: int, size: int, owner: Any) -> int:
        self.regions.append(Region(address, size, owner))
        return len(self.regions) - 1

    def _add_whole(self, leaf: Any) -> View:
        if isinstance(leaf, Batch):
            packed = leaf._packed
            assert packed is not None and isinstance(packed.memory, HostMemory)
            block = packed.memory.block
            if id(block) not in self._of_block:
                self._of_block[id(block)] = self._add(block.address, block.size, block)
            return BATCH, self._of_block[id(block)], packed.field, packed.as_torch, packed.pads_left
        if isinstance(leaf, np.ndarray):
            # As NumPy pickles an array: by itself, and in C order unless it is in Fortran's.
            order = "F" if leaf.flags.f_contiguous and not leaf.flags.c_contiguous else "C"
            array = np.asarray(leaf, order=order)  # type: ignore[call-overload]
            region = self._add(array.ctypes.data, array.nbytes, array)
            return ARRAY, region, array.dtype, array.shape, order
        return STORAGE, self._add(leaf.data_ptr(), leaf.nbytes(), leaf)

    def _add_overlapping(self, group: list[tuple[int, int, int, Any]], end: int) -> None:
        start = group[0][0]
        if end - start > MIN_GAP_BYTES:
            used = sum(_used_bytes(tensor) for _, _, _, tensor in group)
            if end - start > used * MAX_GAP_FACTOR + MIN_GAP_BYTES:
                for _, _, index, tensor in group:
                    dense = tensor.detach().clone()
                    region = self._add(dense.data_ptr(), dense.nbytes, dense)
                    self.views[index] = _view_of(dense, region)
                return
        if len(group) == 1:
            _, _, index, tensor = group[0]
            self.views[index] = _view_of(tensor, self._add(start, end - start, tensor))
            return
        # Each offset must be whole elements. This stays within the first byte's page.
        start -= start % max(tensor.itemsize for _, _, _, tensor in group)
        region = self._add(start, end - start, group)
        for own_start, _, index, tensor in group:
            self.views[index] = _view_of(tensor, region, (own_start - start) // tensor.itemsize)


def _used_bytes(tensor: torch.Tensor) -> int:
    extents = (n for n, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride != 0)
    return int(math.prod(extents) * tensor.itemsize)


def _view_of(tensor: torch.Tensor, region: int, offset: int | None = None) -> View:
    """Without an offset, the tensor has the region to itself."""
    place = tuple(tensor.shape), tensor.stride(), offset
    return TENSOR, region, tensor.dtype, *place, tensor.is_conj(), tensor.is_neg()


def storage_in(block: _core.Block) -> Any:
    return torch.frombuffer(block, dtype=torch.uint8).untyped_storage()


def tensor_in(storage: Any, dtype: torch.dtype, *place: Any) -> torch.Tensor:
    """`place` is an offset, a shape and, unless it is contiguous, strides."""
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, *place)


def rebuild(views: Sequence[View], blocks: Sequence[_core.Block], pool: Pool) -> list[Any]:
    """The leaves again, given a block with each region's bytes."""
    storages: dict[int, Any] = {}
    batch_parts: dict[int, list[_core.Parts]] = {}
    leaves = []
    for kind, region, *details in views:
        block = blocks[region]
        leaf: Any
        if kind == TENSOR:
            dtype, shape, strides, offset, is_conjugated, is_negated = details
            if offset is None:
                leaf = torch.frombuffer(block, dtype=dtype)
                if strides != (1,):
                    leaf.as_strided_(shape, strides)
            else:
                if region not in storages:
                    storages[region] = storage_in(block)
                leaf = tensor_in(storages[region], dtype, offset, shape, strides)
            leaf = leaf.conj() if is_conjugated else leaf
            leaf = torch._neg_view(leaf) if is_negated else leaf
        elif kind == ARRAY:
            dtype, shape, order = details
            leaf = np.ndarray(shape, dtype, buffer=block.as_bytes(expose=True), order=order)
        elif kind == STORAGE:
            leaf = storage_in(block)
        else:
            field, *options = details
            if region not in batch_parts:
                block.open()
                batch_parts[region] = block.parts()
            leaf = Batch._of(HostMemory(block, pool), field, batch_parts[region][field], *options)
        leaves.append(leaf)
    return leaves
