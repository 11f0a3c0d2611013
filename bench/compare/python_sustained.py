"""Ragged batches back to back from Python: pin_nested() beside a thread for each batch."""

from __future__ import annotations

import copy
import itertools
import os
import statistics
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch

import pinalloc
import python_package
from report import Metric, Report
from torch_methods import (
    HAS_GPU,
    Batch,
    CatSender,
    CpuClock,
    ReadBack,
    Send,
    Sources,
    Workload,
    check,
    judged,
    wait,
)

# Sends the batches, and gives those whose results can still be read.
Pipeline = Callable[[list[Batch], CpuClock], list[tuple[Batch, ReadBack]]]

SHARE_TARGETS = {"tokens": 0.55}
OF_C_TARGETS = {"speech": 0.95, "images": 0.95}
SPEEDUP_TARGETS = {"speech": 1.5, "images": 1.5}
IN_FLIGHT = 3
ROUNDS = 5
ROUND_BYTES = 2 << 30
MAX_BATCHES = 512
BATCHES_PER_THREAD = 3
# With more items, a batch's time is Python's for each tensor, and threads only share the GIL.
MAX_ITEMS = 4096


def send_with_pinalloc(
    batches: list[Batch], clock: CpuClock, send: Send = python_package.send
) -> list[tuple[Batch, ReadBack]]:
    events = [torch.cuda.Event() for _ in range(IN_FLIGHT)] if HAS_GPU else [None]
    sent: deque[tuple[Batch, ReadBack]] = deque(maxlen=IN_FLIGHT)
    for batch, event in zip(batches, itertools.cycle(events)):
        if event is not None and not event.query():
            clock.leave_out(event.synchronize)
        sent.append((batch, send(batch)))
        if event is not None:
            event.record()
    return list(sent)


class Threads:
    """Each takes the next batch, joins it in its own pinned buffer, and sends it on its stream."""

    def __init__(self, load: Workload, count: int, cores_each: int) -> None:
        self.name = f"{count} threads of cat, num_threads={cores_each}"
        self._senders = [CatSender(load) for _ in range(count)]
        self._streams = [torch.cuda.Stream() if HAS_GPU else None for _ in range(count)]
        self._threads = ThreadPoolExecutor(
            count, initializer=torch.set_num_threads, initargs=(cores_each,)
        )

    def __call__(self, batches: list[Batch], clock: CpuClock) -> list[tuple[Batch, ReadBack]]:
        upcoming = iter(batches)

        def work(send: CatSender, stream: torch.cuda.Stream | None) -> list[tuple[Batch, ReadBack]]:
            last = []
            with torch.cuda.stream(stream) if stream is not None else nullcontext():
                for batch in upcoming:
                    last = [(batch, send(batch))]
                    if stream is not None:
                        clock.leave_out(stream.synchronize)
            return last

        return list(itertools.chain(*self._threads.map(work, self._senders, self._streams)))


