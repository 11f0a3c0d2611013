"""One epoch of batches, fetched and uploaded before the loop asks for them.

Batches are fetched on the caller's thread, so random numbers are drawn in the same order in every
run. One other thread uploads them, unless they are short and pinned.
"""

from __future__ import annotations

import re
import sys
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pinalloc._pool import Pool, pool_or_default
from pinalloc.torch import _collate, _foreign_copies
from pinalloc.torch._arena import MIN_SLOT_BYTES
from pinalloc.torch._pinning import Pinner
from pinalloc.torch._report import Report
from pinalloc.torch._upload import Upload, Uploader

DEFAULT_DEPTH = 2


@dataclass(frozen=True)
class Source:
    """What is known of the iterable. The defaults are safe for any."""

    start: Callable[[], Iterator[Any]]
    pinner: Pinner | None = None  # of the collate() whose batches come before other code sees them
    keeps_batches: bool = False  # it never writes to a batch that it has yielded
    get_state: Callable[[], Any] | None = None

    @property
    def is_collated(self) -> bool:
        return self.pinner is not None


@dataclass
class Feed:
    """The options and the records that last from epoch to epoch."""

    device: Any
    depth: int
    pool: Pool | None = None
    stays: tuple[type, ...] = ()  # types that are neither moved nor looked into
    report: Report = field(default_factory=Report)
    # For each fetch that the latest epoch has not yielded, the source's state before it.
    states: deque[Future[Any]] = field(default_factory=deque)
    warned_of: set[str] = field(default_factory=set)


def _outcome_of(call: Callable[..., Any], *arguments: Any) -> Future[Any]:
    outcome: Future[Any] = Future()
    try:
        outcome.set_result(call(*arguments))
    except Exception as error:
        outcome.set_exception(error)
    return outcome


def _upload(uploader: Uploader, holder: list[Any], is_collated: bool) -> Upload:
    """`holder` has the only reference to the plan, so the host's batch is freed here."""
    try:
        upload = uploader.run(holder[0])
        if is_collated and not holder[0].uses_current_stream:
            _foreign_copies.drop_uploaded(holder)
        return upload
    finally:
        holder.clear()


