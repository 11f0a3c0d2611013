"""pinalloc-bench's batches beside PyTorch's best method: their time, and their CPU time."""

from __future__ import annotations

import importlib.util
import os
import statistics
from dataclasses import dataclass

import torch

from report import Metric, Report
from torch_layouts import PADDED_METHODS, TRANSPOSED_METHODS
from torch_methods import (
    HAS_GPU,
    METHODS,
    Methods,
    Send,
    Sources,
    Workload,
    WrongResultError,
    cpu_ms_per_gb,
    judged,
    time_alone,
)

HAS_PACKAGE = importlib.util.find_spec("pinalloc") is not None
NESTED_TARGET = 2.5
PYTHON_TARGET = 2.0
PADDED_TARGET = 2.5
TRANSPOSED_TARGET = 1.5
CPU_TARGET = 0.5
PAUSED_CPU_TARGETS = {"tokens": 1.0}
MAX_CPU_BATCHES = 256
# As in batches/timing.c.
IDLE_SECONDS = 0.02
IDLE_ROUND_BATCHES = 5


@dataclass(frozen=True)
class Tuned:
    """A method at its best number of threads."""

    name: str
    threads: int
    time: Metric


@dataclass(frozen=True)
class Comparison:
    sources: Sources
    report: Report
    quick: bool

    @property
    def seconds(self) -> float:
        """How long one try of a method lasts."""
        return 0.001 if self.quick else 0.1

    def _tune(self, load: Workload, name: str, send: Send) -> Tuned:
        """Screens thread counts, then times the best afresh so that a lucky sample cannot win."""

        def sample(threads: int, tries: int = 1, checked: bool = False) -> list[float]:
            torch.set_num_threads(threads)
            seconds = tries * self.seconds
            return time_alone(
                load, self.sources, send, seconds=seconds, min_batches=tries, checked=checked
            )

        cores = len(os.sched_getaffinity(0))
        sample(cores)  # fills PyTorch's caches of pinned and device memory
        counts = sorted({cores, max(cores // 2, 1), min(cores, 4), 1}, reverse=True)
        best = min(counts, key=lambda threads: statistics.median(sample(threads)))
        return Tuned(name, best, Metric.of(sample(best, tries=4, checked=True)))

    def _compare_methods(
        self, table: str, load: Workload, methods: Methods, ours: Metric, target: float
    ) -> Tuned | None:
        tuned = []
        for name, make_sender in methods.items():
            try:
                method = self._tune(load, name, make_sender(load))
            except (RuntimeError, TypeError, ValueError, WrongResultError) as error:
                self.report.error(f"{table}, {name}: {error}")
                continue
            self.report.metric(table, f"{name}, threads={method.threads}", "alone_us", method.time)
            tuned.append(method)
        self.report.metric(table, "pin_nested_to_device", "alone_us", ours)
        best = min(tuned, key=lambda method: method.time.median, default=None)
        if best:
            speedup = best.time.over(ours)
            self.report.metric(
                table, "times as fast as the best", "speedup", speedup, judged(target)
            )
        return best

    def _cpu_of(
        self, load: Workload, send: Send, best: Tuned, threads: int, paused: bool = False
    ) -> Metric:
        torch.set_num_threads(threads)
        count = min(int(self.seconds * 1e6 / best.time.median) + 1, MAX_CPU_BATCHES)
        pause = 0.0
        if paused:
            count, pause = min(count, IDLE_ROUND_BATCHES), IDLE_SECONDS / (100 if self.quick else 1)
        return Metric.of(cpu_ms_per_gb(load, self.sources, send, count, pause))

    def _compare_cpu(self, load: Workload, best: Tuned, paused: bool) -> None:
        kind, when = ("paused_cpu", ", with a pause before each batch") if paused else ("cpu", "")
        ours = self.report.find("cost.cpu", load.name, f"{kind}_per_gb")
        if ours is None:
            return
        print(f"\nPyTorch, {load.name}: CPU ms for each GB{when}", flush=True)
        table = f"torch.{kind}.{load.name}"
        ours = ours.times(1e3)
        self.report.metric(table, "pin_nested_to_device", "cpu_ms", ours)
        alone = self.report.find("cost.cpu", load.name, "one_thread_cpu_per_gb")
        if alone and not paused:
            self.report.metric(table, "the same with threads=1", "cpu_ms", alone.times(1e3))
        if HAS_PACKAGE:
            import python_package

            from_python = self._cpu_of(load, python_package.send, best, 1, paused)
            self.report.metric(table, "pinalloc.pin_nested", "cpu_ms", from_python)
        send = METHODS[best.name](load)
        target = PAUSED_CPU_TARGETS.get(load.name) if paused else CPU_TARGET
        # One thread is seldom the fastest, but leaves no idle threads spinning.
        for threads in sorted({best.threads, 1}, reverse=True):
            theirs = self._cpu_of(load, send, best, threads, paused)
            self.report.metric(table, f"{best.name}, threads={threads}", "cpu_ms", theirs)
            self.report.metric(
                table,
                f"ours over that of threads={threads}",
                "ratio",
                ours.over(theirs),
                at_most=judged(target) if threads == best.threads else None,
            )

    def _compare_jagged(self, load: Workload) -> None:
        ours = self.report.find(f"nested.{load.name}", "pin_nested_to_device", "alone_us")
        if ours is None:
            return
        table = f"torch.nested.{load.name}"
        print(f"\nPyTorch, {load.name}: one batch alone, us", flush=True)
        from_python = None
        if HAS_PACKAGE and HAS_GPU:
            from python_package import time_pin_nested

            from_python = time_pin_nested(load, self.sources)
            self.report.metric(table, "pinalloc.pin_nested", "alone_us", from_python)
        best = self._compare_methods(table, load, METHODS, ours, NESTED_TARGET)
        if best and from_python:
            speedup = best.time.over(from_python)
            self.report.metric(table, "the same, from Python", "speedup", speedup, PYTHON_TARGET)
        if best:
            self._compare_cpu(load, best, paused=False)
            self._compare_cpu(load, best, paused=True)
        if HAS_PACKAGE:
            from python_sustained import compare_sustained

            try:
                compare_sustained(load, self.sources, self.quick, self.report)
            except (RuntimeError, MemoryError, WrongResultError) as error:
                self.report.error(f"torch.sustained.{load.name}: {error}")

    def _compare_device_padding(self, table: str, load: Workload, best: Tuned) -> None:
        if ours := self.report.find(f"layouts.{load.name}", "padding=device", "alone_us"):
            speedup = best.time.over(ours)
            self.report.metric(table, "the same, padding=device", "speedup", speedup, PADDED_TARGET)

    def run(self, load: Workload) -> None:
        self._compare_jagged(load)
        for form, methods, target in (
            ("padded", PADDED_METHODS, PADDED_TARGET),
            ("transposed", TRANSPOSED_METHODS, TRANSPOSED_TARGET),
        ):
            if ours := self.report.find(f"layouts.{load.name}", form, "alone_us"):
                print(f"\nPyTorch, {load.name}, {form}: one batch alone, us", flush=True)
                items = load.transposed() if form == "transposed" else load
                table = f"torch.{form}.{load.name}"
                best = self._compare_methods(table, items, methods, ours, target)
                if best and form == "padded":
                    self._compare_device_padding(table, load, best)
                if best and (cpu := self.report.find(f"layouts.{load.name}", form, "cpu_per_gb")):
                    theirs = self._cpu_of(items, methods[best.name](items), best, best.threads)
                    ratio = cpu.times(1e3).over(theirs)
                    self.report.metric(table, "CPU time, over that of the best", "ratio", ratio)
