"""A collate function whose batches arrive in pinned memory."""

from __future__ import annotations

import copy
import multiprocessing
import multiprocessing.context
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
import torch.utils.data

from pinalloc import _core
from pinalloc._memory import HostMemory
from pinalloc._pool import Pool, pool_or_default
from pinalloc.torch import _foreign_copies, _stacking
from pinalloc.torch._arena import Address, Arena, Sender
from pinalloc.torch._pinning import Pinner
from pinalloc.torch._stand_in import StandIn

OWN_ATTRIBUTES = ("collate_fn", "pool", "_memory", "_address", "_writer")


@dataclass(frozen=True)
class CollateStats:
    """What a collate function has delivered to this process."""

    batches: int
    bytes_in_place: int  # stacked or packed straight into their memory
    bytes_copied: int  # made elsewhere, and copied once
    pinned_bytes: int  # of the memory shared with workers
    peak_pinned_bytes: int


def is_worker_process() -> bool:
    return (
        torch.utils.data.get_worker_info() is not None and multiprocessing.current_process().daemon
    )


@dataclass
class _Memory:
    """Refers to no object of the user's, so that an entry in _memories cannot keep its loader."""

    pinner: Pinner
    arena: Arena | None = None

    def own_arena(self) -> Arena | None:
        is_own = self.arena is not None and self.arena.address.consumer == os.getpid()
        return self.arena if is_own else None


