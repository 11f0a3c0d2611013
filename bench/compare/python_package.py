"""The Python package beside PyTorch: pin_nested(), and the memory held."""

from __future__ import annotations

from typing import Any

import torch

import pinalloc
import pinalloc.torch
from report import Metric, Report
from torch_methods import DEVICE, Batch, ReadBack, Sources, Workload, empty_pinned_cache, time_alone

LARGE_GIB = 1.1
NO_ROUNDING = "pinned_max_round_threshold_mb:1"
GIB = 1 << 30


def send_source(source: Any, indices: Any = None) -> ReadBack:
    sent = pinalloc.pin_nested(source, indices, device=DEVICE)
    return lambda: (torch.as_tensor(sent.values), torch.as_tensor(sent.offsets).diff())


def send(batch: Batch) -> ReadBack:
    return send_source(batch.items)


def time_pin_nested(load: Workload, sources: Sources) -> Metric:
    time_alone(load, sources, send, seconds=0.1, min_batches=1, checked=False)
    return Metric.of(time_alone(load, sources, send, seconds=0.4, min_batches=3, checked=True))


def compare_memory_held(report: Report) -> None:
    def held_gib() -> Metric:
        empty_pinned_cache()
        pinalloc.default_pool.trim()
        tensor = torch.empty(int(LARGE_GIB * GIB), dtype=torch.uint8, pin_memory=True)
        held = torch.cuda.host_memory_stats()["allocated_bytes.current"]
        del tensor
        return Metric.exact(held / GIB)

    print(f"\nPinned memory held for one tensor of {LARGE_GIB} GiB, GiB", flush=True)
    report.metric("torch.held", "PyTorch", "gib", held_gib())
    if torch.__version__ >= "2.13":
        torch._C._accelerator_setAllocatorSettings(NO_ROUNDING)
        report.metric("torch.held", NO_ROUNDING, "gib", held_gib())
    try:
        pinalloc.torch.install()
    except pinalloc.Error as error:
        report.error(str(error))
        return
    report.metric("torch.held", "after install()", "gib", held_gib(), at_most=1.11)