class Epoch(Iterator[Any]):
    _thread: ThreadPoolExecutor | None = None

    def __init__(self, source: Source, feed: Feed) -> None:
        self._counted_until = time.perf_counter()
        self._source = source
        self._feed = feed
        self._uploader = None
        if feed.device is not None:  # a bad device fails before workers start
            self._uploader = Uploader(feed.device, pool_or_default(feed.pool), feed.stays)
        self._depth = feed.depth if self._uploader else 0
        self._ahead: deque[Future[Upload] | None] = deque()  # None is the source's end
        self._states = feed.states = deque()
        self._has_yielded = False
        self._yields_pinned = False  # arrays stay on the host, where the loop may copy from them
        self._loader_seconds = 0.0
        self._iterator: Iterator[Any] | None = source.start()
        self._count_time(self._counted_until)

    @property
    def has_ended(self) -> bool:
        return self._iterator is None

    def __len__(self) -> int:
        """As with PyTorch's iterators, the length of the whole epoch."""
        return len(self._iterator)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __next__(self) -> Any:
        if self._iterator is None:
            raise StopIteration
        started = time.perf_counter()
        try:
            batch = self._next()
        finally:
            self._count_time(started)
        self._has_yielded = True
        return batch

    def __getattr__(self, name: str) -> Any:
        """torchdata's iterators have a state of their own."""
        if name != "state_dict" or not hasattr(self._iterator, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return self._state_dict

    def _state_dict(self) -> Any:
        if self._states:
            return self._states[0].result()
        return self._iterator.state_dict()  # type: ignore[union-attr]

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # by then the thread has ended, and modules may be gone
            self._stop_thread()

    def forget_fetched(self) -> None:
        """For when the source has been set to another position."""
        self._ahead.clear()
        self._states.clear()

    def _next(self) -> Any:
        # The lead grows by one batch a call, so that the first batch waits for no other.
        for _ in range(2 if self._has_yielded else 1):
            if self._may_fetch():
                self._fetch()
        if (oldest := self._ahead[0]) is not None:
            oldest.exception()  # waits while it is still queued, so Ctrl-C loses no batch
        self._ahead.popleft()
        if self._states:
            self._states.popleft()
        if oldest is None:
            self._iterator = None
            self._stop_thread()
            raise StopIteration
        return self._handed_over(oldest.result())

    def _may_fetch(self) -> bool:
        if not self._ahead:
            return True
        newest = self._ahead[-1]
        if newest is None or len(self._ahead) > self._depth:
            return False
        if self._source.keeps_batches:
            return not (newest.done() and newest.exception())
        # The next fetch may overwrite the last batch, so all of that must have been copied.
        return newest.exception() is None and not newest.result().shares_memory

    def _fetch(self) -> None:
        get_state = self._source.get_state if self._depth else None
        state = _outcome_of(get_state) if get_state else None
        upload: Future[Upload] | None = None
        try:
            upload = self._started(holder) if (holder := self._from_source()) else None
        except Exception as error:  # it is raised after the batches that came before it
            upload = Future()
            upload.set_exception(error)
        self._ahead.append(upload)
        if state is not None:
            self._states.append(state)

    def _from_source(self) -> list[Any]:
        """A list that holds the next batch, or nothing at the end."""
        assert self._iterator is not None
        is_ours_alone = self._uploader is not None and not self._yields_pinned
        started = time.perf_counter()
        try:
            with _foreign_copies.not_expected(self._source.pinner if is_ours_alone else None):
                return [next(self._iterator)]
        except StopIteration:
            return []
        finally:
            self._loader_seconds += time.perf_counter() - started

    def _started(self, holder: list[Any]) -> Future[Upload]:
        if self._uploader is None:
            return _outcome_of(self._pinned, holder.pop())
        holder[0] = self._uploader.plan(holder[0])
        if self._uploader.is_short(holder[0]):
            return _outcome_of(self._uploader.queue, holder.pop().source)
        self._yields_pinned |= any(map(self._is_pinned_array, holder[0].given.values()))
        job = (_upload, self._uploader, holder, self._source.is_collated)
        if self._depth and not holder[0].needs_current_stream:
            if self._thread is None:
                prepare = self._uploader.prepare_thread
                self._thread = ThreadPoolExecutor(1, "pinalloc-prefetch", prepare)
            with suppress(RuntimeError):  # no thread takes work while the interpreter exits
                return self._thread.submit(*job)
        return _outcome_of(*job)

    def _is_pinned_array(self, value: Any) -> bool:
        is_large = isinstance(value, np.ndarray) and value.nbytes > MIN_SLOT_BYTES
        return is_large and isinstance(value, self._feed.stays)

    def _pinned(self, batch: Any) -> Upload:
        if not self._source.is_collated:
            batch = _collate.pinned(batch, self._feed.pool)
        return Upload(batch)

    def _handed_over(self, upload: Upload) -> Any:
        if self._uploader is not None:
            self._uploader.hand_over(upload)
        for path in upload.left_on_host:
            if (place := re.sub(r"\d+", "", path)) not in self._feed.warned_of:
                self._feed.warned_of.add(place)
                warnings.warn(
                    f"pinalloc left {path} on the host: the object that holds it does not move "
                    "it. Give that object a to() method that does",
                    stacklevel=4,
                )
        report = self._feed.report
        report.batches += 1
        report.uploaded_bytes += upload.size
        report.upload_seconds += upload.seconds
        return upload.batch

    def _count_time(self, started: float) -> None:
        report, now = self._feed.report, time.perf_counter()
        report.seconds += now - self._counted_until
        if self._has_yielded:
            report.loader_seconds += self._loader_seconds
            report.upload_wait_seconds += now - started - self._loader_seconds
        else:
            report.start_seconds += now - started
        self._counted_until, self._loader_seconds = now, 0.0

    def _stop_thread(self) -> None:
        thread, self._thread = self._thread, None
        if thread is not None:
            with suppress(RuntimeError):  # the garbage collector may run on that very thread
                thread.shutdown(cancel_futures=True)


def iterate_collated(
    start: Callable[[], Iterator[Any]],
    function: _collate.Collate,
    device: Any,
    depth: int,
    stays: tuple[type, ...],
) -> Iterator[Any]:
    """An epoch of a PyTorch loader that collates by `function`. Without workers, give depth 0."""
    if device is None:
        return start()
    source = Source(start, function._memory.pinner, keeps_batches=True)
    return Epoch(source, Feed(device, depth, function.pool, stays))
