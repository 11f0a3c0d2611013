"""load_file() and load_into() beside other loaders: from the page cache, and from the disk."""

from __future__ import annotations

import importlib.metadata
import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

import pinalloc
from call_timing import seconds_of, time_calls
from checkpoint_loaders import LOADERS, OURS, PEERS, Load, Settings
from processes import is_installed, measure_apart
from python_trees import check_state, cost_of, link_gbps, model
from report import Metric, Report
from torch_methods import DEVICE, HAS_GPU, CpuClock, WrongResultError, judged
from torch_trees import State

MIB = 1 << 20
LINK_TARGET = 0.7
PEER_TARGET = 1.25
FIRST_CALL_TARGET = 1.0
DISK_TARGET = 0.9
PINNED_MIB_TARGET = 128
ROUNDS = 5
FIRST_CALLS = 3
DISK_ROUNDS = 2
DISK_SAMPLE_BYTES = 2 << 30
READ_THREADS = 16
CACHED, UNCACHED = "checkpoints.cached", "checkpoints.uncached"


def label(name: str, settings: Settings) -> str:
    return ", ".join([name, *(f"{key}={value}" for key, value in settings.items())])


@dataclass(frozen=True)
class Trial:
    settings: Settings
    seconds: float
    cpu_seconds: float


def checked_trial(load: Load, settings: Settings, wanted: State) -> Trial:
    with CpuClock() as clock:
        seconds, loaded = seconds_of(load)
    check_state(loaded, wanted)
    return Trial(settings, seconds, clock.seconds)


