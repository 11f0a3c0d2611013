"""Columns, dense tables, `indices` and `convert`."""

import pickle
from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest
import torch

import pinalloc
from helpers import DEVICES, all_same, same
from pinalloc import Column, pin_nested

LAYOUTS = ["jagged", "strided", "padded"]
VALUES = np.arange(60, dtype=np.int32).reshape(10, 2, 3)
OFFSETS = np.array([1, 3, 3, 4, 9])
ITEMS = [VALUES[start:end] for start, end in pairwise(OFFSETS)]
PICKS = [3, 0, 1, 3]


def check_equal(got, wanted):
    assert (got.layout, got.dtype, type(got.values)) == (
        wanted.layout,
        wanted.dtype,
        type(wanted.values),
    )
    assert same(got.values, wanted.values) and got.lengths.tolist() == wanted.lengths.tolist()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("wrap", [np.asarray, np.asfortranarray, torch.from_numpy])
def test_a_column_packs_as_its_slices(wrap, layout, device):
    column, items = Column(wrap(VALUES), wrap(OFFSETS)), [wrap(item) for item in ITEMS]
    options = {"layout": layout, "device": device, "pad_value": -1}
    assert len(column) == 4
    check_equal(pin_nested(column, **options), pin_nested(items, **options))
    check_equal(
        pin_nested(column, PICKS, **options), pin_nested([items[i] for i in PICKS], **options)
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "table",
    [
        VALUES,
        VALUES[::-1, :, ::2],
        VALUES[:, 0, 0],
        np.broadcast_to(VALUES[0], (5, 2, 3)),
        torch.ones(4, 3).cumsum(0).bfloat16(),
        torch.nn.Parameter(torch.eye(4)),
        torch.eye(4)._neg_view(),
        np.ones([4] + [1] * 8),
        np.ma.array(VALUES),
    ],
)
def test_a_table_packs_as_its_rows(table, layout):
    check_equal(pin_nested(table, layout=layout), pin_nested(list(table), layout=layout))
    wanted = pin_nested([table[i] for i in PICKS], layout=layout)
    check_equal(pin_nested(table, PICKS, layout=layout), wanted)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("picks", [[], [3], PICKS])
def test_a_table_s_spare_slots_are_empty(picks, layout, device):
    options = {"layout": layout, "device": device, "batch_size": 6, "offsets_dtype": "int32"}
    batch = pin_nested(VALUES, picks, **options)
    assert batch.lengths.tolist() == [2] * len(picks) + [0] * (6 - len(picks))
    assert all_same(list(batch)[: len(picks)], VALUES[picks])
    stored = pickle.loads(pickle.dumps(batch))  # which reads every entry of its tables
    for name in ("offsets", "sizes"):
        got, wanted = getattr(batch._packed.tables, name), getattr(stored._packed.tables, name)
        assert got is wanted is None or (same(got, wanted) and same(got, getattr(batch, name)))


def test_a_table_of_ml_dtypes():
    table = np.arange(8).reshape(4, 2).astype(ml_dtypes.bfloat16)
    values = pin_nested(table, PICKS, layout="padded").values
    assert values.dtype == table.dtype and values.tolist() == table[PICKS].tolist()


@pytest.mark.parametrize(
    "form",
    [
        list,
        tuple,
        torch.tensor,
        torch.IntTensor,
        np.uint8,
        np.uint64,
        lambda x: np.array(x, ">i4"),
        lambda x: np.repeat(x, 2)[::2],
    ],
)
def test_forms_of_indices_and_offsets(form):
    batch = pin_nested(Column(VALUES, form(OFFSETS.tolist())), form(PICKS))
    assert all_same(batch, [ITEMS[i] for i in PICKS])


def test_indices_pick_from_every_source():
    tensors = [torch.from_numpy(item) for item in ITEMS]
    with_gaps = torch.nested.nested_tensor_from_jagged(
        torch.from_numpy(VALUES), torch.tensor([1, 3, 3, 4, 10]), torch.tensor([2, 0, 1, 5])
    )
    sources = {
        "list": ITEMS,
        "batch": pin_nested(ITEMS),
        "jagged": torch.nested.nested_tensor(tensors, layout=torch.jagged),
        "gaps": with_gaps,
        "strided": torch.nested.nested_tensor(tensors),
        "column": Column(VALUES, OFFSETS),
    }
    for batch in pin_nested(sources, range(3, 0, -1)).values():
        assert all_same(batch, ITEMS[:0:-1])
    for source in sources.values():
        for wrong in (4, -1):
            with pytest.raises(ValueError, match=f"^field 'x': item 1: .*index.* {wrong}"):
                pin_nested({"x": source}, [0, wrong])


def test_nothing_picked_keeps_the_dtype_and_the_rows():
    batch = pin_nested(Column(VALUES, OFFSETS), [])
    assert (len(batch), batch.dtype, batch.values.shape) == (0, "int32", (0, 2, 3))
    assert pin_nested(np.empty((0, 3), np.float32)).dtype == "float32"
    assert pin_nested(np.empty(0), dtype="int16").dtype == "int16"


