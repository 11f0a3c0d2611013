"""prefetch() beside a GPU's streams."""

import itertools
import threading
import time

import pytest
import torch
from torch.utils.data import DataLoader

import pinalloc
from helpers import keep_busy
from pinalloc.torch import _upload, prefetch
from test_prefetch import Movable

pytestmark = pytest.mark.gpu

COUNT, SIZE = 10, 1 << 20
HOLD_MS = 2000


def samples():
    return [torch.full((SIZE,), float(i)) for i in range(COUNT)]


def jagged(x):
    return torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 1, SIZE]))


# Each makes a source, and finds the values in one of its batches.
SOURCES = {
    "pageable": (samples, lambda batch: batch),
    "pinned": (lambda: [x.pin_memory() for x in samples()], lambda batch: batch),
    "numpy": (lambda: [x.numpy() for x in samples()], lambda batch: batch),
    "Batch": (lambda: [pinalloc.pin_nested([x]) for x in samples()], lambda batch: batch.values),
    "own to": (lambda: [Movable(x) for x in samples()], lambda batch: batch.x),
    "jagged": (lambda: [jagged(x) for x in samples()], lambda batch: batch.values()),
    "workers": (
        lambda: DataLoader(samples(), num_workers=2, persistent_workers=True),
        lambda batch: batch[0],
    ),
}


def warmed_up(source):
    """After this nothing is pinned or allocated, which the driver may do only between kernels."""
    wrapper = prefetch(source, "cuda")
    for _ in range(2):
        assert len(list(wrapper)) == COUNT
    torch.cuda.synchronize()
    return wrapper


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("is_default_stream", [True, False])
def test_an_epoch_is_uploaded_while_a_kernel_holds_the_current_stream(name, is_default_stream):
    make, values_of = SOURCES[name]
    wrapper = warmed_up(make())
    held = torch.cuda.current_stream() if is_default_stream else torch.cuda.Stream()
    with torch.cuda.stream(held):
        keep_busy(HOLD_MS)
        batches = list(wrapper)
    with torch.cuda.stream(torch.cuda.Stream()):
        ends = [values_of(batch)[-1].item() for batch in batches]
    assert not held.query()
    assert ends == list(range(COUNT))
    held.synchronize()


@pytest.mark.parametrize("name", SOURCES)
def test_device_memory_is_not_reused_before_the_loops_stream_has_read_it(name):
    make, values_of = SOURCES[name]
    wrapper = warmed_up(make())
    seen = torch.empty(COUNT, SIZE, device="cuda")
    held = torch.cuda.Stream()
    with torch.cuda.stream(held):
        keep_busy(HOLD_MS)
        for i, batch in enumerate(wrapper):
            seen[i].copy_(values_of(batch))
    assert not held.query()
    held.synchronize()
    assert torch.equal(seen.cpu(), torch.stack(samples()))


def test_a_slot_is_not_reused_while_its_upload_is_queued():
    dataset = [torch.full((SIZE,), float(i)) for i in range(3 * COUNT)]
    wrapper = prefetch(DataLoader(dataset, num_workers=2), "cuda")
    batches = []
    for batch in wrapper:
        batches.append(batch[0])
        time.sleep(0.02)  # the workers fill every slot that is free
        if len(batches) % COUNT == 5:
            with torch.cuda.stream(_upload._upload_stream(0)):
                keep_busy()
    assert torch.equal(torch.stack(batches).cpu(), torch.stack(dataset))
    assert wrapper.report().upload_seconds > 0


def test_a_pinned_source_is_not_staged():
    wrapper = warmed_up(SOURCES["pinned"][0]())
    pool = pinalloc.default_pool
    pool.trim()
    pool.reset_stats()
    before = pool.stats()["peak_used_bytes"]
    assert len(list(wrapper)) == COUNT
    assert pool.stats()["peak_used_bytes"] == before


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("wrap", [Movable, lambda x: type("Plain", (dict,), {})(x=x)])
def test_a_source_that_reuses_a_buffer_on_the_gpu(device, wrap):
    def source():
        buffer = torch.empty(SIZE, device="cuda")
        for i in range(4):
            keep_busy(20)
            yield wrap(buffer.fill_(i))

    with torch.cuda.stream(torch.cuda.Stream()):
        for i, batch in zip(range(4), prefetch(source(), device), strict=True):
            x = batch.x if isinstance(batch, Movable) else batch["x"]
            assert x.device.type == device and x.unique().tolist() == [i]


def test_a_tensor_that_stays_on_the_host_is_named_once():
    class Forgetful(Movable):
        def to(self, device):
            self.x = self.x.to(device)

    def batch():
        part = Forgetful(torch.ones(1))
        part.extras = [torch.ones(1), torch.ones(1)]
        return {"part": part}

    with pytest.warns(UserWarning, match=r"left batch\['part'\]\.extras\[0\] on the host") as seen:
        assert all(x["part"].x.is_cuda for x in prefetch([batch(), batch()], "cuda"))
    assert len(seen) == 1


def test_uploads_do_not_ruin_a_graph_that_the_loop_captures():
    capturing, uploaded = threading.Event(), threading.Event()

    class Late(Movable):
        def to(self, device):
            assert capturing.wait(60)
            moved = super().to(device)
            uploaded.set()
            return moved

    one = torch.ones(1)
    batches = iter(prefetch([one, one, Late(torch.ones(SIZE))], "cuda"))
    x = sum(itertools.islice(batches, 2))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        capturing.set()
        assert uploaded.wait(60)
        y = x + 1
    graph.replay()
    assert y.item() == 3 and next(batches).x.sum().item() == SIZE


def test_another_gpu_than_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("one GPU")
    source = [(x, x[:2].cuda(0)) if i % 2 else (x, x[:2]) for i, x in enumerate(samples())]
    for i, batch in enumerate(prefetch(source, "cuda:1")):
        assert [(x.get_device(), x.unique().tolist()) for x in batch] == [(1, [i])] * 2
    assert torch.cuda.current_device() == 0
