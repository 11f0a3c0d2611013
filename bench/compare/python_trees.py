#!/usr/bin/env python3
"""to_device() and to_host() beside PyTorch, on a state dict and on many small tensors.

compare_torch.py runs this with the rest. Without a GPU it copies within the host, with no targets.
"""

from __future__ import annotations

import itertools
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import pinalloc
from call_timing import Cost, seconds_of, time_calls
from report import Metric, Report
from torch_methods import DEVICE, HAS_GPU, WrongResultError, empty_pinned_cache, judged
from torch_trees import (
    CORES,
    Move,
    State,
    Ways,
    download_ways,
    joined_ways,
    new_pageable_ways,
    new_pinned_ways,
    upload_ways,
)

UPLOAD_TARGET = 0.7
DOWNLOAD_TARGET = 0.8
NEW_TENSORS_TARGET = 5.0
SMALL_TENSORS_TARGET = 4.0
LAYERS = 16
SMALL_TENSORS = 500
LINK_BYTES = 256 << 20
SCREENED_LAYERS = 2
LAYER_TENSORS = 9


def model(quick: bool) -> State:
    """A decoder's 145 tensors, in bfloat16: 7.2 GB, and the same in every process."""
    torch.manual_seed(1)
    width = 128 if quick else 4096
    inner = width * 23 // 8
    layer = [(width, width)] * 4 + [(inner, width)] * 2 + [(width, inner)] + [(width,)] * 2
    shapes = [(width * 8, width), *layer * LAYERS]
    bits = (torch.randint(1 << 14, shape, dtype=torch.int16, device=DEVICE) for shape in shapes)
    return {f"weight{i}": tensor.view(torch.bfloat16) for i, tensor in enumerate(bits)}


def small_tensors() -> State:
    sizes = random.Random(1).choices(range(1, 16 << 10), k=SMALL_TENSORS)
    return {f"weight{i}": torch.rand(size, device=DEVICE) for i, size in enumerate(sizes)}


def check_state(state: State, wanted: State) -> None:
    if state.keys() != wanted.keys():
        raise WrongResultError("the tensors' names differ")
    for name, tensor in wanted.items():
        got = pinalloc.to_device(state[name], DEVICE)
        as_bytes = (x.view(torch.uint8) for x in (got, tensor))  # a NaN equals nothing
        if got.dtype != tensor.dtype or not torch.equal(*as_bytes):
            raise WrongResultError(f"{name} differs")


def cost_of(
    move: Callable[[], State],
    wanted: State,
    rounds: int,
    prepare: Callable[[], object] = lambda: None,
) -> tuple[Cost, State]:
    """Also gives the last result, which is checked."""
    cost, moved = time_calls(move, rounds, prepare)
    check_state(moved, wanted)
    return cost, moved


def link_gbps(quick: bool) -> tuple[Metric, Metric]:
    """Up and down, by one copy of pinned memory."""
    size = LINK_BYTES >> 5 if quick else LINK_BYTES
    host = {"": torch.ones(size, dtype=torch.uint8, pin_memory=HAS_GPU)}
    device = {"": torch.ones(size, dtype=torch.uint8, device=DEVICE)}
    up, _ = cost_of(lambda: copy_each(device, host), device, rounds=9)
    down, _ = cost_of(lambda: copy_each(host, device), device, rounds=9)
    return Metric.exact(size / 1e9).over(up.seconds), Metric.exact(size / 1e9).over(down.seconds)


def to_device(state: State) -> State:
    moved: State = pinalloc.to_device(state, DEVICE)
    return moved


def copy_each(out: State, state: State) -> State:
    return {name: out[name].copy_(tensor) for name, tensor in state.items()}


