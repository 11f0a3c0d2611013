import gc
import os
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import pinalloc
from helpers import DEVICES, all_same, keep_busy, same
from pinalloc.torch import DataLoader
from samples import Pair, Ragged, Record, Stream, as_list, awkward, pad


def check_batch(got, samples, device="cpu"):
    assert all_same(got["audio"], [sample["audio"] for sample in samples])
    assert isinstance(got["pair"], Pair) and got["audio"].values.device.type == device
    assert [tokens.tolist() for tokens in got["pair"].tokens] == [s["pair"].tokens for s in samples]
    assert same(got["pair"].label, torch.tensor([sample["pair"].label for sample in samples]))
    dense = torch.utils.data.default_collate([sample["extra"] for sample in samples])
    assert all_same(got["extra"], dense) and got["extra"][0].device.type == device
    assert got["name"] == [sample["name"] for sample in samples]
    assert got["words"] == [sample["words"] for sample in samples]


def seeded(kind, dataset, **options):
    return kind(dataset, generator=torch.Generator().manual_seed(5), **options)


def ours(dataset, **options):
    return seeded(DataLoader, dataset, layout={"extra": "stacked", "words": "list"}, **options)


def stock(dataset, collate_fn=as_list, **options):
    return seeded(torch.utils.data.DataLoader, dataset, collate_fn=collate_fn, **options)


def held(pool):
    stats = pool.stats()
    return stats["pinned_bytes"] - stats["cached_bytes"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("start", ["fork", "spawn", "forkserver"])
def test_same_order_and_values_as_the_stock_loader(start, device, spills):
    options = {"batch_size": 3, "shuffle": True, "num_workers": 2}
    pool = pinalloc.Pool()
    loader = ours(
        Ragged(100, growth=0), multiprocessing_context=start, pool=pool, device=device, **options
    )
    for got, samples in zip(loader, list(stock(Ragged(100, growth=0), **options)), strict=True):
        check_batch(got, samples, device)
        assert pool.stats()["adopted_bytes"] > 0
    # Only the first few came before there was a ring.
    assert len(spills) <= 8
    del got
    if device == "cuda":
        torch.cuda.synchronize()
    assert held(pool) == 0


@pytest.mark.parametrize("device", DEVICES)
def test_without_workers(device):
    results = []
    for loader in (
        ours(Ragged(), batch_size=4, device=device, pin_memory=True),
        stock(Ragged(), batch_size=4),
    ):
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(0)
        results.append(list(loader))
    for got, samples in zip(*results, strict=True):
        check_batch(got, samples, device)


def test_batches_that_keep_growing_get_larger_rings(spills):
    options = {"batch_size": 2, "num_workers": 2}
    pool = pinalloc.Pool()
    dataset = Ragged(160, growth=300)
    for got, samples in zip(
        ours(dataset, pool=pool, **options), stock(dataset, **options), strict=True
    ):
        check_batch(got, samples)
    largest = got["audio"].values.nbytes
    assert len(spills) < 40 and pool.stats()["adopted_bytes"] < 30 * largest


def test_keeping_every_batch_does_not_deadlock():
    options = {"batch_size": 1, "num_workers": 2}
    for got, samples in zip(
        list(ours(Ragged(), **options)), stock(Ragged(), **options), strict=True
    ):
        check_batch(got, samples)


@pytest.mark.parametrize("persistent", [False, True])
def test_leaving_an_epoch_early_leaks_nothing(persistent, spills):
    def descriptors():
        return [os.readlink(fd) for fd in Path("/proc/self/fd").iterdir() if fd.is_symlink()]  # noqa: PTH115

    pool = pinalloc.Pool()
    options = {"batch_size": 2, "num_workers": 2, "shuffle": True, "persistent_workers": persistent}
    loader = ours(Ragged(growth=0), pool=pool, **options)
    gc.disable()
    try:
        for _ in range(12):
            for step, _ in enumerate(loader):
                if step == 2:
                    break
        assert len(spills) <= 8
        assert sorted(name for batch in loader for name in batch["name"]) == sorted(
            f"sample {i}" for i in range(40)
        )
        del _
        assert persistent or held(pool) == 0
        del loader
        assert held(pool) == 0 and not [name for name in descriptors() if "pinalloc" in name]
    finally:
        gc.enable()


def test_a_worker_s_exception_surfaces_and_the_epoch_goes_on():
    batches = iter(ours(Ragged(6, failing=2), batch_size=2, num_workers=2))
    assert len(batches) == 3 and next(batches)["name"] == ["sample 0", "sample 1"]
    with pytest.raises(KeyError, match="no sample 2"):
        next(batches)
    assert [batch["name"] for batch in batches] == [["sample 4", "sample 5"]]


def test_a_worker_s_death_surfaces():
    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        for _ in ours(Ragged(dying=30), batch_size=2, num_workers=1):
            pass


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("samples", "options", "error", "text"),
    [
        (
            [{"x": torch.ones(2, 3)}, {"x": torch.ones(2, 4)}],
            {},
            ValueError,
            r"sample\['x'\]: item 1: shape",
        ),
        (
            [(torch.ones(2), 0), (torch.ones(2).int(), 0)],
            {},
            TypeError,
            r"sample\[0\]: item 1 has dtype",
        ),
        ([{"x": 1}, {"y": 1}], {}, ValueError, "item 1 has the parts"),
        ([[1, 2], [1]], {"layout": "stacked"}, ValueError, "item 1 has the shape"),
        ([{"x": [1]}] * 2, {"layout": {"y": "padded"}}, ValueError, "layout names 'y'"),
    ],
)
def test_bad_samples_are_named(workers, samples, options, error, text):
    batches = iter(DataLoader(samples, batch_size=2, num_workers=workers, **options))
    with pytest.raises(error, match=text):
        next(batches)
    assert list(batches) == []


