"""What must hold after install(), which cannot be undone. test_install.py runs this by itself."""

import ctypes
import gc
from pathlib import Path

import pytest
import torch

import pinalloc
from helpers import keep_busy, same
from pinalloc.torch import _build, _install

MIB = 1 << 20


def requested():
    return pinalloc.torch.pool().stats()["requested_bytes"]


def spoil_free_blocks(size):
    for _ in range(20):
        torch.empty(size, dtype=torch.uint8, pin_memory=True).fill_(0xEE)


class TestWithoutGpu:
    def test_the_adapter_serves_the_host_allocator_s_interface(self, tmp_path):
        _install.load_adapter("backend=host,inherit=on,limit=8MiB")
        _build.compile_module(Path(__file__).with_name("use_adapter.cpp"), tmp_path / "use.so")
        use = ctypes.CDLL(str(tmp_path / "use.so")).use_adapter
        use.restype = ctypes.c_char_p
        assert use().decode() == ""
        assert pinalloc.torch.pool().options()["inherit"] == "on"


@pytest.fixture(scope="class")
def earlier():
    tensors = [torch.full((MIB,), 3, dtype=torch.uint8).pin_memory()]
    pinalloc.torch.install(reserve="64MiB")
    pinalloc.torch.install()
    return tensors


@pytest.mark.usefixtures("earlier")
class TestOnGpu:
    def test_a_tensor_pinned_earlier_stays_safe(self, earlier):
        with torch.cuda.stream(torch.cuda.Stream()):
            keep_busy()
            sent = earlier.pop().cuda(non_blocking=True)
            assert torch.cuda.host_memory_stats()["allocated_bytes.current"] >= MIB
            torch._C._host_emptyCache()
            assert bool((sent == 3).all())

    def test_pinning_comes_from_the_pool(self):
        before = torch.cuda.host_memory_stats()
        tensor = torch.arange(1000).pin_memory()
        assert tensor.is_pinned() and requested() == 8000
        stats = torch.cuda.host_memory_stats()
        assert stats["active_bytes.current"] - before["active_bytes.current"] == 8000
        assert stats["allocated_bytes.current"] >= pinalloc.torch.pool().stats()["pinned_bytes"] > 0
        assert (
            same(tensor.clone(), torch.arange(1000))
            and torch.empty(0, pin_memory=True).numel() == 0
        )
        with (
            pytest.raises(torch.OutOfMemoryError, match="advice"),
            pinalloc.limit(MIB, pinalloc.torch.pool()),
        ):
            torch.empty(100 * MIB, pin_memory=True)
        with pytest.raises(pinalloc.Error, match="other options"):
            pinalloc.torch.install(limit="1GiB")

    def test_a_large_tensor_is_not_rounded_up(self):
        pool = pinalloc.torch.pool()
        pool.trim()
        tensor = torch.empty(int(1.1 * 2**30), dtype=torch.uint8, pin_memory=True)
        assert tensor.numel() <= pool.stats()["pinned_bytes"] < 1.11 * 2**30
        del tensor
        torch._C._host_emptyCache()
        assert pool.stats()["pinned_bytes"] == 0

    def test_copies_both_ways_are_fenced(self):
        kept = [torch.empty(MIB, dtype=torch.uint8, pin_memory=True) for _ in range(8)]
        kept.clear()
        source = torch.full((MIB,), 5, dtype=torch.uint8, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            sent = torch.empty_like(source)
            keep_busy(400)
            sent[9:].copy_(
                torch.full((MIB,), 7, dtype=torch.uint8).pin_memory()[9:], non_blocking=True
            )
            source.to("cpu", non_blocking=True)
            kept = [torch.zeros(MIB, dtype=torch.uint8, pin_memory=True) for _ in range(4)]
            assert not torch.cuda.current_stream().query()
            assert bool((sent[9:] == 7).all())
        assert not any(tensor.any() for tensor in kept)
        assert same(torch.arange(9).cuda(non_blocking=True), torch.arange(9))

    def test_a_noted_stream_is_fenced_again_at_the_free(self):
        pool = pinalloc.torch.pool()
        tensor = torch.zeros(MIB).pin_memory()
        tensor.cuda(non_blocking=True)
        torch.cuda.synchronize()
        keep_busy()
        del tensor
        assert pool.stats()["pending_bytes"] >= 4 * MIB
        torch.cuda.synchronize()
        assert pool.stats()["pending_bytes"] == 0

    def test_a_batch_s_views_are_fenced_without_waiting(self):
        pool = pinalloc.Pool(reserve="64MiB")
        items = [torch.arange(100_000.0)]
        with torch.cuda.stream(torch.cuda.Stream()):
            sent = torch.empty(100_000, device="cuda")
            keep_busy()
            sent.copy_(pinalloc.pin_nested(items, pool=pool).values, non_blocking=True)
            pinalloc.pin_nested([-items[0]], pool=pool)
            assert not torch.cuda.current_stream().query()
            assert same(sent, items[0])

    def test_graphs_keep_their_tensors(self):
        outside = torch.full((MIB,), 1, dtype=torch.uint8).pin_memory()
        target = torch.zeros(2, MIB, dtype=torch.uint8, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            inside = torch.full((MIB,), 2, dtype=torch.uint8, pin_memory=True)
            target[0].copy_(outside, non_blocking=True)
            target[1].copy_(inside, non_blocking=True)
            torch.empty(MIB, dtype=torch.uint8, pin_memory=True)
            del inside
        del outside
        pool = pinalloc.torch.pool()
        assert pool.stats()["graph_bytes"] == 3 * MIB
        for _ in range(3):
            spoil_free_blocks(MIB)
            target.zero_()
            graph.replay()
            assert target.sum(1).tolist() == [MIB, 2 * MIB]
        del graph
        gc.collect()
        for _ in range(200):
            keep_busy(5)
            torch.cuda.synchronize()
            if pool.stats()["pending_bytes"] == 0:
                break
        assert pool.stats()["pending_bytes"] == 0

    def test_the_stock_loader_pins_from_it_and_forked_workers_read_pinned_tensors(self):
        table = torch.arange(4000.0).view(40, 100).pin_memory()
        before = pinalloc.torch.pool().stats()["allocations"]
        loader = torch.utils.data.DataLoader(
            torch.utils.data.TensorDataset(table),
            4,
            num_workers=2,
            pin_memory=True,
            multiprocessing_context="fork",
        )
        batches = [batch for (batch,) in loader]
        assert all(batch.is_pinned() for batch in batches) and same(torch.cat(batches), table)
        assert pinalloc.torch.pool().stats()["allocations"] - before >= 10