@dataclass(frozen=True)
class Comparison:
    table: str
    on_device: State
    screened: int  # how many of the tensors choose PyTorch's fastest way
    rounds: int
    report: Report

    def _measure(self, row: str, move: Move, source: State, out: State) -> Metric:
        def clear() -> None:
            for tensor in out.values():
                tensor.zero_()

        torch.set_num_threads(CORES)
        move(source)  # fills the caches of pinned and device memory
        cost = cost_of(partial(move, source), self.on_device, self.rounds, clear)[0]
        size = sum(tensor.nbytes for tensor in source.values())
        gbps = Metric.exact(size / 1e9).over(cost.seconds)
        self.report.metric(self.table, row, "gbps", gbps, cpu_ms=cost.cpu_ms)
        return gbps

    def run(
        self,
        job: str,
        source: State,
        move: Move,
        ways: Ways,
        *,
        out: State | None = None,
        plain_target: float | None = None,
    ) -> Metric:
        """Times PyTorch's fastest way and `move`, whose rate it gives. `out` is what they fill."""
        sample = dict(itertools.islice(source.items(), self.screened))
        # The second of two calls counts. A sample is enough for the slow plain loop.
        seconds = {
            name: [seconds_of(partial(way, sample))[0] for _ in range(2)][1]
            for name, way in ways.items()
        }
        plain, best = next(iter(ways)), min(ways, key=lambda name: seconds[name])
        theirs = self._measure(f"{job}: {best}", ways[best], source, out or {})
        empty_pinned_cache()
        ours = self._measure(f"{job}: pinalloc", move, source, out or {})
        size = sum(tensor.nbytes for tensor in sample.values())
        gain = ours.times(seconds[plain] * 1e9 / size)
        self.report.metric(self.table, f"{job}, times as fast", "speedup", ours.over(theirs))
        self.report.metric(self.table, f"{job}, over {plain}", "ratio", gain, judged(plain_target))
        return ours


def compare_state_dict(quick: bool, report: Report) -> None:
    on_device = model(quick)
    gigabytes = sum(tensor.nbytes for tensor in on_device.values()) / 1e9
    print(f"\nA state dict of {len(on_device)} tensors, {gigabytes:.2f} GB, GB/s", flush=True)
    table = "torch.state_dict"
    link_up, link_down = link_gbps(quick)
    report.metric(table, "the link, up", "gbps", link_up)
    report.metric(table, "the link, down", "gbps", link_down)
    run = Comparison(table, on_device, 1 + SCREENED_LAYERS * LAYER_TENSORS, 3, report).run
    on_host = pinalloc.to_host(on_device)

    up = run("up", on_host, to_device, upload_ways())
    report.metric(table, "up, share of the link", "share", up.over(link_up), judged(UPLOAD_TARGET))
    ways = download_ways(on_host)
    down = run("down", on_device, lambda x: pinalloc.to_host(x, out=on_host), ways, out=on_host)
    share = down.over(link_down)
    report.metric(table, "down, share of the link", "share", share, judged(DOWNLOAD_TARGET))
    ways = new_pageable_ways()
    run("new tensors", on_device, pinalloc.to_host, ways, plain_target=NEW_TENSORS_TARGET)
    run("new pinned", on_device, lambda x: pinalloc.to_host(x, pinned=True), new_pinned_ways())
    pinalloc.default_pool.trim()


def compare_small_tensors(quick: bool, report: Report) -> None:
    print(f"\n{SMALL_TENSORS} tensors of up to 64 KiB, GB/s", flush=True)
    on_device = small_tensors()
    run = Comparison(
        "torch.small_tensors", on_device, SMALL_TENSORS, 3 if quick else 31, report
    ).run
    ways = upload_ways() | joined_ways(DEVICE)
    run("up", pinalloc.to_host(on_device), to_device, ways, plain_target=SMALL_TENSORS_TARGET)
    run("down", on_device, pinalloc.to_host, new_pageable_ways() | joined_ways("cpu"))


def compare_trees(quick: bool, report: Report) -> None:
    for compare in (compare_small_tensors, compare_state_dict):
        try:
            compare(quick, report)
        except (RuntimeError, MemoryError, WrongResultError) as error:
            report.error(f"trees: {error}")


if __name__ == "__main__":
    alone = Report()
    compare_trees("--quick" in sys.argv, alone)
    sys.exit(alone.has_errors())
