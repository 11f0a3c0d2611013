"""PyTorch's loader, with its batches packed into pinned memory by the workers."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.utils.data

from pinalloc import _core, _gpus
from pinalloc._fields import reworded
from pinalloc._memory import DeviceMemory, HostMemory
from pinalloc._nested import pack
from pinalloc._pool import Pool, pool_or_default
from pinalloc.torch._collate import assemble, collate
from pinalloc.torch._delivery import Address, Arrival, Consumer, Sender

# Beyond these the loader waits for the GPU, or their space would crowd out the workers.
UPLOADS_IN_FLIGHT = 2


@dataclass
class _Packer:
    """The collate_fn that PyTorch sees."""

    collate_fn: Callable[[Any], Any] | None
    options: dict[str, Any]
    address: Address | None
    sender: Sender | None = None

    def __call__(self, samples: Any) -> Any:
        collated, skeleton = collate(samples, self.collate_fn, self.options)
        if self.address is None:
            return collated, skeleton
        if self.sender is None:
            worker = torch.utils.data.get_worker_info()
            self.sender = Sender(self.address, worker.id, worker.num_workers)
        try:
            return self.sender.send(tuple(collated.fields), skeleton)
        except (ValueError, OverflowError) as error:
            raise reworded(error, collated.names) from None


class _Epoch(Iterator[Any]):
    def __init__(self, loader: DataLoader, source: Any, consumer: Consumer | None) -> None:
        self._loader = loader
        self._source = source
        self._consumer = consumer
        self._uploads: deque[_core.Block] = deque()

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._consumer is not None:
            self._consumer.collect()
        try:
            result = next(self._source)
        except StopIteration:
            self._source, self._consumer = iter(()), None
            self._uploads.clear()
            raise
        gpu = _gpus.find_gpu(self._loader.device, prefer_torch=True)
        if isinstance(result, Arrival):
            skeleton, memory = result.ticket.skeleton, self._place(result, gpu)
            parts = result.block.parts() if result.block else []
        else:
            collated, skeleton = result
            fields = tuple(collated.fields)
            memory, parts = (
                pack(fields, collated.names, gpu, self._loader._pool) if fields else (None, [])
            )
        return assemble(skeleton, memory, parts, lambda leaf: _finish(leaf, gpu))

    def _place(self, arrival: Arrival, gpu: _gpus.Gpu | None) -> HostMemory | DeviceMemory | None:
        if arrival.error is not None:
            raise arrival.error
        if arrival.block is None or self._consumer is None:
            return None
        self._loader._batch_bytes = self._consumer.batch_size
        memory = HostMemory(arrival.block, self._loader._pool)
        if gpu is None:
            return memory
        uploaded = memory.upload(gpu, 0, arrival.block.size)
        self._uploads.append(arrival.block)
        if len(self._uploads) > UPLOADS_IN_FLIGHT:
            self._uploads.popleft().wait()
        return uploaded


def _finish(leaf: Any, gpu: _gpus.Gpu | None) -> Any:
    """Treats what could not be packed as PyTorch's loader would."""
    if (
        hasattr(leaf, "pin_memory")
        and not getattr(leaf, "is_cuda", False)
        and torch.cuda.is_available()
    ):
        leaf = leaf.pin_memory()
    return leaf.to(gpu.index, non_blocking=True) if gpu and hasattr(leaf, "to") else leaf


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """torch.utils.data.DataLoader for ragged samples. Batches are pinned whatever `pin_memory` is.

    Samples may be tuples or dicts, to any depth. Each array or list of numbers in them becomes a
    `pinalloc.Batch`, each number a tensor, and the rest, such as strings, a list. With a
    `collate_fn`, the tensors of its result are packed and delivered as they were.

    Args:
        device: Such as "cuda": batches arrive there, uploaded on its current stream.
        layout: As for `pin_nested()`, "stacked" for a plain tensor of equal items, or "list" to
            pass them through. This, `dtype`, `offsets_dtype` and `pad_value` may be tuples or
            dicts that mirror a sample.
        pool: Holds the workers' ring; the default pool if None.
    """

    def __init__(
        self,
        *arguments: Any,
        device: Any = None,
        layout: Any = None,
        dtype: Any = None,
        offsets_dtype: Any = None,
        pad_value: Any = None,
        pool: Pool | None = None,
        **named: Any,
    ) -> None:
        super().__init__(*arguments, **named)
        self.device = device
        self.layout = layout
        self.dtype = dtype
        self.offsets_dtype = offsets_dtype
        self.pad_value = pad_value
        self.pool = pool
        self._consumer: Consumer | None = None  # of persistent workers
        self._batch_bytes = 0
        self._packing()

    @property
    def _pool(self) -> Pool:
        return pool_or_default(self.pool)

    def _packing(self) -> _Packer:
        options = {
            name: getattr(self, name) for name in ("layout", "dtype", "offsets_dtype", "pad_value")
        }
        if self.collate_fn is torch.utils.data.default_collate:
            return _Packer(None, options, None)
        for name, option in options.items():
            if option is not None:
                raise ValueError(f"{name} has no effect with a collate_fn, or with batch_size=None")
        return _Packer(self.collate_fn, options, None)

    def __iter__(self) -> Iterator[Any]:
        _gpus.find_gpu(self.device, prefer_torch=True)  # fails before workers start
        packer = self._packing()
        consumer = self._consumer
        if consumer is None and self.num_workers > 0:
            consumer = Consumer(
                self._pool, self.num_workers, self.prefetch_factor, self._batch_bytes
            )
            self._consumer = consumer if self.persistent_workers else None
        packer.address = consumer.address if consumer else None
        own = self.__dict__["collate_fn"], self.__dict__["pin_memory"]
        self.collate_fn, self.pin_memory = packer, False
        try:
            return _Epoch(self, super().__iter__(), consumer)
        finally:
            self.collate_fn, self.pin_memory = own
