"""How long a background save stops training: save_file() and Stager beside PyTorch's stagers."""

from __future__ import annotations

import mmap
import shutil
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import staging

import pinalloc.torch
from call_timing import seconds_of
from pinalloc.safetensors import load_into, save_file
from processes import measure_apart
from python_trees import check_state, link_gbps, model
from report import Metric, Report
from torch_methods import HAS_GPU, CpuClock, judged
from torch_trees import State

TABLE = "checkpoints.saves"
LINK_TARGET = 1.25
ROUNDS = 2


@dataclass(frozen=True)
class Saver:
    save: Callable[[State, Path], Future[Any]]
    load: Callable[[State, Path], object]


def with_save_file() -> Saver:
    return Saver(
        lambda state, folder: save_file(state, folder / "model.safetensors", wait=False), load_into
    )


def with_stager(stager: Any) -> Saver:
    return Saver(
        lambda state, folder: dcp.async_save(state, checkpoint_id=folder, async_stager=stager),
        lambda state, folder: dcp.load(state, checkpoint_id=folder),
    )


def with_default_stager() -> Saver:
    """Staging in the background would shorten the pause only by making the next step wait."""
    options = staging.StagingOptions(
        use_pinned_memory=HAS_GPU,
        use_shared_memory=False,
        use_async_staging=False,
        use_non_blocking_copy=HAS_GPU,
    )
    stager = staging.DefaultStager(options)
    # PyTorch 2.11 closes this part after one save, which drops its memory and fails the next.
    stager._state_dict_stager.close = lambda: None
    return with_stager(stager)


PEERS: dict[str, Callable[[], Saver]] = {
    "DefaultStager": with_default_stager,
    "BlockingAsyncStager": lambda: with_stager(staging.BlockingAsyncStager(HAS_GPU)),
}
OURS: dict[str, Callable[[], Saver]] = {
    "save_file": with_save_file,
    "Stager": lambda: with_stager(pinalloc.torch.Stager()),
}


@dataclass(frozen=True)
class Pause:
    ms: Metric
    of_link: Metric
    held_mib: Metric


def resident_bytes() -> int:
    """PyTorch's stagers pin memory that its allocator does not count."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def invert(state: State) -> None:
    for tensor in state.values():
        tensor.view(torch.int16).bitwise_not_()


def measure(name: str, folder: Path, quick: bool, report: Report) -> Pause:
    warnings.filterwarnings(
        "ignore", "torch.distributed is disabled|Detected an existing checkpoint"
    )
    state, saver = model(quick), (PEERS | OURS)[name]()
    link = link_gbps(quick)[1]
    size = sum(tensor.nbytes for tensor in state.values())
    link_ms = Metric.exact(size / 1e6).over(link)
    invert(state)  # loads its kernel before memory is counted
    before, held = resident_bytes(), 0
    pauses, cpu_ms = [], []
    for _ in range(1 + ROUNDS):
        with CpuClock() as clock:
            seconds, saving = seconds_of(partial(saver.save, state, folder))
            held = max(held, resident_bytes() - before)
            invert(state)  # as a step would; the file must not show it
            saving.result()
        pauses.append(seconds * 1e3)
        cpu_ms.append(clock.seconds * 1e3)
    invert(state)
    loaded = {key: torch.zeros_like(tensor) for key, tensor in state.items()}
    saver.load(loaded, folder)
    check_state(loaded, state)
    later = Metric.of(pauses[1:])
    pause = Pause(later, later.over(link_ms), Metric.exact(max(held, mmap.PAGESIZE) / 2**20))
    report.metric(TABLE, f"{name}, the first pause", "ms", Metric.exact(pauses[0]))
    report.metric(TABLE, f"{name}, later pauses", "ms", later, cpu_ms=Metric.of(cpu_ms[1:]))
    report.metric(TABLE, f"{name}, MiB of host memory", "mib", pause.held_mib)
    report.metric(TABLE, f"{name}, times the tensors' bytes", "ratio", Metric.exact(held / size))
    return pause


def compare(scratch: Path, quick: bool, report: Report) -> None:
    print("\nThe pause of a background save, ms, and the CPU time of the whole save", flush=True)
    has_stagers = hasattr(staging, "DefaultStager")
    if not has_stagers:
        report.fact("stagers", "skipped: async_save() takes a stager from PyTorch 2.9")
    pauses = {}
    for name in (PEERS | OURS) if has_stagers else ["save_file"]:
        (folder := scratch / name).mkdir()
        if pause := measure_apart(name, partial(measure, name, folder, quick), report):
            pauses[name] = pause
        shutil.rmtree(folder)
    theirs = (pause for name, pause in pauses.items() if name in PEERS)
    best = min(theirs, key=lambda pause: pause.ms.median, default=None)
    for name in (name for name in OURS if name in pauses):
        ours = pauses[name]
        ratios = {"pause, times the link's time": (ours.of_link, LINK_TARGET)}
        if best:
            ratios["pause, times the peer's"] = ours.ms.over(best.ms), 1
            ratios["memory, times that peer's"] = ours.held_mib.over(best.held_mib), 1
        for row, (ratio, target) in ratios.items():
            report.metric(TABLE, f"{name}, {row}", "ratio", ratio, at_most=judged(target))