class Collate:
    """The result of collate(). It owns the memory that it shares with workers, across epochs."""

    def __init__(self, collate_fn: Callable[[Any], Any], pool: Pool | None) -> None:
        self.collate_fn = collate_fn
        self.pool = pool
        self._memory = _Memory(Pinner(pool_or_default(pool)))
        self._address: Address | None = None  # of the process that started this one, or this one's
        self._writer: tuple[int, _core.ArenaWriter] | None = None  # with its process
        _collates[id(self)] = self

    def __call__(self, samples: Any) -> Any:
        if _stacking.allocator.get() is not None:  # another Collate is the outermost step
            return self.collate_fn(samples)
        address, parent = self._address, multiprocessing.parent_process()
        if address and parent and parent.pid == address.consumer and is_worker_process():
            return self._collate_in_worker(samples, address)
        return self._collate_here(samples)

    def _collate_in_worker(self, samples: Any, address: Address) -> StandIn:
        if self._writer is None or self._writer[0] != os.getpid():
            workers = torch.utils.data.get_worker_info().num_workers
            self._writer = os.getpid(), _core.ArenaWriter(address.fd, workers)
            _stacking.redirect_results()
        sender = Sender(address, self._writer[1])
        return StandIn(_run(self.collate_fn, samples, sender.allocate), sender)

    def _collate_here(self, samples: Any) -> Any:
        """For a loader without workers. It may be part of a dataset, and so inside a worker."""
        if is_worker_process():
            return self.collate_fn(samples)
        _foreign_copies.prepare_for(self._memory.pinner)
        blocks = []

        def allocate(size: int) -> _core.Block:
            blocks.append(self._memory.pinner.allocate(size))
            return blocks[-1]

        is_default = self.collate_fn is torch.utils.data.default_collate
        batch = _run(
            _stacking.default_collate if is_default else self.collate_fn, samples, allocate
        )
        if getattr(type(self.collate_fn), "pins_its_result", False):
            self._memory.pinner.count_batch(sum(block.size for block in blocks), 0)
            return batch
        return self._memory.pinner.pinned(batch, blocks)

    def _prepare_for_workers(self) -> Address:
        if (arena := self._memory.own_arena()) is None:
            arena = self._memory.arena = Arena(self._memory.pinner)
        arena.memory.reclaim()
        self._address = arena.address
        return arena.address

    def stats(self) -> CollateStats:
        pinner, arena = self._memory.pinner, self._memory.own_arena()
        pinned_bytes = (
            (arena.memory.pinned_bytes, arena.memory.peak_pinned_bytes) if arena else (0, 0)
        )
        return CollateStats(
            pinner.batches, pinner.bytes_in_place, pinner.bytes_copied, *pinned_bytes
        )

    def __getattr__(self, name: str) -> Any:
        """Frameworks look into a collate function, as the Trainer does for its tokenizer."""
        if name.startswith("__") or name == "collate_fn":
            raise AttributeError(name)
        return getattr(self.collate_fn, name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A script may change its function's settings between epochs, through the loader."""
        if name in OWN_ATTRIBUTES:
            object.__setattr__(self, name, value)
        else:
            setattr(self.collate_fn, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.collate_fn, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pool stays in its process, and only a process that is being started gets an address."""
        if multiprocessing.context.get_spawning_popen() is None:
            return Collate, (self.collate_fn, None)
        return Collate, (self.collate_fn, None), {"_address": self._prepare_for_workers()}

    def __copy__(self) -> Collate:
        return Collate(self.collate_fn, self.pool)

    def __deepcopy__(self, memo: dict[int, Any]) -> Collate:
        return Collate(copy.deepcopy(self.collate_fn, memo), self.pool)

    def __repr__(self) -> str:
        return f"pinalloc.torch.collate({self.collate_fn!r})"


_collates: weakref.WeakValueDictionary[int, Collate] = weakref.WeakValueDictionary()
_memories: weakref.WeakKeyDictionary[Any, _Memory] = weakref.WeakKeyDictionary()


def _prepare_for_fork() -> None:
    """Any forked child may be a worker. A worker's own children keep its address."""
    if not is_worker_process():
        for reference in _collates.valuerefs():
            if (function := reference()) is not None:
                function._address = None
                try:
                    function._prepare_for_workers()
                except OSError as error:  # its workers then send batches as PyTorch's do
                    with suppress(Warning):
                        function._memory.pinner.warn(f"it cannot make shared memory: {error}")


os.register_at_fork(before=_prepare_for_fork)


def _run(function: Any, samples: Any, allocate: Callable[[int], _core.Block | None]) -> Any:
    token = _stacking.allocator.set(allocate)
    try:
        return function(samples)
    finally:
        _stacking.allocator.reset(token)


def collate(collate_fn: Callable[[Any], Any] | None = None, *, pool: Pool | None = None) -> Collate:
    """A collate_fn that gives what `collate_fn` gives, with its arrays in pinned memory.

    Workers write them to memory that they share with the loader's process, which copies nothing.
    It must be the outermost step of the collation, and `pin_memory` is not needed.

    Args:
        collate_fn: PyTorch's default_collate if None.
        pool: Its limit covers the shared memory; the default pool if None.
    """
    if isinstance(collate_fn, Collate):
        if pool is None or pool is collate_fn.pool:
            return collate_fn
        collate_fn = collate_fn.collate_fn
    if collate_fn is not None and not callable(collate_fn):
        raise TypeError(f"collate_fn must be callable, not {collate_fn!r}")
    return Collate(torch.utils.data.default_collate if collate_fn is None else collate_fn, pool)


def collate_for(loader: Any) -> Collate:
    """Its memory lasts as long as the loader, for a script that wraps the loader in every epoch."""
    function = collate(loader.collate_fn)
    if function is not loader.collate_fn:
        with suppress(TypeError):  # a loader that compares by value has no hash
            function._memory = _memories.setdefault(loader, function._memory)
    return function


def pack(field: _core.Field, pool: Pool | None) -> HostMemory:
    """Packs a batch: while a Collate runs, straight into the memory that it is delivered in."""
    pool = pool_or_default(pool)
    allocate = _stacking.allocator.get()
    if allocate is None and not is_worker_process():
        return HostMemory(_core.Block.pack(pool._handle, (field,)), pool)
    size = _core.packed_size((field,))
    block = (allocate(size) if allocate else None) or _core.Block.allocate_pageable(size)
    block.pack_here((field,))
    return HostMemory(block, pool)


def pinned(batch: Any, pool: Pool | None = None) -> Any:
    """The batch with its arrays in pinned memory. The batch itself is not changed."""
    if is_worker_process():  # it must not start CUDA, and its batches are copied anyway
        return batch
    pinner = Pinner(pool_or_default(pool))
    _foreign_copies.prepare_for(pinner)
    return pinner.pinned(batch)
