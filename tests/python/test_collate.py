"""What collate() delivers under PyTorch's own loader."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence, pad_sequence
from torch.utils.data import DataLoader, default_collate

import pinalloc
from pinalloc.torch import collate
from trees import describe

LARGE = 1 << 15  # float32 elements of an array that gets a slot of its own
WORKERS = pytest.mark.parametrize("workers", [0, 1])


def delivered(make, workers=1):
    """The result of `make()`, as a loader gives it, and the figures of its delivery."""
    function = collate(lambda _: make())
    (batch,) = DataLoader([0], collate_fn=function, num_workers=workers)
    return batch, function.stats()


def samples(count):
    return [{"x": torch.full((LARGE,), float(i)), "y": i, "name": str(i)} for i in range(count)]


@pytest.mark.parametrize("method", [None, "fork", "spawn", "forkserver"])
def test_default_collation_stacks_in_place(method):
    dataset, function = samples(12), collate()
    workers = {"num_workers": 1, "multiprocessing_context": method} if method else {}
    loader = DataLoader(dataset, batch_size=3, collate_fn=function, **workers)
    for got, wanted in zip(loader, DataLoader(dataset, batch_size=3), strict=True):
        assert got["name"] == wanted["name"]
        assert torch.equal(got["x"], wanted["x"]) and torch.equal(got["y"], wanted["y"])
    stats = function.stats()
    assert (stats.batches, stats.bytes_in_place, stats.bytes_copied) == (4, 12 * LARGE * 4, 12 * 8)


def padded(seeds):
    rng, generator = random.Random(seeds[0]), torch.Generator().manual_seed(seeds[0])
    dtype = rng.choice([torch.bool, torch.int64, torch.bfloat16, torch.complex64])
    row = rng.choice([(), (3,), (2, 1)])
    lengths = rng.sample([LARGE, 0, 1, 77], 4)
    items = [torch.randint(9, (n, *row), generator=generator).to(dtype) for n in lengths]
    items[0] = items[0].repeat_interleave(2, 0)[::2]
    value, side = rng.choice([0.0, -100, 2.5, 2**53 + 1, True]), rng.choice(["left", "right"])
    return pad_sequence(items, rng.random() < 0.5, value, side)


def test_pad_sequence_pads_in_place():
    function = collate(padded)
    for seed, batch in enumerate(DataLoader(range(40), collate_fn=function, num_workers=1)):
        assert describe(batch) == describe(padded([seed])), f"seed {seed}"
    assert function.stats().bytes_copied == 0


def test_what_cannot_be_padded_in_place_gives_pytorch_s_result_or_error():
    large = torch.ones(LARGE, 2)
    calls = [
        ([large, torch.ones(3, 1)],),
        ([large, torch.ones(3, 2).int()],),
        ([large, torch.ones(3, 5)],),
        ([large, torch.ones(3, 2, requires_grad=True)],),
        ([large.byte(), large[:1].byte()], True, 300),
        ([large, large[:1]], True, 0, "middle"),
        ([large, None],),
        ([torch.tensor(1.0)],),
        ([],),
    ]

    def outcome(arguments):
        try:
            return describe(pad_sequence(*arguments))
        except (RuntimeError, TypeError, IndexError) as error:
            return repr(error)

    assert delivered(lambda: [*map(outcome, calls)])[0] == [*map(outcome, calls)]


@WORKERS
def test_strides_and_sharing_are_kept(workers):
    def make():
        base = torch.arange(24.0).view(4, 6)
        grey = torch.ones(2, 1, 4, 4).to(memory_format=torch.channels_last)
        return [base, base, base.t()[1:], base.view(torch.uint8)[1, 3:], base[0].expand(5, 6), grey]

    got, stats = delivered(make, workers)
    for ours, theirs in zip(got, make(), strict=True):
        assert torch.equal(ours, theirs) and ours.stride() == theirs.stride()
    assert got[0] is got[1] and stats.bytes_copied == (24 + 32) * 4
    got[0].zero_()
    assert not any(view.any() for view in got[2:5])


@WORKERS
def test_only_what_views_span_is_copied(workers):
    table = torch.arange(1 << 20).view(-1, 64)
    got, stats = delivered(lambda: [table[:2], table[-2:]], workers)
    assert torch.equal(got[0], table[:2]) and torch.equal(got[1], table[-2:])
    assert stats.bytes_copied == 4 * 64 * 8
    got, stats = delivered(lambda: table[:, 3], workers)
    assert torch.equal(got, table[:, 3]) and stats.bytes_copied == len(table) * 8


class Tagged(torch.Tensor):
    pass


@WORKERS
def test_types_flags_and_attributes_are_kept(workers):
    def make():
        plain, tagged = torch.arange(3), torch.arange(4).as_subclass(Tagged)
        plain.unit = tagged.unit = "m"
        plain.scale = torch.ones(1)
        lazy = torch.tensor([1 + 2j]).conj()
        empty = torch.ones(0, 3)
        empty.unit = "m"
        return plain, tagged, torch.nn.Parameter(torch.ones(2)), lazy, lazy.imag, empty

    got, _ = delivered(make, workers)
    for ours, theirs in zip(got, make(), strict=True):
        assert (type(ours), ours.requires_grad) == (type(theirs), theirs.requires_grad)
        assert torch.equal(ours, theirs)
    assert got[0].unit == got[1].unit == got[5].unit == "m" and got[0].scale.tolist() == [1]


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint64])
def test_a_subclass_does_not_bring_its_whole_storage(dtype):
    table = torch.arange(1 << 20).to(dtype).as_subclass(Tagged)
    got, stats = delivered(lambda: table[5:9])
    assert type(got) is Tagged and got.tolist() == [5, 6, 7, 8] and stats.bytes_copied == 32


@WORKERS
def test_objects_that_no_container_rule_covers(workers):
    def make():
        offsets = torch.tensor([0, 1, 3])
        return {
            "packed": pack_sequence([torch.ones(3), torch.zeros(2)]),
            "sparse": torch.eye(3).to_sparse(),
            "jagged": [
                torch.nested.nested_tensor_from_jagged(torch.ones(3), offsets) for _ in "ab"
            ],
            "holed": torch.nested.nested_tensor_from_jagged(
                torch.arange(3), offsets, torch.tensor([1, 1])
            ),
            "arrays": [np.arange(6).reshape(2, 3).T, np.arange(9.0)[::2], np.array(["text"])],
            "batches": pinalloc.pin_nested({"a": [[1], [2, 3]], "b": [[4.0, 5.0], []]}),
        }

    got, stats = delivered(make, workers)
    assert got["packed"].data.tolist() == [1, 0, 1, 0, 1]
    assert torch.equal(got["sparse"].to_dense(), torch.eye(3))
    assert (got["jagged"][0] + got["jagged"][1]).values().tolist() == [2, 2, 2]
    assert [item.tolist() for item in got["holed"].unbind()] == [[0], [1]]
    assert [a.tolist() for a in got["arrays"]] == [a.tolist() for a in make()["arrays"]]
    assert got["arrays"][0].flags.f_contiguous
    assert [item.tolist() for item in got["batches"]["b"]] == [[4, 5], []]
    assert stats.batches == 1 and stats.bytes_copied > 0


def test_without_workers_the_samples_are_not_changed():
    dataset = samples(2)
    addresses = [sample["x"].data_ptr() for sample in dataset]
    for batch in DataLoader(dataset, batch_size=None, collate_fn=collate(lambda sample: sample)):
        batch["x"].fill_(-1)
    assert [sample["x"].data_ptr() for sample in dataset] == addresses
    assert [sample["x"].max() for sample in dataset] == [0, 1]


class Mixer:
    """Keeps its last batch, as mixup does."""

    last = None

    def __call__(self, items):
        before, self.last = self.last, default_collate(items)
        return self.last, None if before is None else before.unique().tolist()


def test_what_a_worker_keeps_is_not_overwritten():
    dataset = [torch.full((LARGE,), float(i)) for i in range(40)]
    function = collate(Mixer())
    for i, (batch, before) in enumerate(DataLoader(dataset, collate_fn=function, num_workers=1)):
        assert batch.unique().tolist() == [i] and before == ([i - 1] if i else None)
    assert function.stats().bytes_copied == 0


@pytest.mark.parametrize(
    "use",
    [lambda x: x["x"], lambda x: x.to("cpu"), torch.sin, len, copy.deepcopy, lambda x: x * 2],
    ids=["item", "method", "function", "len", "copy", "arithmetic"],
)
def test_a_stand_in_that_is_used_in_the_worker_says_so(use):
    inner = collate()
    loader = DataLoader(samples(1), collate_fn=lambda items: use(inner(items)), num_workers=1)
    with pytest.raises((TypeError, AttributeError), match="outermost step"):
        list(loader)


def test_the_outermost_of_two_delivers():
    inner = collate()
    outer = collate(lambda items: inner(items)["x"] + 1)
    (batch,) = DataLoader(samples(1), collate_fn=outer, num_workers=1)
    assert batch.unique().tolist() == [1]
    assert (inner.stats().batches, outer.stats().batches) == (0, 1)
    assert collate(outer) is outer


def test_an_unpicklable_result_is_an_error_and_not_a_hang():
    with pytest.raises(Exception, match="pickle"):
        delivered(lambda: lambda: None)


def test_it_can_be_copied_and_looked_into():
    pool = pinalloc.Pool()
    function = collate(Mixer(), pool=pool)
    assert function.last is None and not hasattr(function, "tokenizer")
    assert copy.copy(function).pool is copy.deepcopy(function).pool is pool
    assert type(pickle.loads(pickle.dumps(function)).collate_fn) is Mixer


def test_bad_arguments():
    with pytest.raises(TypeError, match="must be callable, not 3"):
        collate(3)
    with pytest.raises(TypeError, match="pool must be"):
        collate(pool="default")


class Scaler:
    factor = 2

    def __call__(self, items):
        return default_collate(items) * self.factor


@WORKERS
def test_a_setting_reaches_the_function(workers):
    loader = DataLoader([1], collate_fn=collate(Scaler()), num_workers=workers)
    loader.collate_fn.factor = 5
    assert next(iter(loader)).tolist() == [5]


def test_numpy_views_arrive_apart_as_from_pytorch():
    def shifted(items):
        tokens = default_collate(items).numpy()[0]
        return tokens[:-1], tokens[1:]

    loader = DataLoader([torch.zeros(LARGE)], collate_fn=collate(shifted), num_workers=1)
    ((inputs, targets),) = loader
    inputs += 1
    assert not targets.any()


def test_a_sample_s_dataset_is_not_copied():
    source = torch.utils.data.TensorDataset(torch.zeros(LARGE))
    got, stats = delivered(lambda: {"source": source}, workers=0)
    assert got["source"] is source and stats.bytes_copied == 0
