"""Every layout agrees with PyTorch's own, on seeded random items."""

import random

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import pinalloc
from helpers import DEVICES, all_same, same

DTYPES = [
    torch.bool,
    torch.int8,
    torch.uint8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
    torch.complex64,
    torch.complex128,
]


def random_item(rng, shape, dtype):
    """Contiguous, transposed, sliced or broadcast."""

    def values(extents):
        return torch.randint(
            0, 100, extents, generator=torch.Generator().manual_seed(rng.getrandbits(32))
        ).to(dtype)

    kind = rng.randrange(4)
    if kind == 0:
        return values(shape)
    if kind == 1:
        return values(shape[::-1]).permute(*reversed(range(len(shape))))
    if kind == 2:
        return values([2 * extent + 1 for extent in shape])[(slice(1, None, 2),) * len(shape)]
    return values([1, *shape[1:]]).expand(shape)


def cases(ragged_everywhere, least=0):
    for seed in range(48):
        rng = random.Random(seed)
        rest = [rng.randint(1, 4) for _ in range(rng.randrange(4))]
        shapes = [
            [rng.randint(least, 9), *(rng.randint(1, 4) if ragged_everywhere else e for e in rest)]
            for _ in range(rng.randint(1, 12))
        ]
        yield [random_item(rng, shape, DTYPES[seed % len(DTYPES)]) for shape in shapes]


@pytest.mark.parametrize("device", DEVICES)
def test_jagged_equals_torch_nested(device):
    for items in cases(ragged_everywhere=False):
        batch = pinalloc.pin_nested(items, device=device)
        wanted = torch.nested.nested_tensor(items, layout=torch.jagged)
        got = batch.to_torch()
        assert got.layout == torch.jagged and got.device.type == device
        assert same(got.values(), wanted.values()) and same(got.offsets(), wanted.offsets())
        assert same(batch.values, wanted.values()) and same(batch.offsets, wanted.offsets())
        assert same(batch.cu_seqlens, wanted.offsets().int())
        assert batch.lengths.tolist() == [len(item) for item in items]
        assert batch.max_length == max(map(len, items)) and batch.sizes is None
        assert all_same(batch, items) and all_same(got.unbind(), items)


@pytest.mark.parametrize("device", DEVICES)
def test_strided_equals_torch_nested(device):
    for items in cases(ragged_everywhere=True):
        batch = pinalloc.pin_nested(items, layout="strided", device=device, offsets_dtype="int32")
        assert all_same(batch.to_torch().unbind(), torch.nested.nested_tensor(items).unbind())
        assert batch.sizes.tolist() == [list(item.shape) for item in items]
        assert all_same(batch, items)


@pytest.mark.parametrize("device", DEVICES)
def test_padded_equals_pad_sequence(device):
    for items in cases(ragged_everywhere=False):
        batch = pinalloc.pin_nested(items, layout="padded", pad_value=1, device=device)
        assert same(batch.to_torch(), pad_sequence(items, batch_first=True, padding_value=1))
        assert all_same(batch, items) and batch.offsets is None


def test_padding_in_every_dimension_equals_to_padded_tensor():
    for items in cases(ragged_everywhere=True, least=1):
        wanted = torch.nested.nested_tensor(items).to_padded_tensor(1)
        assert same(pinalloc.pin_nested(items, layout="padded", pad_value=1).values, wanted)


@pytest.mark.parametrize(
    "name", ["float8_e4m3fn", "float8_e5m2", "uint16", "uint32", "uint64", "bfloat16"]
)
def test_rarer_types(name):
    dtype = getattr(torch, name)
    items = [torch.arange(n).to(dtype) for n in (3, 1)]
    batch = pinalloc.pin_nested(items, layout="padded", pad_value=7)
    assert batch.dtype == name
    assert same(batch.values, torch.tensor([[0, 1, 2], [0, 7, 7]]).to(dtype))
    assert same(torch.from_dlpack(batch), batch.values)
    assert same(pinalloc.pin_nested([[0, 1, 2], [0]], dtype=dtype)[0], items[0])


def test_lazy_conjugates_and_negations_are_resolved():
    plain = torch.tensor([1 + 2j, 3 - 4j])
    assert pinalloc.pin_nested([plain, plain.conj()]).values.tolist() == [
        1 + 2j,
        3 - 4j,
        1 - 2j,
        3 + 4j,
    ]
    assert pinalloc.pin_nested([plain.imag, plain.conj().imag]).values.tolist() == [2, -4, -2, 4]


def test_a_tensor_that_requires_grad_gives_its_values():
    batch = pinalloc.pin_nested(
        [torch.ones(2, requires_grad=True), torch.nn.Parameter(torch.ones(1))]
    )
    assert batch.values.tolist() == [1, 1, 1] and not batch.values.requires_grad


def test_an_existing_nested_tensor_keeps_its_layout_and_offsets():
    values = torch.arange(20.0).view(10, 2)
    offsets = torch.tensor([0, 4, 4, 10], dtype=torch.int32)
    batch = pinalloc.pin_nested(torch.nested.nested_tensor_from_jagged(values, offsets))
    assert same(batch.values, values) and same(batch.offsets, offsets)

    with_holes = torch.nested.nested_tensor_from_jagged(
        values, offsets, torch.tensor([1, 0, 2]).int()
    )
    assert all_same(pinalloc.pin_nested(with_holes), [values[:1], values[:0], values[4:6]])
    transposed = torch.nested.nested_tensor_from_jagged(values, offsets.long()).transpose(1, 2)
    assert all_same(pinalloc.pin_nested(transposed), transposed.unbind())

    strided = torch.nested.nested_tensor([values, values[:3, :1]])
    assert pinalloc.pin_nested(strided).layout == "strided"
    assert all_same(pinalloc.pin_nested(strided).to_torch().unbind(), strided.unbind())

    past_the_end = torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 4, 11]))
    with pytest.raises(ValueError, match="item 1 has 7 rows from row 4"):
        pinalloc.pin_nested(past_the_end)
