"""Stager, under torch.distributed.checkpoint.async_save()."""

import copy
import multiprocessing
import pickle
import random
import threading
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import AsyncStager

import pinalloc
from helpers import DEVICES, keep_busy, same
from pinalloc.torch import Stager
from two_ranks_save import async_save, run_rank

MIB = 1 << 20
on_each_device = pytest.mark.parametrize("device", DEVICES)
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


@pytest.fixture(autouse=True)
def finished_writers(no_leaks):
    """PyTorch's thread finishes a save's future before it lets go of the staged tensors."""
    before = set(threading.enumerate())
    yield
    for thread in set(threading.enumerate()) - before:
        if not thread.daemon:
            thread.join(10)


def storage_of(tensor):
    return tensor.untyped_storage().data_ptr()


def test_it_is_an_async_stager_that_a_writer_may_take_to_another_process():
    stager = pickle.loads(pickle.dumps(Stager(pool=pinalloc.Pool())))
    assert isinstance(stager, AsyncStager) and not stager.should_synchronize_after_execute
    assert stager.stage({}) == {}


@dataclass
class Progress:
    steps: list
    loss: torch.Tensor


class Tagged(torch.Tensor):
    pass


@on_each_device
def test_the_copy_has_the_same_structure_and_no_later_change(device):
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4)).to(device)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(5, 3, device=device)).square().sum().backward()
    optimizer.step()
    tagged = torch.ones(2, device=device).as_subclass(Tagged)
    tagged.notes = {"scale": torch.ones(1, device=device)}
    state = {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "parameters": tuple(model.parameters()),
        "progress": Progress([1], torch.ones((), device=device)),
        "sampler": {"order": np.arange(4), "random": random.Random(1), "seen": {1}},
        "tagged": tagged,
    }
    wanted = copy.deepcopy({key: state[key] for key in ("model", "optimizer")})
    staged = Stager().stage(state)
    optimizer.step()
    state["optimizer"]["param_groups"][0]["params"].clear()
    state["progress"].steps.append(2), state["progress"].loss.zero_()
    state["sampler"]["order"].fill(0), state["sampler"]["random"].random()
    state["sampler"]["seen"].add(2), tagged.zero_(), tagged.notes["scale"].zero_()

    assert list(staged) == list(state) and type(staged["model"]) is OrderedDict
    assert staged["model"]._metadata == wanted["model"]._metadata
    assert staged["optimizer"]["param_groups"] == wanted["optimizer"]["param_groups"]
    parts = [(x["model"], x["optimizer"]["state"]) for x in (staged, wanted)]
    torch.testing.assert_close(*parts, rtol=0, atol=0, check_device=False)
    weight = staged["parameters"][0]
    assert type(weight) is torch.nn.Parameter and weight.requires_grad and weight.is_cpu
    assert storage_of(weight) == storage_of(staged["model"]["0.weight"])
    assert staged["progress"] == Progress([1], torch.ones(()))
    assert staged["sampler"]["order"].tolist() == [0, 1, 2, 3] and staged["sampler"]["seen"] == {1}
    assert staged["sampler"]["random"].random() == random.Random(1).random()
    assert type(staged["tagged"]) is Tagged and staged["tagged"].tolist() == [1, 1]
    assert same(staged["tagged"].notes["scale"], torch.ones(1))


@on_each_device
@pytest.mark.filterwarnings("ignore:.*quantize")
def test_every_kind_of_tensor_is_copied_to_the_host(device):
    numbers = torch.randn(3, 4, dtype=torch.complex128, device=device)
    dense = {
        "empty": torch.ones(0, 3, device=device),
        "float8": torch.randn(4, 5, device=device).to(torch.float8_e4m3fn)[:, ::2],
        "conjugated": numbers.conj(),
        "negated": numbers.conj().imag,
        "result": torch.ones(2, device=device, requires_grad=True) * 2,
    }
    others = {
        "sparse": torch.eye(3, device=device).to_sparse(),
        "quantized": torch.quantize_per_tensor(torch.ones(3), 0.5, 0, torch.qint8),
        "nested": torch.nested.nested_tensor([torch.ones(2), torch.ones(1)], layout=torch.jagged),
        "meta": torch.ones(3, device="meta"),
    }
    wanted = {name: x.detach().clone() for name, x in dense.items()}
    staged = Stager().stage(dense | others)
    numbers.zero_(), others["sparse"].values().zero_(), others["nested"].values().zero_()
    assert all(staged[name].is_cpu and same(staged[name].detach(), x) for name, x in wanted.items())
    assert staged["sparse"].is_sparse and torch.equal(staged["sparse"].to_dense(), torch.eye(3))
    assert staged["quantized"].dequantize().tolist() == [1, 1, 1] and staged["meta"].is_meta
    assert [item.tolist() for item in staged["nested"].unbind()] == [[1, 1], [1]]


class Total:
    def __init__(self, tensor):
        self.tensor = tensor

    def __setstate__(self, state):
        self.total = int(state["tensor"].sum())


@on_each_device
def test_an_object_may_read_its_tensors_as_it_is_rebuilt(device):
    total = Total(torch.ones(4 * MIB, dtype=torch.int32, device=device))
    assert Stager().stage({"total": total})["total"].total == 4 * MIB