def test_options_mirror_a_sample():
    samples = [([1, 2], [3], 0.5, "a"), ([4], [], 1.5, "b")]
    loader = DataLoader(
        samples,
        2,
        layout=("padded",),
        pad_value=-1,
        dtype=(None, "int32", "float32"),
        offsets_dtype="int32",
    )
    padded, jagged, scores, names = next(iter(loader))
    assert padded.values.tolist() == [[1, 2], [4, -1]] and names == ["a", "b"]
    assert same(jagged.offsets, torch.tensor([0, 1, 1]).int()) and jagged.dtype == "int32"
    assert same(scores, torch.tensor([0.5, 1.5]))
    assert list(DataLoader([[], ["a", "b"]], 2, num_workers=1)) == [[[], ["a", "b"]]]
    with pytest.raises(ValueError, match="layout has no effect with a collate_fn"):
        DataLoader(samples, collate_fn=pad, layout="padded")


@pytest.mark.parametrize("device", DEVICES)
def test_a_collate_fn_s_result_arrives_as_it_was(device):
    options = {"batch_size": 3, "num_workers": 2, "collate_fn": pad}
    loader = seeded(DataLoader, Ragged(), device=device, **options)
    for got, wanted in zip(loader, stock(Ragged(), **options), strict=True):
        assert same(got["padded"], wanted["padded"]) and got["padded"].device.type == device
        assert all_same(got["jagged"].unbind(), wanted["jagged"].unbind())
        assert same(got["more"][0], wanted["more"][0]) and got["more"][1] == wanted["more"][1]
        assert same(got["more"][2], wanted["more"][2]) and got["more"][2].device.type == device
    assert loader.collate_fn is pad


