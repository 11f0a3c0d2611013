"""prefetch() around PyTorch's DataLoader and its subclasses."""

import copy
import gc
import itertools
import multiprocessing
import pickle
import weakref

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, default_collate

import pinalloc
from helpers import DEVICES, all_same
from pinalloc.torch import _upload, collate, prefetch
from pinalloc.torch._stand_in import Received
from trees import describe


class Noisy(Dataset):
    def __init__(self, count=12, bad=None):
        self.count, self.bad = count, bad

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index == self.bad:
            raise KeyError(f"no sample {index}")
        return index, torch.rand(2048)


def indices(batches):
    return [index for batch in batches for index in batch[0].tolist()]


@pytest.fixture
def new_workers():
    """Gives the workers started since the test began. The cycle collector must not end them."""
    before = set(multiprocessing.active_children())
    gc.disable()
    yield lambda: set(multiprocessing.active_children()) - before
    gc.enable()


@pytest.mark.parametrize("device", [None, *DEVICES])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_epochs_are_those_of_the_loader(device, options):
    def two_epochs(wrap):
        torch.manual_seed(5)
        loader = wrap(DataLoader(Noisy(), 3, shuffle=True, **options))
        return loader, [part for _ in range(2) for batch in loader for part in batch]

    wrapper, got = two_epochs(lambda loader: prefetch(loader, device))
    assert all_same(got, two_epochs(lambda loader: loader)[1])
    assert {part.device.type for part in got} == {device or "cpu"}
    assert wrapper.collate_fn.stats().batches == wrapper.report().batches == 8


def test_the_callers_loader_is_unchanged():
    loader = DataLoader(Noisy(), 3, num_workers=1, persistent_workers=True, pin_memory=True)
    before = dict(vars(loader))
    wrapper = prefetch(loader, "cpu")
    assert indices(wrapper) == list(range(12)) and not wrapper.pin_memory
    assert vars(loader) == before and loader.collate_fn is default_collate


def test_it_stands_in_for_the_loader():
    dataset = Noisy()
    loader = DataLoader(dataset, 5, sampler=DistributedSampler(dataset, 2, 0))
    wrapper = prefetch(loader, "cpu")
    assert isinstance(wrapper, DataLoader) and not hasattr(wrapper, "state_dict")
    assert (len(wrapper), len(iter(wrapper)), wrapper.batch_size) == (2, 2, 5)
    assert wrapper.dataset is dataset
    first = indices(wrapper)
    wrapper.sampler.set_epoch(1)
    assert first != indices(wrapper) == indices(loader)
    with pytest.raises(ValueError, match="batch_size attribute should not be set"):
        wrapper.batch_size = 1
    wrapper.collate_fn = len
    assert list(wrapper) == [5, 1] and wrapper.collate_fn.stats().batches == 2


class Shifted(DataLoader):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return (batch + self.epoch for batch in super().__iter__())

    def __del__(self):
        self.dataset.clear()


def test_a_subclass_shares_its_state_with_the_wrapper_and_outlives_it():
    loader = Shifted([0, 10], 2)
    wrapper = prefetch(loader, "cpu")
    wrapper.set_epoch(1)
    assert [x.tolist() for x in wrapper] == [[1, 11]]
    loader.set_epoch(2)
    assert [x.tolist() for x in wrapper] == [[2, 12]]
    del wrapper
    assert [x.tolist() for x in loader] == [[2, 12]]


def test_a_subclass_may_yield_one_buffer_again_and_again():
    class Reusing(DataLoader):
        def __iter__(self):
            buffer = torch.empty(1 << 16)
            return (buffer.copy_(batch) for batch in super().__iter__())

    batches = prefetch(Reusing(range(8), num_workers=1), "cpu")
    assert [x.unique().tolist() for x in batches] == [[i] for i in range(8)]


@pytest.mark.parametrize(
    "again",
    [
        copy.copy,
        copy.deepcopy,
        lambda wrapper: pickle.loads(pickle.dumps(wrapper)),
        lambda wrapper: type(wrapper)(wrapper.dataset, batch_size=wrapper.batch_size),
        lambda wrapper: prefetch(wrapper, "cpu"),
    ],
    ids=["copy", "deepcopy", "pickle", "its class", "prefetch"],
)
def test_a_wrapper_that_is_made_again_prefetches(again):
    wrapper = again(prefetch(DataLoader(Noisy(), 4), "cpu"))
    assert indices(wrapper) == list(range(12))
    assert wrapper.report().uploaded_bytes == 12 * (8 + 4 * 2048)


def test_a_workers_error_comes_in_its_place():
    batches = iter(prefetch(DataLoader(Noisy(8, bad=4), num_workers=2), "cpu"))
    assert indices(itertools.islice(batches, 4)) == [0, 1, 2, 3]
    with pytest.raises(KeyError, match="no sample 4"):
        next(batches)
    assert indices(batches) == [5, 6, 7]


@pytest.mark.parametrize("steps", [1, 3, 11, 12])
def test_workers_end_at_a_break(new_workers, steps):
    wrapper = prefetch(DataLoader(Noisy(), num_workers=2), "cpu")
    assert indices(itertools.islice(wrapper, steps)) == list(range(steps))
    assert not new_workers()