def test_a_tensor_whose_storage_was_freed_is_named():
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"^state_dict\['model'\]\[1\] .*no storage"):
        Stager().stage({"model": [torch.ones(1), freed]})


def random_view(rng, base):
    dtype = rng.choice([torch.uint8, torch.int16, torch.int32, torch.int64])
    elements = base.view(dtype)
    shape = [rng.randint(1, 4) for _ in range(rng.randrange(4))]
    strides = [rng.choice([0, 1, 1, 2, 4, 9]) for _ in shape]
    return elements.as_strided(shape, strides, rng.randrange(len(elements) - 82))


@on_each_device
def test_views_keep_their_values_and_share_what_they_shared(device):
    rng, stager = random.Random(19), Stager()
    for _ in range(100):
        bases = [torch.tensor([*rng.randbytes(800)], dtype=torch.uint8).to(device) for _ in "abc"]
        views = [random_view(rng, rng.choice(bases)) for _ in range(rng.randint(1, 8))]
        views += [rng.choice(views).detach(), rng.choice(views)]
        staged = stager.stage({"views": views})["views"]
        for old, new in zip(views, staged, strict=True):
            shared = [storage_of(x) == storage_of(old) for x in views]
            assert [storage_of(x) == storage_of(new) for x in staged] == shared
            assert [x is new for x in staged] == [x is old for x in views]
        for _ in range(2):
            assert all(same(old, new) for old, new in zip(views, staged, strict=True))
            i = rng.choice([i for i, x in enumerate(views) if x.ndim == 0] or [None])
            if i is not None:
                views[i].fill_(77), staged[i].fill_(77)
        del staged, new


@on_each_device
def test_a_view_costs_its_own_bytes_in_memory_and_in_the_file(tmp_path, device):
    pool, table, flat = pinalloc.Pool(), *(torch.rand(MIB, device=device) for _ in range(2))
    state = {
        "column": table.view(1024, 1024)[:, 5],
        "head": flat[:100],
        "tail": flat[-100:],
        "channels_last": torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    }
    assert Stager(pool=pool).stage(state)["channels_last"].stride() == (60, 1, 15, 3)
    async_save(state, Stager(pool=pool), dcp.FileSystemWriter(tmp_path)).result()
    assert pool.stats()["peak_used_bytes"] < MIB
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 20_000
    loaded = {name: torch.zeros(x.shape) for name, x in state.items()}
    dcp.load(loaded, checkpoint_id=tmp_path)
    assert all(same(loaded[name], x) for name, x in state.items())


@on_each_device
def test_saves_in_turn_reuse_one_block(tmp_path, device):
    pool = pinalloc.Pool()
    stager, state = (
        Stager(pool=pool),
        {str(i): torch.ones(40_000, device=device) for i in range(60)},
    )
    for step in range(4):
        async_save(state, stager, dcp.FileSystemWriter(tmp_path / str(step))).result()
    size = sum(x.nbytes for x in state.values())
    assert size <= pool.stats()["peak_pinned_bytes"] <= size + 2 * MIB


class HeldWriter(dcp.FileSystemWriter):
    released = None

    def write_data(self, plan, planner):
        assert self.released.wait(60)
        return super().write_data(plan, planner)


@on_each_device
@pytest.mark.parametrize("limit", ["1GiB", "6MiB", "1MiB"])
def test_a_second_save_leaves_the_firsts_snapshot_alone_at_any_limit(tmp_path, device, limit):
    stager, weights = Stager(pool=pinalloc.Pool(limit=limit)), torch.ones(MIB, device=device)
    writer = HeldWriter(tmp_path / "1")
    writer.released = threading.Event()
    try:
        first = async_save({"weights": weights}, stager, writer)
        weights.fill_(2)
        async_save({"weights": weights}, stager, dcp.FileSystemWriter(tmp_path / "2")).result()
        stager.close()
    finally:
        writer.released.set()
    first.result()
    for step in (1, 2):
        dcp.load({"weights": weights}, checkpoint_id=tmp_path / str(step))
        assert bool((weights == step).all())


@on_each_device
def test_two_ranks_save_from_a_thread_and_a_process(tmp_path, device, monkeypatch):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    # A fork spares each rank seconds of imports, but PyTorch's writer uses CUDA wherever it is.
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "fork")
    ranks = [context.Process(target=run_rank, args=(tmp_path, device, rank)) for rank in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(300)
        rank.kill()
    assert [rank.exitcode for rank in ranks] == [0, 0]
    table = torch.arange(35.0).view(5, 7)
    for kind in ("thread", "process"):
        names = ["rows", "columns", "replicated", "sharded", "plain"]
        loaded = {name: torch.zeros(5, 7) for name in names}
        loaded |= {"one_row": torch.zeros(1, 7), "extra": {"step": None}}
        dcp.load(loaded, checkpoint_id=tmp_path / kind)
        assert all(torch.equal(loaded[name], table) for name in names)
        assert torch.equal(loaded["one_row"], table[:1]) and loaded["extra"] == {"step": [7]}


@pytest.mark.gpu
def test_the_copy_is_pinned_and_follows_the_current_stream():
    weights = torch.zeros(MIB, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        staged = Stager().stage({"weights": weights.add_(1)})["weights"]
        assert staged.is_pinned() and bool((staged == 1).all())
