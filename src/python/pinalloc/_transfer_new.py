"""Gives each leaf of a tree new memory, on a GPU or on the host."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pinalloc import _core, _gpus
from pinalloc._batch import Batch, is_packed
from pinalloc._copies import Copies
from pinalloc._core import HOST
from pinalloc._dtypes import NOT_IN_NUMPY, is_tensor
from pinalloc._leaves import (
    Leaf,
    check_integers_fit,
    copied,
    dtype_for,
    gpu_index_of,
    holds_numbers,
    in_native_order,
    is_array,
    is_only_memory,
    new_dtype,
    tensor_allocator,
)
from pinalloc._memory import DeviceMemory, HostMemory
from pinalloc._packed import Packed
from pinalloc._pytrees import NODES
from pinalloc._rebuilt import Rebuilt
from pinalloc._tree import Tree, is_locked, is_module

# Allocating a small tensor takes as long as copying it, so copies start after each this many.
TENSORS_AT_ONCE = 100
# Longer lists are not split, since each would get only a part of the pool's staging.
MAX_EARLY_BYTES = 64 << 20
PLAIN_NUMPY = (np.ndarray, np.memmap)


def is_data(value: Any) -> bool:
    return is_array(value) or is_packed(value)


def is_data_or_moves_itself(value: Any) -> bool:
    if type(value) in NODES:
        return is_packed(value)
    return is_array(value) or (callable(getattr(type(value), "to", None)) and not is_module(value))


def is_array_or_batch(value: Any) -> bool:
    return is_array(value) or isinstance(value, Batch)


def is_converted_whole(value: Any) -> bool:
    """The leaves under `convert`. A rebuilt batch is one, so that its tables keep their type."""
    return isinstance(value, Batch) or (type(value) not in NODES and is_data_or_moves_itself(value))


def _is_on_gpu(data: Any) -> bool:
    return data.device != "cpu" if isinstance(data, Batch) else gpu_index_of(data) is not None


def moved_by_itself(value: Any, device: Any) -> Any:
    # Many to() methods work in place, so they are called on a copy.
    own = value
    if not hasattr(type(value), "__copy__"):
        own = Tree(value, is_data, type(value).__name__).rebuilt({})
    own = copy.copy(value) if own is value else own
    moved = (own.lock_() if is_locked(value) else own).to(device)
    return own if moved is None else moved


class NewLeaves:
    """Allocates the result's leaves, and adds the copies that fill them to `copies`."""

    def __init__(
        self,
        copies: Copies,
        gpu: _gpus.Gpu | None,
        pinned: bool,
        changes: dict[str, str] | None = None,
    ) -> None:
        self._changes = changes or {}  # from parse_convert()
        self._copies = copies
        self._gpu = gpu
        self._index = gpu.index if gpu else None
        self._pinned = pinned
        self._tied: dict[tuple[Any, ...], tuple[Any, Leaf]] = {}
        self._torch: Any = sys.modules.get("torch")
        # Autograd must see a move in forward mode, and a tracer or a dispatch mode any move.
        self._is_observed = self._torch is not None and (
            self._torch.autograd.forward_ad._current_level >= 0
            or self._torch._C._len_torch_dispatch_stack() > 0
            or self._torch._C._is_tracing()
        )

    def of(self, tree: Tree, given: dict[int, Any] | None = None) -> dict[int, Any]:
        """The new leaves, by the id() of the old. The caller has made those in `given`."""
        new = dict(given or ())
        if self._torch is not None and not self._is_observed and not self._pinned:
            self._add_dense_tensors([x for key, x in tree.leaves.items() if key not in new], new)
        for key, leaf in tree.leaves.items():
            if new.get(key) is None:
                new[key] = self._moved(leaf, tree)
        return new

    def _add_dense_tensors(self, leaves: list[Any], new: dict[int, Any]) -> None:
        """The common case of _moved(), in the extension."""
        torch = self._torch
        plain, parameter = torch.Tensor, torch.nn.Parameter
        tensors = [x for x in leaves if type(x) is plain or type(x) is parameter]
        by_source: dict[int, list[Any]] = {HOST: tensors}
        if self._gpu is None:
            by_source = {}
            for tensor in tensors:
                source = tensor.get_device() if tensor.is_cuda else HOST
                by_source.setdefault(source, []).append(tensor)
        for source, group in by_source.items():
            index = self._index if source == HOST else source
            if index is None:
                group = [x for x in group if type(x) is plain and not x.requires_grad]
            elif torch.is_grad_enabled():
                group = [x for x in group if not x.requires_grad]
            if group:
                targets = self._targets_of(group, source, _gpus.holding(group[0], index))
                new.update(zip(map(id, group), targets, strict=True))

    def _targets_of(self, tensors: list[Any], source: int, gpu: _gpus.Gpu | None) -> list[Any]:
        to_host = self._gpu is None
        allocate = tensor_allocator(self._torch, None if to_host else gpu)
        new = _core.NewTensors(source, allocate, to_host, self._changes)
        targets: list[Any] = []
        copies = None
        for start in range(0, len(tensors), TENSORS_AT_ONCE):
            if copies is None or copies.bytes <= MAX_EARLY_BYTES:
                self._copies.start_early()
            copies = self._copies.list_for(gpu, is_download=to_host)
            targets += new.add(copies, tensors[start : start + TENSORS_AT_ONCE])
        return targets

    def _moved(self, leaf: Any, tree: Tree) -> Any:
        if is_array(leaf):
            return self._moved_array(leaf, new_dtype(leaf, self._changes), leaf, tree)
        if not isinstance(leaf, Batch):
            return self._moved_by_itself(leaf, tree)
        if leaf._packed is not None and leaf.dtype not in self._changes:
            return self._moved_batch(leaf)
        return self._converted_batch(leaf, tree)

    def _moved_array(self, array: Any, dtype: str | None, leaf: Any, tree: Tree) -> Any:
        """Errors name `leaf`, which is the array or the batch that it is a part of."""
        if not is_only_memory(array) or (self._gpu and gpu_index_of(array) is not None):
            return self._moved_by_library(array, dtype, partial(tree.path_of, leaf))
        is_numpy_subclass = isinstance(array, np.ndarray) and type(array) not in PLAIN_NUMPY
        if is_numpy_subclass and not self._gpu:
            return self._converted_subclass(array, dtype, leaf, tree) if dtype else copied(array)
        if self._gpu or dtype:
            array = in_native_order(array)
        with tree.naming(leaf):
            source = Leaf(array)  # even if it is left to PyTorch, which would read a freed storage
        if self._is_left_to_torch(source, dtype):
            return self._moved_by_library(array, dtype, partial(tree.path_of, leaf))
        key = (dtype, *source.identity)
        if source.size == 0 or key not in self._tied:
            with tree.naming(leaf):
                if self._gpu:
                    target = source.new_on(self._gpu, dtype)
                else:
                    target = source.new_on_host(self._pinned_bytes if self._pinned else None, dtype)
            self._copies.add(source, target, leaf if dtype else None)
            self._tied[key] = (target.array, source)  # a freed address may come back
        return self._tied[key][0]

    def _converted_subclass(self, array: Any, dtype: str, leaf: Any, tree: Tree) -> Any:
        """astype() gives the type and the rest, such as a mask. It wraps, so we copy the values."""
        with tree.naming(leaf), np.errstate(all="ignore"):
            new = array.astype(dtype_for(array, dtype))
        self._copies.add(Leaf(in_native_order(np.asarray(array))), Leaf(np.asarray(new)), leaf)
        return new

    def _is_left_to_torch(self, source: Leaf, dtype: str | None) -> bool:
        tensor = source.array
        if not is_tensor(tensor):
            return False
        if self._is_observed:
            return True
        if source.gpu == self._index and not dtype:
            # to() returns it as it is, with its type and its graph.
            return bool(tensor.requires_grad or type(tensor) is not self._torch.Tensor)
        return bool(tensor.requires_grad and self._torch.is_grad_enabled())

    def _moved_by_library(self, array: Any, dtype: str | None, path: Callable[[], str]) -> Any:
        if not holds_numbers(array):
            return array if self._gpu else copied(array)
        if dtype:
            check_integers_fit(array, dtype, path)
        if is_tensor(array):
            if dtype:
                moved = array.to(self._device(), dtype_for(array, dtype))
            else:
                moved = array.to(self._device()) if self._gpu else array.cpu()
            if self._pinned and self._torch.cuda.is_available():
                moved = moved.pin_memory()
        else:
            with sys.modules["cupy"].cuda.Device(self._index):
                moved = array if gpu_index_of(array) == self._index else array.copy(order="K")
                moved = moved.astype(dtype_for(array, dtype)) if dtype else moved
        if moved is not array:
            if gpu := _gpus.holding(moved, self._index):
                self._copies.list_for(gpu, is_download=False)
            if not is_tensor(array) or array.layout == self._torch.strided:
                self._copies.count_as_moved(array.nbytes)
        return moved

    def _device(self) -> Any:
        name = f"cuda:{self._index}" if self._gpu else "cpu"
        return self._torch.device(name) if self._torch else name

    def _moved_by_itself(self, value: Any, tree: Tree) -> Any:
        moved = moved_by_itself(value, self._device())
        if self._gpu:
            self._copies.list_for(self._gpu, is_download=False)
        if not self._pinned and not self._changes:
            return moved
        parts = Tree(moved, is_array_or_batch, type(value).__name__)
        left = {key: part for key, part in parts.leaves.items() if self._is_finished(part)}
        copies = Copies(self._copies.pool)
        copies.path_of = parts.path_of
        try:
            new = NewLeaves(copies, self._gpu, self._pinned, self._changes).of(parts, left)
            copies.run()
        except BaseException as error:
            copies.abandon()
            if isinstance(error, OverflowError):
                rest = str(error).removeprefix(parts.name)
                raise OverflowError(tree.path_of(value) + rest) from None
            raise
        return parts.rebuilt(new)

    def _is_finished(self, part: Any) -> bool:
        """For a part of what an object's to() gave."""
        if self._gpu and not _is_on_gpu(part):
            return True  # it was meant to stay, as a PackedSequence's batch sizes are
        return not self._pinned and new_dtype(part, self._changes) is None

    def _converted_batch(self, batch: Batch, tree: Tree) -> Batch:
        """Converts the values, and never the tables."""
        packed = batch._packed
        if packed is not None and self._gpu is None:
            name = self._changes[packed.dtype]
            as_torch = packed.as_torch or (name in NOT_IN_NUMPY and self._torch is not None)
            new = packed.reserved(self._copies.pool, name, as_torch)
            self._copies.add(Leaf(packed.values), Leaf(new.values), batch)
            return Batch._around(new)
        arrays = batch._flatten()[0]
        for name, array in arrays.items():
            if is_array(array):
                dtype = new_dtype(array, self._changes) if name == "values" else None
                arrays[name] = self._moved_array(array, dtype, batch, tree)
        old = batch._contents
        tables = old.tables if isinstance(old, Packed) else old.known_tables
        return Batch._around(Rebuilt(old.form, **arrays, known_tables=tables))

    def _moved_batch(self, batch: Batch) -> Batch:
        packed = batch._packed
        assert packed is not None
        if isinstance(packed.memory, DeviceMemory) and packed.memory.gpu.index == self._index:
            return batch
        if isinstance(packed.memory, DeviceMemory) or self._gpu is None:
            # This waits, because a batch on the host has a header, and that must be packed anew.
            packed = packed.copied_to_host(self._copies.pool)
        if self._gpu is None:
            self._copies.count_as_moved(packed.parts.values_bytes)
            return Batch._around(packed)
        memory, (start, end) = packed.memory, packed.span()
        assert isinstance(memory, HostMemory)
        buffer, address = self._device_bytes(self._gpu, end - start)
        source = _core.Array(memory.block.as_bytes(expose=False), "", False)
        copies = self._copies.list_for(self._gpu, is_download=False)
        copies.kept.extend((memory, source, buffer))
        copies.add(address, source.address + start, end - start)
        return Batch._around(packed.at(DeviceMemory(self._gpu, buffer, start)))

    def _device_bytes(self, gpu: _gpus.Gpu, size: int) -> tuple[Any, int]:
        if self._is_observed or not isinstance(gpu, _gpus.TorchGpu):
            return gpu.allocate(size)
        # This keeps the GIL, which a thread beside a training loop would wait for at each field.
        buffer = tensor_allocator(self._torch, gpu)((size,), (1,), self._torch.uint8)
        return buffer, buffer.data_ptr()

    def _pinned_bytes(self, size: int, as_torch: bool) -> Any:
        pool = self._copies.pool
        memory = HostMemory(_core.Block.allocate(pool._handle, size), pool)
        return memory.array(0, "uint8", [size], as_torch)