def report_pinned(table: str, name: str, report: Report) -> None:
    if name in OURS and HAS_GPU:
        peak = Metric.exact(pinalloc.default_pool.stats()["peak_pinned_bytes"] / MIB)
        report.metric(table, f"{name}, peak pinned MiB", "mib", peak, at_most=PINNED_MIB_TARGET)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    quick: bool

    def write(self, report: Report) -> tuple[Metric, Metric]:
        """Gives the rates of the link and of to_device(), since this process has the tensors."""
        from safetensors.torch import save_file

        on_device = model(self.quick)
        on_host = pinalloc.to_host(on_device)
        save_file(on_host, self.path)
        with self.path.open("rb") as file:
            os.fsync(file.fileno())  # dirty pages cannot be evicted
        upload = partial(pinalloc.to_device, on_host, DEVICE, out=on_device)
        return link_gbps(self.quick)[0], self.gbps(time_calls(upload, ROUNDS)[0].seconds)

    def gbps(self, seconds: Metric) -> Metric:
        return Metric.exact(self.path.stat().st_size / 1e9).over(seconds)

    def read(self, size: int, request: int = MIB, flags: int = 0) -> None:
        """Reads the first `size` bytes on several threads, and drops them."""
        fd = os.open(self.path, os.O_RDONLY | flags)

        def read_share(thread: int) -> None:
            with mmap.mmap(-1, request) as buffer:
                for offset in range(thread * request, size, READ_THREADS * request):
                    os.preadv(fd, [buffer], offset)

        try:
            with ThreadPoolExecutor(READ_THREADS) as threads:
                list(threads.map(read_share, range(READ_THREADS)))
        finally:
            os.close(fd)

    def cache(self) -> None:
        self.read(self.path.stat().st_size)  # a peer may have evicted some of it
        torch.cuda.empty_cache()  # a program loads its model once, so each load allocates

    def evict(self) -> None:
        with self.path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        torch.cuda.empty_cache()

    def disk_gbps(self) -> Metric:
        """Of threads that only read: with O_DIRECT at their best size, or with readahead."""
        size = min(self.path.stat().st_size, DISK_SAMPLE_BYTES)
        reads = [partial(self.read, size, n, os.O_DIRECT) for n in (MIB // 4, MIB, 4 * MIB)]

        def seconds(read: Callable[[], None]) -> float:
            self.evict()
            return seconds_of(read)[0]

        best = min([*reads, partial(self.read, size)], key=seconds)
        return Metric.exact(size / 1e9).over(Metric.of([seconds(best) for _ in range(DISK_ROUNDS)]))

    def fastest(
        self, name: str, choices: list[Settings], cached: bool, wanted: State, report: Report
    ) -> Trial | None:
        """A peer may refuse a setting, as an older release or another kernel does."""
        tried = []
        for settings in choices:
            try:
                load = LOADERS[name].prepare(self.path, wanted, **settings)
                for _ in range(2 if cached else 1):  # the first warms up
                    self.cache() if cached else self.evict()
                    trial = checked_trial(load, settings, wanted)
                tried.append(trial)
            except Exception as error:
                if name in OURS or isinstance(error, WrongResultError):
                    raise
                report.fact("skipped", f"{label(name, settings)}: {error!r}")
        return min(tried, key=lambda trial: trial.seconds, default=None)

    def screen(self, name: str, report: Report) -> Settings | None:
        best = self.fastest(name, LOADERS[name].settings, True, model(self.quick), report)
        return best.settings if best else None

    def time_first(self, name: str, settings: Settings, report: Report) -> float:
        """Needs a new process, and gives seconds."""
        wanted = model(self.quick)
        load = LOADERS[name].prepare(self.path, wanted, **settings)
        self.cache()
        return checked_trial(load, settings, wanted).seconds

    def time_cached(self, name: str, settings: Settings, report: Report) -> tuple[float, Metric]:
        """The seconds of the first call, and the rate of later ones."""
        first = self.time_first(name, settings, report)
        wanted = model(self.quick)
        load = LOADERS[name].prepare(self.path, wanted, **settings)
        cost = cost_of(load, wanted, ROUNDS, self.cache)[0]
        cached = self.gbps(cost.seconds)
        report.metric(CACHED, label(name, settings), "gbps", cached, cpu_ms=cost.cpu_ms)
        report_pinned(CACHED, name, report)
        return first, cached

    def time_uncached(self, name: str, settings: Settings, report: Report) -> Metric:
        """Needs a new process: a peer may keep the file mapped, and mapped pages stay cached."""
        # Each is timed once, as it takes seconds. The last leaves the file cached for the next.
        choices = [*LOADERS[name].direct_settings, settings]
        best = self.fastest(name, choices, False, model(self.quick), report)
        assert best is not None
        uncached = self.gbps(Metric.exact(best.seconds))
        row = f"{label(name, best.settings)}, not cached"
        report.metric(UNCACHED, row, "gbps", uncached, cpu_ms=Metric.exact(best.cpu_seconds * 1e3))
        report_pinned(UNCACHED, name, report)
        return uncached


@dataclass(frozen=True)
class Rates:
    first: Metric
    cached: Metric
    uncached: Metric


def measure_loader(checkpoint: Checkpoint, name: str, report: Report) -> Rates | None:
    loader = LOADERS[name]
    if not is_installed(name, [loader.module], report):
        return None
    if loader.needs_gpu and not HAS_GPU:
        report.fact(name, "skipped: it needs a GPU")
        return None
    report.fact(name, f"{loader.module} {importlib.metadata.version(loader.module)}")
    settings: Settings | None = loader.settings[0]
    if len(loader.settings) > 1:  # apart from the timing, whose first call must be the first
        settings = measure_apart(name, partial(checkpoint.screen, name), report)
    if settings is None:
        return None
    cached = measure_apart(name, partial(checkpoint.time_cached, name, settings), report)
    if cached is None:
        return None
    time_first = partial(checkpoint.time_first, name, settings)
    again = [
        measure_apart(name, time_first, report)
        for _ in range(0 if checkpoint.quick else FIRST_CALLS - 1)
    ]
    seconds = [cached[0], *filter(None, again)]
    first = checkpoint.gbps(Metric.of(seconds) if len(seconds) > 1 else Metric.exact(cached[0]))
    report.metric(CACHED, f"{name}, the first call", "gbps", first)
    uncached = measure_apart(name, partial(checkpoint.time_uncached, name, settings), report)
    return Rates(first, cached[1], uncached) if uncached else None


def compare(folder: Path, quick: bool, report: Report) -> None:
    checkpoint = Checkpoint(folder / "model.safetensors", quick)
    if not is_installed("loads", ["safetensors"], report):
        return
    if (ceilings := measure_apart("loads", checkpoint.write, report)) is None:
        return
    link, from_memory = ceilings
    size = checkpoint.path.stat().st_size
    print(f"\nLoading a checkpoint of {size / 1e9:.2f} GB, GB/s", flush=True)
    report.metric(CACHED, "the link", "gbps", link)
    report.metric(CACHED, "to_device() from ordinary memory", "gbps", from_memory)
    disk = None
    try:
        report.metric(UNCACHED, "the disk", "gbps", disk := checkpoint.disk_gbps())
    except OSError as error:
        report.fact("disk", f"skipped: no O_DIRECT in {folder.parent}: {error.strerror}")
    rates = {name: found for name in LOADERS if (found := measure_loader(checkpoint, name, report))}
    checkpoint.path.unlink()

    def fastest_peer(kind: str) -> Metric | None:
        theirs = (getattr(found, kind) for name, found in rates.items() if name in PEERS)
        return max(theirs, key=lambda rate: rate.median, default=None)

    print("\nOurs beside the link, the disk and the fastest peer", flush=True)
    for name in (name for name in OURS if name in rates):
        first, cached, uncached = rates[name].first, rates[name].cached, rates[name].uncached
        for table, row, ours, baseline, target in (
            (CACHED, "times the link", cached, link, LINK_TARGET),
            (CACHED, "times the peer", cached, fastest_peer("cached"), PEER_TARGET),
            (CACHED, "first call, times the peer", first, fastest_peer("first"), FIRST_CALL_TARGET),
            (UNCACHED, "not cached, times the disk", uncached, disk, DISK_TARGET),
            (UNCACHED, "not cached, times the peer", uncached, fastest_peer("uncached"), None),
        ):
            if baseline:
                report.metric(table, f"{name}, {row}", "ratio", ours.over(baseline), judged(target))
