"""Gathers ranges of one file, and moves them in steps between which Python can answer Ctrl-C."""

from __future__ import annotations

import time
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from pinalloc._copies import Progress
from pinalloc._file import File
from pinalloc._gpus import Gpu
from pinalloc._pool import Pool, pool_for_host

# The pipeline drains after each step, so steps are as long as a progress bar and Ctrl-C allow.
STEP_SECONDS = 0.1
MIN_STEP_BYTES = 32 << 20
MAX_STEP_BYTES = 4 << 30
MAX_STEP_RANGES = 1 << 18


class RangeQueue:
    """For the memory of one GPU, or of the host. The caller keeps it alive until flush()."""

    def __init__(
        self,
        fd: int,
        mode: Literal["r", "w"],
        gpu: Gpu | None,
        direct: bool,
        progress: Progress | None,
        pool: Pool,
    ) -> None:
        if gpu is None:
            self._file = File._open_host(fd, mode, direct=direct, pool=pool_for_host(pool))
        else:
            with gpu.made_current():  # a default pool that is made now belongs to this GPU
                self._file = File(fd, mode, direct=direct, pool=pool)
        self._writing, self._gpu, self._progress = mode == "w", gpu, progress
        self._step_bytes = MIN_STEP_BYTES
        self._singles: list[tuple[int, int, int]] = []
        self._tables: list[NDArray[np.uint64]] = []
        self._count = self._bytes = 0

    def add(self, address: int, size: int, offset: int) -> None:
        while size > 0:
            # A step ends at a multiple of 2 MiB in the file, so O_DIRECT has no head or tail there.
            end = offset + self._step_bytes - self._bytes
            part = min(size, end + -end % (2 << 20) - offset)
            self._singles.append((address, part, offset))
            self._count_in(1, part)
            address, size, offset = address + part, size - part, offset + part

    def add_rows(self, address: int, sizes: NDArray[np.int64], offsets: NDArray[np.int64]) -> None:
        """Rows that are adjacent in memory, each with its own offset. They join one step."""
        ends = np.cumsum(sizes)
        self._tables.append(np.stack([address + ends - sizes, sizes, offsets], 1).view(np.uint64))
        self._count_in(len(ends), int(ends[-1]))

    def _count_in(self, count: int, size: int) -> None:
        self._count, self._bytes = self._count + count, self._bytes + size
        if self._bytes >= self._step_bytes or self._count >= MAX_STEP_RANGES:
            self.flush()

    def flush(self) -> None:
        """Returns when all that was added has moved."""
        if self._count == 0:
            return
        ranges = np.concatenate([np.array(self._singles, np.uint64).reshape(-1, 3), *self._tables])
        size = self._bytes
        self._singles, self._tables, self._count, self._bytes = [], [], 0, 0
        start = time.perf_counter()
        self._file._move(self._writing, ranges, self._gpu)
        if size >= MIN_STEP_BYTES:
            rate = size / (time.perf_counter() - start)
            self._step_bytes = min(max(int(rate * STEP_SECONDS), MIN_STEP_BYTES), MAX_STEP_BYTES)
        if self._progress is not None:
            self._progress(size)

    def close(self) -> None:
        """Drops what was not flushed. The descriptor stays open."""
        self._file.close()
