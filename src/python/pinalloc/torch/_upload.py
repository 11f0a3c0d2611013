"""Moves one of a loader's batches beside the current stream, and hands it to that stream."""

from __future__ import annotations

import array
import ctypes
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch

from pinalloc import _core, _dtypes, _gpus
from pinalloc._batch import Batch
from pinalloc._copies import MAX_INLINE_BYTES, Copies
from pinalloc._leaves import copied, gpu_index_of, holds_numbers, is_only_memory, tensor_allocator
from pinalloc._memory import DeviceMemory
from pinalloc._pool import Pool
from pinalloc._transfer_new import NewLeaves, is_data, is_data_or_moves_itself, moved_by_itself
from pinalloc._tree import Tree, stored_leaves
from pinalloc.torch._stand_in import Received

# Attributes that PackedSequence and PyG's Batch need on the host.
HOST_ATTRIBUTES = frozenset(("batch_sizes", "_slice_dict", "_inc_dict"))
HOST_ARRAYS = (torch.Tensor, np.ndarray)
CU_STREAM_CAPTURE_MODE_RELAXED = 2
SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


@cache
def _upload_stream(index: int) -> Any:
    """One for each GPU, because PyTorch caches device memory by stream."""
    return torch.cuda.Stream(index, priority=-1)


def _is_memory(value: Any) -> bool:
    return is_data(value) or isinstance(value, (bytearray, memoryview, array.array))


def memory_in(value: Any, stays: tuple[type, ...] = ()) -> dict[str, Any]:
    """Whatever holds memory within a value, by its path, except what belongs on the host."""
    found = stored_leaves(value, lambda x: isinstance(x, stays) or _is_memory(x), HOST_ATTRIBUTES)
    return {path: leaf for path, leaf in found.items() if not isinstance(leaf, stays)}


def _gpu_of(leaf: Any) -> int | None:
    if isinstance(leaf, Batch) and leaf._packed:
        memory = leaf._packed.memory
        return memory.gpu.index if isinstance(memory, DeviceMemory) else None
    return gpu_index_of(leaf) if is_data(leaf) else None


def dense_parts(leaf: Any) -> Iterator[Any]:
    """Plain tensors over all of a leaf's storages. record_stream() takes no other kind."""
    if type(leaf) is Batch and leaf._packed:
        leaf = getattr(leaf._packed.memory, "buffer", None)
    if not isinstance(leaf, torch.Tensor):
        return
    if type(leaf) is not torch.Tensor:
        for inner in stored_leaves(vars(leaf), _dtypes.is_tensor).values():
            if inner is not leaf:
                yield from dense_parts(inner)
        if type(leaf).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return  # a wrapper, such as a jagged tensor, has no storage of its own
    if leaf.layout in SPARSE_PARTS:
        yield from (getattr(leaf.detach(), name)() for name in SPARSE_PARTS[leaf.layout])
    elif type(leaf) is not torch.Tensor or leaf.is_nested or leaf.is_quantized:
        yield torch.empty(0, dtype=torch.uint8, device=leaf.device).set_(leaf.untyped_storage())
    else:
        yield leaf


def _moved_by_torch(leaf: Any, device: Any) -> Any:
    """A plain tensor or a NumPy array of numbers, moved without memory from the pool."""
    if isinstance(leaf, torch.Tensor):
        return leaf.to(device, copy=leaf.is_cpu)
    if device.type == "cpu":
        return copied(leaf)
    dtype = getattr(torch, _dtypes.name_of(leaf.dtype))
    if leaf.dtype.name in _dtypes.NOT_IN_NUMPY:
        leaf = leaf.view(f"i{leaf.itemsize}")
    native = np.array(leaf, leaf.dtype.newbyteorder("="))
    return torch.from_numpy(native).view(dtype).to(device)


@dataclass(slots=True)
class Plan:
    source: Tree | Received
    is_grad_enabled: bool
    given: dict[int, Any] = field(default_factory=dict)  # new leaves, by the id() of the old
    objects: list[Any] = field(default_factory=list)  # leaves whose own to() is still to be called
    object_bytes: int = 0
    needs_current_stream: bool = False  # it reads from a GPU that is not the target
    uses_current_stream: bool = False  # a part has been left there, or moved there