@pytest.mark.parametrize("device", DEVICES)
def test_a_collate_fn_s_awkward_results(device):
    samples = [torch.ones(n, 2) for n in (1, 3)]
    (got,) = DataLoader(samples, 2, collate_fn=awkward, num_workers=1, device=device)
    wanted = awkward(samples)
    assert all_same(got["packed"], wanted["packed"]) and got["packed"].data.device.type == device
    assert (got["twins"].audio + got["twins"].label).values().sum() == 24
    assert same(got["image"], wanted["image"]) and got["image"].stride() == wanted["image"].stride()
    (stacked,) = DataLoader([torch.ones(3)] * 2, 2, collate_fn=torch.utils.data.default_collate)
    assert same(stacked, torch.ones(2, 3))


def test_a_part_keeps_its_kind_from_batch_to_batch():
    full = {"words": ["a"], "boxes": [[0.5, 1]], "spans": [(0, 1)], "chat": [{"n": 1}]}
    day = {"day": np.datetime64("2024-01-01"), "maybe": 1}
    samples = [full | day, dict.fromkeys(full, []) | day | {"maybe": None}]  # noqa: RUF024
    first, second = DataLoader(samples)
    assert first["spans"].values.tolist() == [[0, 1]] and first["chat"] == [[{"n": 1}]]
    assert first["day"] == [day["day"]] and second["maybe"] == [None]
    assert second["words"] == second["chat"] == [[]]
    assert same(second["boxes"].values, torch.empty(0, 2, dtype=torch.float64))
    (record,) = DataLoader([Record(torch.ones(n), n) for n in (1, 2)], 2, num_workers=1)
    assert record.audio.lengths.tolist() == record.label.tolist() == [1, 2]


@pytest.mark.parametrize("device", DEVICES)
def test_kept_labels_do_not_keep_their_batches(device):
    pool = pinalloc.Pool()
    loader = DataLoader([(torch.ones(1 << 18), i) for i in range(8)], 2, pool=pool, device=device)
    labels = [label for _, label in loader]
    assert torch.cat(labels).tolist() == list(range(8)) and held(pool) < 1 << 16
    assert labels[0].untyped_storage().nbytes() == 16


def test_one_outlier_does_not_grow_the_ring():
    pool = pinalloc.Pool()
    for _ in DataLoader(
        [torch.ones(1 << (20 if i == 9 else 10)) for i in range(20)], num_workers=1, pool=pool
    ):
        assert pool.stats()["adopted_bytes"] < 1 << 20


def test_forked_workers_read_pinned_batches_and_can_pack_their_own():
    items = [torch.arange(n + 1.0) for n in range(12)]
    cached = [
        batch.values
        for batch in DataLoader(
            pinalloc.pin_nested(items), num_workers=1, multiprocessing_context="fork"
        )
    ]
    again = torch.utils.data.DataLoader(
        cached, 12, num_workers=1, collate_fn=pinalloc.pin_nested, multiprocessing_context="fork"
    )
    assert all_same(next(iter(again)), items)


def test_iterable_datasets_and_no_batching():
    options = {"batch_size": 2, "num_workers": 2}
    for (values, steps), samples in zip(
        DataLoader(Stream(), **options), stock(Stream(), **options), strict=True
    ):
        assert all_same(values, [s[0] for s in samples]) and steps.tolist() == [
            s[1] for s in samples
        ]
    unordered = DataLoader(Stream(), batch_size=None, num_workers=2, in_order=False)
    assert sorted(len(values) for values, _ in unordered) == sorted([*range(5), *range(25)])


def test_a_pool_too_small_for_a_ring_still_delivers():
    dataset = [torch.full((200_000,), float(i)) for i in range(8)]
    loader = DataLoader(dataset, num_workers=1, pool=pinalloc.Pool(limit="6MiB"))
    with pytest.warns(UserWarning, match="copying batches twice"):
        assert [int(batch.values[-1]) for batch in loader] == list(range(8))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_slow_gpu_gets_the_right_bytes(device):
    dataset = [torch.full((100_000,), float(i)) for i in range(60)]
    sent = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in DataLoader(dataset, num_workers=2, device=device):
            keep_busy(5)
            sent.append(batch.values.cuda(non_blocking=True))
        assert all_same(sent, dataset)
