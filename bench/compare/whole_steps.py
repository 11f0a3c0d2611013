#!/usr/bin/env python3
"""Whole steps a second, with collate() and prefetch() beside PyTorch's ways to load batches.

A job whose package is missing is skipped. Without a GPU, sizes are tiny and there are no targets.
Exit status: 0, even if a target is missed; 1 after a wrong result or a failed measurement.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import os
import statistics
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

try:
    import torch

    import pinalloc.torch  # noqa: F401
except ImportError as error:
    sys.exit(f"whole_steps.py needs PyTorch and pinalloc (pip install torch .): {error}")

import step_jobs
from loader_growth import compare_growth
from processes import is_installed, measure_apart
from report import Metric, Report
from step_contenders import (
    CEILING,
    COLLATE,
    COLLATION,
    CONTENDERS,
    DEPTH,
    PEERS,
    PREFETCH,
    PREFETCH_FACTORS,
    RAGGED,
    SIDE,
    STOCK,
    Contender,
    Contenders,
    tensors_of,
)
from step_timing import Timing, time_epoch, time_first_batch
from torch_methods import DEVICE, HAS_GPU, WrongResultError, empty_pinned_cache

MIB = 1 << 20
MIN_ROUNDS = 3
TIMED_SHARE = 1 / 40  # of a job's seconds, in each epoch
FIRST_BATCH_TARGET = 1.25
PINNED_MARGIN = 1.1
GROWTH = "growth"
# What a contender's rate is divided by: the fastest of these.
BASELINES = {
    "the ceiling": (CEILING,),
    "collation alone": (COLLATION,),
    "the stock loader": (STOCK, SIDE),
    "the best peer": PEERS,
}


@dataclass(frozen=True)
class Plan:
    make: Callable[[step_jobs.Setup], step_jobs.Job]
    needs: tuple[str, ...] = ()
    targets: dict[str, float] = field(default_factory=dict)  # of prefetch(), by baseline
    also: tuple[str, ...] = ()  # contenders beyond the usual
    restarts_workers: bool = False


PLANS = {
    "float32": Plan(
        partial(step_jobs.images_in_memory, dtype="float32"),
        ("torchvision",),
        {"the ceiling": 0.95},
        (COLLATE,),
        restarts_workers=True,
    ),
    "speech": Plan(step_jobs.speech, (), {"the ceiling": 0.95}, (RAGGED,)),
    "recommender": Plan(
        step_jobs.recommender,
        (),
        {"the ceiling": 0.9},
        (COLLATION, RAGGED, COLLATE),
        restarts_workers=True,
    ),
    "graphs": Plan(step_jobs.graphs, ("torch_geometric",), {"the stock loader": 2.5}, (COLLATE,)),
    "uint8": Plan(
        partial(step_jobs.images_in_memory, dtype="uint8"),
        ("torchvision",),
        {"the stock loader": 0.99},
    ),
    "language": Plan(step_jobs.language, ("transformers",), {"the stock loader": 0.99}),
    "jpeg": Plan(step_jobs.jpeg, ("torchvision", "PIL")),
}


class Comparison:
    """One job's contenders, timed in turn with one model."""

    def __init__(
        self, name: str, arguments: argparse.Namespace, scratch: Path, report: Report
    ) -> None:
        self.name, self.plan, self.report = name, PLANS[name], report
        self.seconds: float = arguments.seconds
        self.judged = not arguments.quick
        torch.manual_seed(1)
        setup = step_jobs.Setup(arguments.device, arguments.quick, scratch, arguments.jpegs)
        job = self.plan.make(setup)
        torch.set_num_threads(1)  # as in a loader's workers; the threads each make a whole batch
        self.contenders = Contenders(job, arguments.device, arguments.workers)
        batches = self.contenders.expected
        self.largest = max(sum(x.nbytes for x in tensors_of(batch)) for batch in batches)
        for batch in batches:
            job.step(batch)
        gc.collect()
        gc.freeze()  # or a collection would walk the samples, in whichever epoch it fell
        size = f"{job.batch_size} samples a batch, up to {self.largest / MIB:.3g} MiB"
        self.report.fact(name, f"{job.title}: {size}")

    @contextlib.contextmanager
    def failures_reported(self, contender: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            self.report.error(f"{self.name}, {contender}: {error!r}")

    def figure(
        self, row: str, column: str, value: Metric, least: float | None = None, most: float = 0
    ) -> None:
        targets = (least, most or None) if self.judged else ()
        self.report.metric(f"steps.{self.name}", row, column, value, *targets)

    def best_of(self, name: str) -> Contender:
        """Tries each choice of settings in a first epoch, which also warms the contender."""
        best: tuple[float, Contender] | None = None
        for make in self.contenders.candidates(name):
            contender = make()
            timing = time_epoch(self.contenders, contender, self.seconds * TIMED_SHARE / 2, 2)
            if name == STOCK and best is None and self.contenders.device == "cuda":
                held = torch.cuda.host_memory_stats()["allocated_bytes.current"]
                self.report_pinned(f"{name}, {contender.settings}", held)
            if best is None or timing.steps_per_second > best[0]:
                best = timing.steps_per_second, contender
            del contender
            gc.collect()  # stops the slower one's workers
        assert best is not None
        return best[1]

    def race(self, names: Sequence[str], seconds: float, label: str = "") -> None:
        """Rounds of one epoch for each contender. Each round starts with another."""
        chosen: dict[str, Contender] = {}
        for name in names:
            with self.failures_reported(name):
                chosen[name] = self.best_of(name)
        timings: dict[str, list[Timing]] = {name: [] for name in chosen}
        rounds, deadline = 0, time.perf_counter() + seconds
        while timings and (rounds < MIN_ROUNDS or time.perf_counter() < deadline):
            left = list(timings)
            for name in left[rounds % len(left) :] + left[: rounds % len(left)]:
                with self.failures_reported(name):
                    timing = time_epoch(self.contenders, chosen[name], self.seconds * TIMED_SHARE)
                    timings[name].append(timing)
                if len(timings[name]) == rounds:
                    del timings[name]
            rounds += 1
        print(f" Steps a second and CPU time for each, in {rounds} rounds", flush=True)
        rates = {name: [t.steps_per_second for t in epochs] for name, epochs in timings.items()}
        for name, samples in rates.items():
            row = ", ".join(
                filter(None, [name, chosen[name].settings or label * (name == CEILING)])
            )
            cpu_ms = Metric.of([timing.cpu_ms_per_step for timing in timings[name]])
            self.report.metric(
                f"steps.{self.name}", row, "steps_per_second", Metric.of(samples), cpu_ms=cpu_ms
            )
        self.report_ratios(rates)
        waits = {name: [t.first_wait for t in epochs] for name, epochs in timings.items()}
        self.report_waits("persistent workers", waits)
        for name in timings:
            if chosen[name].collate is not None:
                with self.failures_reported(name):
                    self.report_our_memory(name, chosen[name])

    def report_ratios(self, rates: dict[str, list[float]]) -> None:
        """Taken within each round, so that a drift of the machine cancels."""
        for baseline, rivals in BASELINES.items():
            if not (present := [rates[name] for name in rivals if name in rates]):
                continue
            best = max(present, key=statistics.median)
            for name, samples in rates.items():
                if name != CEILING and (name not in (COLLATION, *PEERS) or CEILING in rivals):
                    ratios = Metric.of([a / b for a, b in zip(samples, best, strict=True)])
                    target = self.plan.targets.get(baseline) if name == PREFETCH else None
                    self.figure(f"{name}, times {baseline}", "ratio", ratios, target)

    def report_waits(self, kind: str, waits: dict[str, list[float]]) -> None:
        if STOCK not in waits or PREFETCH not in waits:
            return
        print(f" The wait for a later epoch's first batch, with {kind}", flush=True)
        stock, ours = (Metric.of(waits[name]).times(1e3) for name in (STOCK, PREFETCH))
        self.figure(f"{kind}, {STOCK}, ms", "ms", stock)
        self.figure(f"{kind}, {PREFETCH}, ms", "ms", ours)
        self.figure(f"{kind}, times stock", "ratio", ours.over(stock), most=FIRST_BATCH_TARGET)

    def report_pinned(self, name: str, size: int, most: float = 0) -> None:
        print(f" Peak pinned memory of {name}", flush=True)
        self.figure(f"{name}, MiB", "mib", Metric.exact(size / MIB))
        self.figure(f"{name}, batches", "batches", Metric.exact(size / self.largest), most=most)

    def report_our_memory(self, name: str, contender: Contender) -> None:
        stats = contender.collate.stats()
        if stats.batches == 0:
            raise WrongResultError("no batch came through collate()")
        bound = PINNED_MARGIN * (self.contenders.workers * PREFETCH_FACTORS[0] + DEPTH + 2)
        self.report_pinned(name, stats.peak_pinned_bytes, bound)
        share = stats.bytes_in_place / (stats.bytes_in_place + stats.bytes_copied)
        self.figure(f"{name}, share of bytes made in place", "share", Metric.exact(share))

    def compare_new_workers(self) -> None:
        waits: dict[str, list[float]] = {STOCK: [], PREFETCH: []}
        with self.failures_reported("new workers"):
            # One after the other, since a fork takes longer for what the process has pinned.
            for name, samples in waits.items():
                gc.collect()
                empty_pinned_cache()
                contender = self.contenders.with_new_workers(name)
                time_first_batch(self.contenders, contender)
                samples += [time_first_batch(self.contenders, contender) for _ in range(MIN_ROUNDS)]
            self.report_waits("new workers", waits)

    def run(self, wanted: list[str]) -> None:
        names = [name for name in (CEILING, *PEERS, PREFETCH, *self.plan.also) if name in wanted]
        if together := [name for name in names if name != COLLATE]:
            self.race(together, self.seconds)
        if self.plan.restarts_workers and STOCK in names and PREFETCH in names:
            self.compare_new_workers()
        if COLLATE in names:  # last, since it changes how PyTorch pins and copies
            gc.collect()
            self.race([n for n in names if n in (CEILING, COLLATE)], self.seconds / 5, "again")


def measure(name: str, arguments: argparse.Namespace, report: Report) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    if name == GROWTH:
        compare_growth(arguments.quick, report)
        return
    with tempfile.TemporaryDirectory(prefix="whole-steps-") as scratch:
        Comparison(name, arguments, Path(scratch), report).run(arguments.contenders)
    gc.collect()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for option, names in (("--jobs", [*PLANS, GROWTH]), ("--contenders", list(CONTENDERS))):
        parser.add_argument(
            option, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names)
        )
    parser.add_argument("--seconds", type=float, help="of rounds, for each job (default: 20)")
    parser.add_argument("--workers", type=int, default=8, help="(default: %(default)s)")
    parser.add_argument("--jpegs", type=Path, metavar="DIR", help="(default: generated files)")
    parser.add_argument("--device", choices=("cuda", "cpu"), default=DEVICE)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, as with --device=cpu")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every figure here")
    arguments = parser.parse_args()
    arguments.quick |= arguments.device == "cpu"
    if arguments.seconds is None:
        arguments.seconds = 0 if arguments.quick else 20
    if arguments.workers < 1 or not 0 <= arguments.seconds < 1e6:
        parser.error("--workers must be at least 1, and --seconds from 0 to a million")
    if arguments.device == "cuda" and not HAS_GPU:
        parser.error("PyTorch sees no GPU; --device=cpu runs tiny sizes without one")
    folder, arguments.jpegs = arguments.jpegs, []
    if folder:
        paths = folder.rglob("*")
        arguments.jpegs = sorted(p for p in paths if p.suffix.lower() in (".jpg", ".jpeg"))
        if not arguments.jpegs:
            parser.error(f"there is no .jpg or .jpeg file under {folder}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    report = Report()
    try:
        report.save(arguments.json)  # a bad path should fail before the measurements, not after
    except OSError as error:
        sys.exit(f"whole_steps.py: {error}")
    where = torch.cuda.get_device_name() if arguments.device == "cuda" else "the CPU"
    cores = f"{arguments.workers} workers on {len(os.sched_getaffinity(0))} cores"
    sizes = "; tiny sizes, whose figures mean nothing" if arguments.quick else ""
    report.fact("steps", f"PyTorch {torch.__version__}, on {where}; {cores}{sizes}")
    for name in arguments.jobs:
        if is_installed(name, PLANS[name].needs if name in PLANS else (), report):
            start = time.perf_counter()
            measure_apart(name, partial(measure, name, arguments), report)
            print(f" This took {time.perf_counter() - start:.0f} s", flush=True)
        report.save(arguments.json)
    return int(report.has_errors())


if __name__ == "__main__":
    sys.exit(main())