@dataclass(slots=True)
class Upload:
    """A batch whose copies have all finished, unless it has `events`."""

    batch: Any
    size: int = 0
    seconds: float = 0.0
    shares_memory: bool = False  # with the batch that it was made from
    left_on_host: list[str] = field(default_factory=list)  # the paths of tensors
    tensors: list[Any] = field(default_factory=list)  # allocated for the upload stream
    objects: list[Any] = field(default_factory=list)  # those with their own record_stream()
    events: list[Any] = field(default_factory=list)  # before and after copies that are queued


class Uploader:
    def __init__(self, device: Any, pool: Pool, stays: tuple[type, ...]) -> None:
        """Values of the types in `stays` are passed on as they are."""
        gpu = _gpus.find_gpu(device, prefer_torch=True)
        self._index = gpu.index if gpu else None
        self._device = torch.device("cuda", gpu.index) if gpu else torch.device("cpu")
        self._pool = pool
        self._stays = stays

    def prepare_thread(self) -> None:
        """For a thread that does nothing but run()."""
        if self._index is not None:
            torch.cuda.set_device(self._index)
            # In the default mode, a wait on this thread would ruin a graph that another captures.
            with suppress(OSError, AttributeError):
                mode = ctypes.c_int(CU_STREAM_CAPTURE_MODE_RELAXED)
                ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))

    def _is_leaf(self, value: Any) -> bool:
        return isinstance(value, self._stays) or is_data_or_moves_itself(value)

    def plan(self, batch: Any) -> Plan:
        """Does the part that belongs on the thread and the stream that fetched the batch."""
        if type(batch) is Received:
            return Plan(batch, torch.is_grad_enabled())
        tree = Tree(batch, self._is_leaf, "batch")
        plan = Plan(tree, torch.is_grad_enabled())
        gpus: set[int | None] = set()
        for key, leaf in tree.leaves.items():
            if type(leaf) is torch.Tensor and leaf.is_cpu:
                continue
            if isinstance(leaf, self._stays):
                plan.given[key] = leaf
            elif isinstance(leaf, np.ndarray) and not holds_numbers(leaf):
                plan.given[key] = copied(leaf)  # it stays on the host, and its source may change
            elif is_data(leaf):
                gpus.add(_gpu_of(leaf))
            else:
                gpus |= self._plan_object(plan, leaf)
        plan.uses_current_stream |= bool(gpus - {None})
        plan.needs_current_stream = bool(gpus - {None, self._index})
        return plan

    def _plan_object(self, plan: Plan, value: Any) -> set[int | None]:
        parts = memory_in(value).values()
        gpus = set(map(_gpu_of, parts))
        if gpus != {None}:
            # Its to() may read what the current stream writes, or allocate what cannot be found.
            plan.given[id(value)] = moved_by_itself(value, self._device)
            plan.uses_current_stream = True
            return set()
        plan.objects.append(value)
        if self._index is not None:
            plan.object_bytes += sum(x.nbytes for part in parts for x in dense_parts(part))
        return gpus

    def is_short(self, plan: Plan) -> bool:
        """Whether queueing it takes less time than passing the GIL to and from a thread."""
        if self._index is None or not isinstance(plan.source, Received):
            return False
        slots = plan.source.slots
        return sum(x.size for x in slots) <= MAX_INLINE_BYTES and all(x.pinned for x in slots)

    def queue(self, received: Received) -> Upload:
        """For a short upload. The copies' fences keep the slots from being reused."""
        stream, copies = _upload_stream(self._index), _core.CopyList(self._pool._handle, False)
        events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        with torch.cuda.stream(stream):
            gpu = _gpus.find_gpu(self._device)
            assert gpu is not None
            tensors = received.new_tensors(tensor_allocator(torch, gpu), copies)
            events[0].record(stream)
            with _gpus.ready(gpu, self._pool):
                copies.start(gpu.stream(), False)
            events[1].record(stream)
        return Upload(received.around(tensors), copies.bytes, tensors=tensors, events=events)

    def run(self, plan: Plan) -> Upload:
        """Returns when the copies have finished. They wait for no kernel."""
        started = time.perf_counter()
        with torch.set_grad_enabled(plan.is_grad_enabled):
            if self._index is None or plan.needs_current_stream:
                upload = self._moved(plan)
            else:
                stream = _upload_stream(self._index)
                with torch.cuda.device(self._index), torch.cuda.stream(stream):
                    try:
                        upload = self._moved(plan)
                    finally:
                        stream.synchronize()  # also after an error, the sources are then unused
        upload.seconds = time.perf_counter() - started
        return upload

    def _moved(self, plan: Plan) -> Upload:
        if isinstance(plan.source, Received):
            with suppress(MemoryError):  # as below
                return self._moved_from_slots(plan.source)
            plan.source = Tree(plan.source.on_host(is_uploaded=True), self._is_leaf, "batch")
        tree, sizes = plan.source, [plan.object_bytes]
        try:
            new = self._new_leaves(tree, plan.given, sizes)
        except MemoryError:  # the pool's limit has left no room for staging
            sizes = [plan.object_bytes]
            given = self._without_pool(tree, plan.given, sizes)
            new = self._new_leaves(tree, given, sizes)
        upload = Upload(tree.rebuilt(new), sum(sizes), shares_memory=plan.uses_current_stream)
        has_objects = bool(plan.objects) or plan.uses_current_stream or not tree.is_plain
        found = memory_in(upload.batch, self._stays) if has_objects else {}
        made = set(map(id, new.values()))
        rest = {path: x for path, x in found.items() if id(x) not in made and _gpu_of(x) is None}
        upload.shares_memory |= bool(rest) or not made.isdisjoint(tree.leaves)
        if self._index is not None:
            upload.left_on_host = [
                f"batch{path}" for path, x in rest.items() if isinstance(x, (torch.Tensor, Batch))
            ]
            leaves = {id(x): x for x in (*new.values(), *found.values())}.values()
            upload.tensors = [
                x for leaf in leaves for x in dense_parts(leaf) if x.get_device() == self._index
            ]
            moved = (new[id(value)] for value in plan.objects)
            upload.objects = [x for x in moved if hasattr(type(x), "record_stream")]
        return upload

    def _moved_from_slots(self, received: Received) -> Upload:
        copies, gpu = Copies(self._pool), _gpus.find_gpu(self._device)
        listed = copies.list_for(gpu, is_download=False)
        tensors = received.new_tensors(tensor_allocator(torch, gpu), listed)
        copies.run()
        return Upload(received.around(tensors), listed.bytes, tensors=tensors)

    def _new_leaves(self, tree: Tree, given: dict[int, Any], sizes: list[int]) -> dict[int, Any]:
        copies = Copies(self._pool, sizes.append)
        gpu = _gpus.find_gpu(self._device)
        try:
            new = NewLeaves(copies, gpu, pinned=False).of(tree, given)
        except BaseException:
            copies.abandon()
            raise
        copies.run()
        return new

    def _without_pool(self, tree: Tree, given: dict[int, Any], sizes: list[int]) -> dict[int, Any]:
        """Moves the leaves that may need the pool's memory."""
        new = dict(given)
        for key, leaf in tree.leaves.items():
            if isinstance(leaf, Batch) and self._index is None and leaf.device == "cpu":
                new[key] = leaf
            elif key not in new and isinstance(leaf, HOST_ARRAYS) and is_only_memory(leaf):
                new[key] = _moved_by_torch(leaf, self._device)
                sizes.append(0 if new[key] is leaf else leaf.nbytes)
        return new

    def hand_over(self, upload: Upload) -> None:
        """Keeps the batch's device memory from later uploads while the current stream uses it."""
        if self._index is None:
            return
        if upload.events:
            start, end = upload.events
            end.synchronize()
            upload.seconds = start.elapsed_time(end) / 1e3
        stream = torch.cuda.current_stream(self._index)
        for tensor in upload.tensors:
            tensor.record_stream(stream)
        for value in upload.objects:  # it may have memory that Python cannot see
            with suppress(NotImplementedError):  # from a tensor that it keeps on the host
                value.record_stream(stream)