def thread_settings(cores: int) -> list[tuple[int, int]]:
    """Pairs of a number of threads, and of the cores that one cat() may use."""
    counts = {max(cores // divisor, 2) for divisor in (1, 2, 4, 8)}
    return sorted({(count, each) for count in counts for each in (1, max(cores // count, 1))})


class Rounds:
    """The same batches for every pipeline."""

    def __init__(self, load: Workload, sources: Sources, min_batches: int, quick: bool) -> None:
        fitting = 0 if quick else ROUND_BYTES // load.batch_bytes(load.batches()[0])
        count = max(min(fitting, MAX_BATCHES), min_batches)
        chosen = list(itertools.islice(itertools.cycle(load.batches()), count))
        self._batches = [sources.take(load, lengths) for lengths in chosen]
        self._gigabytes = sum(map(load.batch_bytes, chosen)) / 1e9

    def with_one_row_items(self) -> Rounds:
        """They count as the same bytes, so their rate is what the cost for each tensor allows."""
        short = copy.copy(self)
        short._batches = []
        for batch in self._batches:
            lengths = batch.lengths.clamp(max=1)
            items = [item[:1] for item in batch.items]
            short._batches.append(Batch(items, lengths, int(lengths.sum()), 1))
        return short

    def from_columns(self) -> Pipeline:
        """Picks the same items, of one dimension, by index. The gaps are a column's odd items."""
        picks = {}
        for batch in self._batches:
            values = batch.items[0].new_empty(0).set_(batch.items[0].untyped_storage())
            starts = torch.tensor([item.storage_offset() for item in batch.items])
            offsets = torch.stack([starts, starts + batch.lengths], 1).flatten()
            indices = np.arange(0, len(offsets), 2)
            picks[id(batch)] = pinalloc.Column(values.numpy(), offsets.numpy()), indices
        return partial(
            send_with_pinalloc, send=lambda batch: python_package.send_source(*picks[id(batch)])
        )

    def seconds_in_cat(self) -> Metric:
        """For each GB that the batches count as, of one cat() for each and nothing else."""
        samples = []
        for _ in range(ROUNDS):
            start = time.perf_counter()
            for batch in self._batches:
                torch.cat(batch.items)
            samples.append((time.perf_counter() - start) / self._gigabytes)
        return Metric.of(samples)

    def run(self, pipeline: Pipeline, rounds: int) -> tuple[list[float], list[float]]:
        """GB/s and CPU ms for each GB, after one round that warms up and is checked."""
        for batch, read_back in pipeline(self._batches, CpuClock()):
            check(batch, read_back)
        rates, costs = [], []
        for _ in range(rounds):
            with CpuClock() as clock:
                start = time.perf_counter()
                pipeline(self._batches, clock)
                clock.leave_out(wait)
                rates.append(self._gigabytes / (time.perf_counter() - start))
            costs.append(clock.seconds * 1e3 / self._gigabytes)
        return rates, costs


def compare_sustained(load: Workload, sources: Sources, quick: bool, report: Report) -> None:
    from_c = report.column(f"nested.{load.name}", "sustained_gbps")
    if "pin_nested_to_device" not in from_c or load.batch > MAX_ITEMS:
        return
    print(f"\n{load.name} from Python, sustained: GB/s, and CPU time for each GB", flush=True)
    table = f"torch.sustained.{load.name}"
    settings = thread_settings(len(os.sched_getaffinity(0)))
    rounds = Rounds(load, sources, BATCHES_PER_THREAD * settings[-1][0], quick)

    def measure(row: str, pipeline: Pipeline) -> Metric:
        rate, cpu_ms = map(Metric.of, rounds.run(pipeline, ROUNDS))
        report.metric(table, row, "gbps", rate, cpu_ms=cpu_ms)
        return rate

    # The best is timed afresh, so that a lucky sample cannot win.
    best = max(settings, key=lambda s: statistics.mean(rounds.run(Threads(load, *s), 2)[0]))
    threads = Threads(load, *best)
    theirs = measure(threads.name, threads)
    ours = measure("pinalloc.pin_nested", send_with_pinalloc)
    if load.row_elements == 1:
        measure("the same, from a Column", rounds.from_columns())
    short = rounds.with_one_row_items()
    ceiling = Metric.of(short.run(send_with_pinalloc, ROUNDS)[0])
    report.metric(table, "its ceiling, if the bytes cost nothing", "gbps", ceiling)
    ceiling = Metric.exact(1).over(short.seconds_in_cat())
    report.metric(table, "the same for a bare cat()", "gbps", ceiling)
    for row, column, baseline, targets in (
        ("times as fast", "speedup", theirs, SPEEDUP_TARGETS),
        ("share of the same job from C", "share", from_c["pin_nested_to_device"], OF_C_TARGETS),
        ("share of the link", "share", from_c.get("link floor"), SHARE_TARGETS),
    ):
        if baseline:
            report.metric(table, row, column, ours.over(baseline), judged(targets.get(load.name)))
