"""Compares a framework's results with and without us, and sees whose memory its batches are in."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

import pinalloc
import pinalloc.torch
from pinalloc.torch import _stand_in

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANKS = int(os.environ.get("WORLD_SIZE", "1"))
FORKED = {"num_workers": 2, "multiprocessing_context": "fork"}
WORKERS = {
    "no_workers": {"num_workers": 0},
    "fork": FORKED,
    "forkserver": {"num_workers": 2, "multiprocessing_context": "forkserver"},
    "spawn": {"num_workers": 1, "multiprocessing_context": "spawn"},  # each imports PyTorch anew
}


def with_workers(*names):
    """Gives a test the loader's arguments for each of these, or for all."""
    names = names or tuple(WORKERS)
    return pytest.mark.parametrize("workers", [WORKERS[name] for name in names], ids=names)


def parts_of(value):
    """A container's parts by name. None for anything else."""
    if isinstance(value, pinalloc.Batch):
        return {"values": value.values, "offsets": value.offsets}
    if hasattr(type(value), "edge_stores"):  # PyG's graphs
        return value.to_dict()
    if type(value).__name__ == "LazyStackedTensorDict":
        return dict(enumerate(value.tensordicts))  # items() would stack them anew
    if isinstance(value, Mapping):
        return dict(value.items())
    return dict(enumerate(value)) if isinstance(value, list | tuple) else None


def digest(array):
    return hashlib.sha1(array.tobytes()).hexdigest()


def describe(value):
    """What == should compare: every bit, with types, strides and the order of keys."""
    if isinstance(value, torch.Tensor):
        content = digest(value.detach().cpu().numpy())
        return type(value), value.dtype, value.shape, value.stride(), content
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.shape, value.strides, digest(value)
    parts = parts_of(value)
    if parts is None:
        return type(value), value
    return type(value), [(name, describe(part)) for name, part in parts.items()]


def arrays_in(value):
    if isinstance(value, torch.Tensor | np.ndarray):
        return [value]
    return [array for part in (parts_of(value) or {}).values() for array in arrays_in(part)]


def our_memory():
    """The address ranges of the default pool, and of the memory that we share with workers."""
    for segment in pinalloc.default_pool.snapshot()["segments"]:
        start = int(segment["address"], 16)
        yield range(start, start + segment["size"])
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "memfd:pinalloc" in line:
            yield range(*(int(end, 16) for end in line.split()[0].split("-")))


def owners(batch):
    """Has "ours" if an array of the batch is in our memory, and "other" if one is not."""
    ranges = list(our_memory())
    found = set()
    for array in arrays_in(batch):
        address = array.data_ptr() if isinstance(array, torch.Tensor) else array.ctypes.data
        found.add("ours" if any(address in each for each in ranges) else "other")
    return found


@dataclass
class Received:
    batches: list = field(default_factory=list)
    owners: set = field(default_factory=set)


@contextmanager
def watch_loaders():
    """Records what any loader hands to a framework, before that moves it to a GPU."""
    received = Received()
    original = _BaseDataLoaderIter.__next__

    def record(iterator):
        batch = original(iterator)
        seen = batch.on_host(is_uploaded=True) if type(batch) is _stand_in.Received else batch
        received.batches.append(describe(seen))
        received.owners |= owners(seen)
        return batch

    with mock.patch.object(_BaseDataLoaderIter, "__next__", record):
        yield received


def run_seeded(job, *arguments, **named):
    """The job's result, followed by a random number: the generator must end in the same state."""
    torch.manual_seed(0)
    with watch_loaders() as received:
        return describe((job(*arguments, **named), torch.rand(1))), received


def check_collate(job, workers, collate_fn=None, large=True):
    """`job(collate_fn=..., **workers)` gives the same through collate(), which it must use."""
    # The start method does not change the stock result, and a fork is quickest.
    quick = workers | {"multiprocessing_context": "fork"} if workers["num_workers"] else workers
    wanted, stock = run_seeded(job, collate_fn=collate_fn, **quick)
    collate = pinalloc.torch.collate(collate_fn)
    got, ours = run_seeded(job, collate_fn=collate, **workers)

    assert ours.batches == stock.batches
    assert got == wanted
    assert (stock.owners, ours.owners) == ({"other"}, {"ours"})
    stats = collate.stats()
    assert stats.batches >= len(ours.batches)  # more arrive if a job stops early
    assert (stats.peak_pinned_bytes > 0) == (large and workers["num_workers"] > 0)
    return stats


def check_prefetch(job, device=DEVICE, depth=2):
    """`job(wrap)` gives the same whether `wrap(loader)` is the loader, or prefetch() of it.

    Small arrays that only go on to its upload are not put in our memory.
    """
    wanted, _ = run_seeded(job, lambda loader: loader)
    wrappers = []

    def wrap(loader):
        wrappers.append(pinalloc.torch.prefetch(loader, device, depth))
        return wrappers[-1]

    got, received = run_seeded(job, wrap)
    assert got == wanted
    assert sum(wrapper.report().batches for wrapper in wrappers) > 0
    return received