def test_a_huge_mapped_file_is_read_only_where_it_is_picked(tmp_path):
    count = 2**31
    for name, dtype, size, end in [
        ("tokens", np.uint16, 2**33, [65535, 7, 9]),
        ("offsets", np.uint64, count + 1, [2**33 - 3, 2**33 - 1, 2**33]),
    ]:
        with (tmp_path / name).open("wb") as file:  # sparse
            file.seek((size - 3) * np.dtype(dtype).itemsize)
            file.write(np.array(end, dtype).tobytes())
    column = Column(
        np.memmap(tmp_path / "tokens", np.uint16, "r"),
        np.memmap(tmp_path / "offsets", np.uint64, "r"),
    )
    batch = pin_nested(column, [count - 1, 5, count - 2], "int64")
    assert batch.dtype == "int64" and [item.tolist() for item in batch] == [[9], [], [65535, 7]]


def test_a_column_follows_its_tensors_into_shared_memory():
    values, offsets = torch.arange(100_000), torch.tensor([0, 2, 5])
    column = Column(values, offsets)
    values.share_memory_().neg_()
    offsets.share_memory_()[1] = 4
    for each in (column, pickle.loads(pickle.dumps(column))):
        assert pin_nested(each, [1]).values.tolist() == [-4]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_convert_rounds_as_pytorch(dtype, device):
    table = np.random.default_rng(0).normal(size=(4, 37)) * 1e3
    wanted = torch.from_numpy(table[PICKS]).to(dtype)
    for source in (table, list(table), table.tolist()):
        assert same(pin_nested(source, PICKS, dtype, layout="padded", device=device).values, wanted)


def test_convert_in_a_dict():
    sources = {"ids": [[1, 2], [3]], "x": np.ones((2, 2)), "ok": [True, False]}
    for convert, dtypes in [
        ("int16", ["int16", "float64", "bool"]),
        ({np.int64: "uint8", "float64": torch.float16}, ["uint8", "float16", "bool"]),
        ({"x": "float32"}, ["int64", "float32", "bool"]),
    ]:
        batches = pin_nested(sources, convert=convert, layout={"ids": "padded"}, pad_value=9)
        assert [batch.dtype for batch in batches.values()] == dtypes
        assert batches["ids"].values.tolist() == [[1, 2], [3, 9]]


def test_the_source_may_be_named_items():
    assert pin_nested(items=[[1], [2]]).values.tolist() == pin_nested(source=[[1, 2]])[0].tolist()


COLUMN = Column(VALUES, OFFSETS)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda: pin_nested(COLUMN, [True, False]), TypeError, "integers, not bool; numpy.flat"),
        (lambda: pin_nested(COLUMN, [1.0]), TypeError, "integers, not float64"),
        (lambda: pin_nested(COLUMN, [[1]]), ValueError, "one dimension"),
        (lambda: pin_nested(COLUMN, 1), ValueError, "one dimension"),
        (lambda: pin_nested(COLUMN, [2**63]), ValueError, "item 0"),
        (lambda: pin_nested(COLUMN, np.ma.masked_equal([0, 1], 1)), ValueError, "masked"),
        (lambda: pin_nested(iter(ITEMS), [0]), TypeError, "cannot pick from a list_iterator"),
        (lambda: pin_nested(Column(VALUES, [0, 5, 4]), [0, 1]), ValueError, "^item 1: "),
        (lambda: pin_nested(Column(VALUES, [0, 5, 11]), [1]), ValueError, "^item 0: .*11"),
        (lambda: pin_nested(Column(VALUES, [-1, 5])), ValueError, "^item 0: .*-1"),
        (lambda: pin_nested(COLUMN, dtype="int64"), TypeError, "only by convert="),
        (lambda: pin_nested(COLUMN, convert="bool"), TypeError, "convert is for integers"),
        (
            lambda: pin_nested({"a": [1]}, convert={"a": "int8", "b": "int8"}),
            ValueError,
            "names 'b'",
        ),
        (
            lambda: pin_nested({"a": [1], "b": [[1], [300]]}, convert="int8"),
            OverflowError,
            "^field 'b': item 1: .*300",
        ),
        (
            lambda: pin_nested(COLUMN, convert="int8", layout="padded", pad_value=300),
            ValueError,
            "pad_value has the value 300",
        ),
        (
            lambda: pin_nested(
                Column(np.broadcast_to(np.uint8(0), 2**31), [0, 2**31]), offsets_dtype="int32"
            ),
            OverflowError,
            'item 0: .*offsets_dtype="int64"',
        ),
        (lambda: pin_nested([1], items=[1]), TypeError, "only one"),
        (pin_nested, TypeError, "expected a list of items"),
        (lambda: Column([1, 2], [0, 2]), TypeError, "values is not an array of rows"),
        (lambda: Column(np.array(["a"]), [0, 1]), TypeError, "unsupported dtype <U1"),
        (lambda: Column(np.ones([1] * 9), [0, 1]), ValueError, "9 dimensions"),
        (lambda: Column(VALUES, []), ValueError, "offsets are empty"),
        (lambda: Column(VALUES, [0.0, 1.0]), TypeError, "offsets must be integers"),
    ],
)
def test_bad_input(call, error, text):
    with pytest.raises(error, match=text):
        call()
    assert pinalloc.pin_nested(COLUMN, [2]).values.tolist() == ITEMS[2].tolist()
