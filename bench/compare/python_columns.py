#!/usr/bin/env python3
"""pin_nested() from columns, tables and lists, and conversion on the way, beside their peers.

compare_torch.py runs this with the rest. Without a GPU it stops at host memory, with no targets.
"""

from __future__ import annotations

import gc
import importlib.util
import itertools
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

import pinalloc
from call_timing import Cost, time_calls
from python_trees import link_gbps
from report import Metric, Report
from torch_methods import DEVICE, HAS_GPU, WrongResultError, judged

# Takes one round's input, and gives the tensors on the device.
Method = Callable[[Any], Sequence[Tensor]]

ARROW_TARGET = 10.0
ROWS_TARGET = 2.0
CONVERT_TARGET = 1.0
LISTS_TARGET = 3.0
ROUNDS = 15
PICKED_LISTS = 65_536
PICKED_ROW_BYTES = 128 << 20
RANDOM = np.random.default_rng(1)


def uploaded(*arrays: Any) -> list[Tensor]:
    tensors = map(torch.as_tensor, arrays)
    return [x.pin_memory().to(DEVICE, non_blocking=True) if HAS_GPU else x.clone() for x in tensors]


def packed(source: Any, indices: Any = None) -> list[Tensor]:
    batch = pinalloc.pin_nested(source, indices, device=DEVICE)
    return [torch.as_tensor(batch.values), torch.as_tensor(batch.offsets)]


def packed_rows(table: Tensor, indices: Tensor | None = None) -> list[Tensor]:
    return [pinalloc.pin_nested(table, indices, layout="padded", device=DEVICE).values]


def cost_of(method: Method, inputs: list[Any], wanted: Sequence[Tensor]) -> Cost:
    """The first input warms up, and the last one's result is checked."""
    upcoming = iter(inputs)
    method(next(upcoming))
    cost, result = time_calls(lambda: method(next(upcoming)), len(inputs) - 2)
    for got, right in zip(result, wanted, strict=True):
        if got.dtype != right.dtype or not torch.equal(got, right):
            raise WrongResultError("the values differ")
    return cost


