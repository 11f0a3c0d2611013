"""Views of an uploaded batch, with ordinary memory and the host backend standing in for a GPU."""

from contextlib import nullcontext

import pytest
import torch

import pinalloc
from helpers import all_same
from pinalloc import _gpus

ITEMS = [torch.arange(n * 3.0).view(n, 3) + n for n in (2, 0, 5)]


class StandIn(_gpus.TorchGpu):
    def allocate(self, size):
        buffer = torch.full((size,), 0xEE, dtype=torch.uint8)
        return buffer, buffer.data_ptr()

    def stream(self):
        return 0


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(
        _gpus, "find_gpu", lambda device, prefer_torch: device and StandIn(0, False)
    )
    monkeypatch.setattr(_gpus, "ready", lambda gpu, pool: nullcontext())
    return pinalloc.Pool(backend="host")


@pytest.mark.parametrize("layout", ["jagged", "strided", "padded"])
def test_views_of_an_upload_hold_the_items(pool, layout):
    fields = {"label": [7, 8, 9], "x": ITEMS}
    on_host = pinalloc.pin_nested(fields, layout=layout, pool=pool)
    moved = {key: batch.to("cuda") for key, batch in on_host.items()}
    for uploaded in (moved, pinalloc.pin_nested(fields, layout=layout, pool=pool, device="cuda")):
        assert uploaded["x"].device == "cuda:0" and all_same(uploaded["x"], ITEMS)
        assert all_same(uploaded["x"].to_torch().unbind(), on_host["x"].to_torch().unbind())
        assert uploaded["label"].to_torch().tolist() == [7, 8, 9]


def test_changing_one_field_does_not_upset_autograd_about_another(pool):
    batch = pinalloc.pin_nested({"x": ITEMS, "y": [0, 1, 2]}, pool=pool, device="cuda")
    weight = torch.ones(3, requires_grad=True)
    loss = (weight * batch["x"].values).sum()
    batch["y"].values[0] = -100
    loss.backward()
    assert torch.equal(weight.grad, torch.cat(ITEMS).sum(0))


def test_the_loader_uploads_from_its_ring(pool, spills):
    loader = pinalloc.torch.DataLoader(ITEMS * 20, 3, num_workers=1, device="cuda", pool=pool)
    batches = list(loader)
    assert len(batches) == 20 and all(all_same(batch, ITEMS) for batch in batches)
    assert len(spills) <= 4 and pool.stats()["adopted_bytes"] == 0