def test_persistent_workers_and_their_memory_end_with_the_wrapper(new_workers):
    wrapper = prefetch(DataLoader(Noisy(), num_workers=2, persistent_workers=True), "cpu")
    assert indices(itertools.islice(wrapper, 3)) == [0, 1, 2]
    workers, collate = new_workers(), weakref.ref(wrapper.collate_fn)
    assert indices(wrapper) == list(range(12)) and new_workers() == workers != set()
    del wrapper
    assert not new_workers() and collate() is None


@pytest.mark.parametrize("device", DEVICES)
def test_kept_batches_hold_no_pinned_memory(device):
    size = 4 << 20
    dataset = [torch.full((size,), i, dtype=torch.uint8) for i in range(4)] * 6
    wrapper = prefetch(DataLoader(dataset, num_workers=2), device)
    assert [int(batch[0, -1]) for batch in list(wrapper)] == [0, 1, 2, 3] * 6
    assert wrapper.collate_fn.stats().peak_pinned_bytes <= 1.1 * (2 * 2 + 2 + 2) * size


@pytest.mark.filterwarnings("ignore:pinalloc's loader")
@pytest.mark.parametrize("device", [None, *DEVICES])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_limit_below_one_batch_fails_nothing(device, workers):
    dataset = [torch.full((2 << 20,), float(i)) for i in range(4)]
    pinalloc.default_pool.trim()
    with pinalloc.limit("4MiB"):
        batches = prefetch(DataLoader(dataset, num_workers=workers), device)
        assert all_same((batch[0] for batch in batches), dataset)


def bare_tensors(indices):
    first = indices[0]
    large = torch.arange(first, first + 60_000).view(200, 300)
    stacked = default_collate([large.float(), large.float() / 2])
    small = [torch.tensor(first), torch.full((2, 3), first).bfloat16().t()]
    return {"copied": large.t(), "stacked": stacked, "small": (small, small[0]), "name": str(first)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_pool_full", [False, True])
def test_bare_tensors_go_straight_from_their_slots(device, is_pool_full, monkeypatch):
    on_host, run, made_on_host = Received.on_host, _upload.Copies.run, []

    def refuse(copies):
        raise MemoryError("the limit is reached")

    def noted(received, is_uploaded):
        made_on_host.append(is_uploaded)
        monkeypatch.setattr(_upload.Copies, "run", run)
        return on_host(received, is_uploaded)

    monkeypatch.setattr(Received, "on_host", noted)
    if is_pool_full:
        monkeypatch.setattr(_upload.Copies, "run", refuse)
        monkeypatch.setattr(_upload, "MAX_INLINE_BYTES", 0)
    wrapper = prefetch(DataLoader(range(12), collate_fn=bare_tensors, num_workers=2), device)
    for index, batch in enumerate(list(wrapper)):
        assert describe(batch) == describe(bare_tensors([index]))
        assert batch["copied"].device.type == batch["small"][1].device.type == device
    assert made_on_host == [True] * is_pool_full
    assert wrapper.report().uploaded_bytes == 12 * (2 * 480_000 + 8 + 12)


@pytest.mark.parametrize("device", DEVICES)
def test_a_loader_within_the_dataset_gets_its_batches_on_the_host(device):
    class Summed(Dataset):
        def __len__(self):
            return 1

        def __getitem__(self, index):
            (batch,) = DataLoader(range(4), 4, collate_fn=collate(), num_workers=1)
            return batch.sum()

    assert [batch.tolist() for batch in prefetch(DataLoader(Summed()), device)] == [[6]]


@pytest.mark.parametrize("device", [None, *DEVICES])
@pytest.mark.parametrize("workers", [0, 1])
def test_our_own_loader_still_packs(device, workers):
    dataset = [torch.arange(i + 1.0) for i in range(6)]
    batches = list(prefetch(pinalloc.torch.DataLoader(dataset, 2, num_workers=workers), device))
    assert all(batch.device.startswith(device or "cpu") for batch in batches)
    assert all_same((item for batch in batches for item in batch), dataset)


def test_persistent_workers_outlast_a_wrapper_that_is_made_in_every_epoch():
    def draws(wrap):
        torch.manual_seed(0)
        loader = DataLoader(
            range(2), collate_fn=lambda _: torch.rand(1), num_workers=1, persistent_workers=True
        )
        return [float(batch) for _ in range(3) for batch in wrap(loader)]

    assert draws(lambda loader: prefetch(loader, "cpu")) == draws(iter)


def test_the_wrapper_follows_the_loader_s_collate_fn():
    loader = DataLoader(range(3), 2)
    wrapper = prefetch(loader, "cpu")
    loader.collate_fn = len
    assert list(wrapper) == [2, 1]


def test_a_dataset_may_have_a_wrapped_loader_of_its_own():
    inner = prefetch(DataLoader(range(4), 2))

    class Sums(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (int(batch.sum()) for batch in inner)

    assert list(DataLoader(Sums(), batch_size=None, num_workers=1)) == [1, 5]
