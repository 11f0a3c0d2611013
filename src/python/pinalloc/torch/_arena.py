"""Carries regions from a loader's workers to its process, through shared memory.

extension/slot_table.hpp describes the memory. A large array that is made in place has a slot of its
own, and all other regions of a batch are copied into one more.
"""

from __future__ import annotations

import os
import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing import reduction
from typing import Any

import numpy as np

from pinalloc import _core
from pinalloc.torch._pinning import Pinner
from pinalloc.torch._regions import Region

# A smaller region is copied out of its slot, so that a program that keeps its labels does not keep
# every batch alive.
MIN_SLOT_BYTES = 64 << 10
# So are a slot's smallest regions, up to this share of it.
COPIED_OUT_SHARE = 1 / 8
REGION_ALIGNMENT = 256
COPIED_BIN = 0

Slot = _core.Block | bytes  # as it arrives


@dataclass(slots=True)
class Message:
    """Where a batch's regions are."""

    arena: str
    # Each slot's row and ticket, or its bytes if the worker could get no shared memory.
    slots: list[tuple[int, int] | bytes]
    places: list[tuple[int, int, int]]  # each region's index in `slots`, start and size
    bytes_in_place: int


@dataclass(frozen=True)
class Address:
    """What a worker needs to write to an arena."""

    name: str
    consumer: int  # its process
    fd: int

    def __reduce__(self) -> tuple[Any, ...]:
        """Only for a process that is being started, which gets a descriptor of its own."""
        return _adopt_address, (self.name, self.consumer, reduction.DupFd(self.fd))


def _adopt_address(name: str, consumer: int, duplicate: Any) -> Address:
    address = Address(name, consumer, duplicate.detach())
    os.set_inheritable(address.fd, False)
    weakref.finalize(address, os.close, address.fd)
    return address


class Sender:
    """One batch's way out of a worker."""

    def __init__(self, address: Address, writer: _core.ArenaWriter) -> None:
        self._address = address
        self._writer = writer
        self._in_place: list[_core.Block] = []
        self._slots: list[_core.Block] = []
        self._is_shared = True

    def allocate(self, size: int) -> _core.Block | None:
        """Memory that is sent without a copy, or None if it is better copied."""
        next_bin = COPIED_BIN + 1 + len(self._in_place)
        if size <= MIN_SLOT_BYTES or next_bin >= _core.ArenaWriter.max_bins:
            return None
        if (slot := self._writer.claim(next_bin, size)) is not None:
            self._in_place.append(slot)
        return slot

    def write(self, regions: Sequence[Region]) -> None:
        """Copies the regions that are not in place, and lets go of the memory that none is in."""
        unused = sorted(self._in_place, key=lambda slot: slot.address, reverse=True)
        copied: list[tuple[int, Region]] = []
        copied_bytes = taken_to = self._bytes_in_place = 0
        self._places = [(0, 0, 0)] * len(regions)
        for index, region in sorted(enumerate(regions), key=lambda pair: pair[1].address):
            while unused and unused[-1].address + unused[-1].size <= region.address:
                unused.pop()
            at = region.address - unused[-1].address if unused else -1
            # Regions arrive apart, so of two that overlap, one is copied.
            if at >= 0 and at + region.size <= unused[-1].size and region.address >= taken_to:
                if not self._slots or self._slots[-1] is not unused[-1]:
                    self._slots.append(unused[-1])
                self._places[index] = len(self._slots) - 1, at, region.size
                self._bytes_in_place += region.size
                taken_to = region.address + region.size
            else:
                copied.append((copied_bytes, region))
                self._places[index] = -1, copied_bytes, region.size
                copied_bytes += region.size + -region.size % REGION_ALIGNMENT
        self._in_place = []
        if copied:
            rest = self._writer.claim(COPIED_BIN, copied_bytes)
            self._is_shared = rest is not None
            self._slots.append(rest or _core.Block.allocate_pageable(copied_bytes))
            for at, region in copied:
                self._slots[-1].write(at, region.address, region.size)

    def send(self) -> Message:
        """Hands the slots over. If it is never called, they return when the Sender is dropped."""
        shared = self._slots if self._is_shared else self._slots[:-1]
        slots: list[tuple[int, int] | bytes] = [self._writer.send(slot) for slot in shared]
        if not self._is_shared:
            slots.append(self._slots[-1].as_bytes(expose=False).tobytes())
        self._slots = []
        return Message(self._address.name, slots, self._places, self._bytes_in_place)


class Arena:
    """The consumer's end."""

    def __init__(self, pinner: Pinner) -> None:
        self.memory = _core.Arena()
        self.address = Address(uuid.uuid4().hex, os.getpid(), self.memory.fd)
        self.pinner = pinner
        _arenas[self.address.name] = self

    def receive(self, message: Message) -> list[Slot]:
        pinner, memory = self.pinner, self.memory
        slots = [
            slot if isinstance(slot, bytes) else memory.receive(pinner.pool._handle, *slot)
            for slot in message.slots
        ]
        memory.count_batch()
        total = sum(size for _, _, size in message.places)
        pinner.count_batch(message.bytes_in_place, total - message.bytes_in_place)
        return slots

    def pin(self, slot: _core.Block) -> None:
        if problem := self.memory.pin_slot(slot):
            self.pinner.warn(problem)

    def blocks_in(
        self, slots: list[Slot], message: Message, is_uploaded: bool
    ) -> list[_core.Block]:
        """A block for each region. `is_uploaded` says that the batch only goes on to our upload."""
        pinner, memory = self.pinner, self.memory
        blocks: list[Any] = [None] * len(message.places)
        copied_out = [0] * len(slots)
        for index, (number, at, size) in sorted(enumerate(message.places), key=lambda x: x[1][2]):
            slot = slots[number]
            if isinstance(slot, bytes):
                pinner.warn("a worker could get no shared memory")
                blocks[index] = pinner.copy(np.frombuffer(slot, np.uint8).ctypes.data + at, size)
            elif size <= MIN_SLOT_BYTES and is_uploaded:
                # Pageable, since it may stay on the host, where nobody reports copies of it.
                blocks[index] = _core.Block.allocate_pageable(size)
                blocks[index].write(0, slot.address + at, size)
            elif (
                size <= MIN_SLOT_BYTES
                or memory.is_crowded
                or (not is_uploaded and copied_out[number] + size <= slot.size * COPIED_OUT_SHARE)
            ):
                copied_out[number] += size
                blocks[index] = pinner.copy(slot.address + at, size)
            else:
                self.pin(slot)
                blocks[index] = slot.part(at, size)
        return blocks


_arenas: weakref.WeakValueDictionary[str, Arena] = weakref.WeakValueDictionary()


def arena_named(name: str) -> Arena | None:
    """None unless this process is its consumer."""
    arena = _arenas.get(name)
    return arena if arena is not None and arena.address.consumer == os.getpid() else None