def compare(
    report: Report,
    table: str,
    methods: tuple[Method, Mapping[str, Method]],
    inputs: list[Any],
    speedup_target: float | None,
) -> Metric:
    """Ours beside the best peer, each peer at its best number of threads. Gives our seconds."""
    ours, peers = methods
    wanted = [x.clone() for x in next(iter(peers.values()))(inputs[-1])]
    most = torch.get_num_threads()
    best = []
    for name, method in peers.items():
        tried = []
        for threads in sorted({1, max(most // 2, 1), most}):
            torch.set_num_threads(threads)
            tried.append(cost_of(method, inputs, wanted))
        cost = min(tried, key=lambda cost: cost.seconds.median)
        report.metric(table, name, "ms", cost.seconds.times(1e3), cpu_ms=cost.cpu_ms)
        best.append(cost.seconds)
    cost = cost_of(ours, inputs, wanted)
    seconds = cost.seconds
    report.metric(table, "pinalloc", "ms", seconds.times(1e3), cpu_ms=cost.cpu_ms)
    speedup = min(best, key=lambda metric: metric.median).over(seconds)
    report.metric(table, "times as fast", "speedup", speedup, speedup_target)
    return seconds


def report_share(report: Report, table: str, size: int, seconds: Metric, **more: Any) -> None:
    if HAS_GPU:
        share = Metric.exact(size / 1e9).over(seconds).over(link_gbps(quick=False)[0])
        report.metric(table, "share of the link", "share", share, **more)


def compare_arrow(shrink: int, report: Report) -> None:
    if importlib.util.find_spec("pyarrow") is None:
        report.fact("arrow", "skipped: pyarrow is not installed")
        return
    import pyarrow as pa

    print(f"\n{PICKED_LISTS // shrink} lists of 8 to 56 int64, by shuffled index, ms", flush=True)
    lengths = RANDOM.integers(8, 57, (4 << 20) // shrink)  # 1 GiB in all
    offsets = np.concatenate([[0], lengths.cumsum()])
    column = pa.LargeListArray.from_arrays(offsets, np.arange(offsets[-1]))

    def take(indices: Any) -> list[Tensor]:
        taken = column.take(indices)
        return uploaded(taken.values.to_numpy(), taken.offsets.to_numpy())

    inputs = [RANDOM.integers(len(column), size=PICKED_LISTS // shrink) for _ in range(ROUNDS)]
    methods = partial(packed, column), {"take(), pin, upload": take}
    compare(report, "columns.arrow", methods, inputs, judged(ARROW_TARGET))


def compare_rows(shrink: int, report: Report) -> None:
    memory = torch.arange((4 << 30) // shrink // 8).view(torch.int32)
    size = PICKED_ROW_BYTES // shrink
    for row_bytes in (256, 4096):
        print(f"\nRandom rows of {row_bytes} bytes, {size / 2**20:g} MiB in all, ms", flush=True)
        rows = memory.view(-1, row_bytes // memory.itemsize)
        staging = torch.empty(
            size // row_bytes, rows.shape[1], dtype=rows.dtype, pin_memory=HAS_GPU
        )

        def select(indices: Tensor, rows: Tensor = rows, out: Tensor = staging) -> list[Tensor]:
            return [torch.index_select(rows, 0, indices, out=out).to(DEVICE, non_blocking=True)]

        inputs = [torch.randint(len(rows), (len(staging),)) for _ in range(ROUNDS)]
        table = f"columns.rows.{row_bytes}"
        methods = partial(packed_rows, rows), {"index_select(), upload": select}
        seconds = compare(report, table, methods, inputs, judged(ROWS_TARGET))
        report_share(report, table, size, seconds)
        starts = range(0, ROUNDS * len(staging), len(staging))
        runs = [rows[start : start + len(staging)] for start in starts]
        in_order = cost_of(packed_rows, runs, [runs[-1].to(DEVICE)]).seconds
        report.metric(table, "its ceiling, rows in order", "ms", in_order.times(1e3))


def compare_conversion(shrink: int, report: Report) -> None:
    size = (1 << 30) // shrink
    for source, narrow in (
        (torch.rand(size // 4), torch.bfloat16),
        (torch.arange(size // 8), torch.int32),
    ):
        print(f"\n{size / 2**20:g} MiB of {source.dtype} as {narrow}, ms", flush=True)
        staging = torch.empty_like(source, dtype=narrow, pin_memory=HAS_GPU)

        def on_host(x: Tensor, out: Tensor = staging) -> list[Tensor]:
            return [out.copy_(x).to(DEVICE, non_blocking=True)]

        def on_device(x: Tensor, dtype: torch.dtype = narrow) -> list[Tensor]:
            return [x.to(DEVICE).to(dtype)]

        def ours(x: Tensor, dtype: torch.dtype = narrow) -> list[Tensor]:
            return [pinalloc.to_device(x, DEVICE, convert=dtype)]

        peers: dict[str, Method] = {
            "convert, then upload": on_host,
            "upload, then convert": on_device,
        }
        table = f"columns.convert.{str(narrow).removeprefix('torch.')}"
        seconds = compare(report, table, (ours, peers), [source] * 7, None)
        report_share(report, table, size, seconds, at_least=CONVERT_TARGET)


def compare_lists(shrink: int, report: Report) -> None:
    print("\n256 Python lists of token ids, ms", flush=True)
    lengths = RANDOM.integers(1, max(2048 // shrink, 2) + 1, 256)
    lists = [RANDOM.integers(50_000, size=length).tolist() for length in lengths]

    def from_iter(lists: list[list[int]]) -> list[Tensor]:
        offsets = np.fromiter(itertools.accumulate(map(len, lists), initial=0), np.int64)
        values = np.fromiter(itertools.chain.from_iterable(lists), np.int64, offsets[-1])
        return uploaded(values, offsets)

    methods = packed, {"np.fromiter(), pin, upload": from_iter}
    compare(report, "columns.lists", methods, [lists] * ROUNDS, judged(LISTS_TARGET))


def compare_columns(quick: bool, report: Report) -> None:
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    for job in (compare_lists, compare_arrow, compare_rows, compare_conversion):
        gc.collect()
        try:
            job(256 if quick else 1, report)
        except (RuntimeError, MemoryError, WrongResultError) as error:
            report.error(f"{job.__name__}: {error}")


if __name__ == "__main__":
    alone = Report()
    compare_columns("--quick" in sys.argv, alone)
    sys.exit(alone.has_errors())
