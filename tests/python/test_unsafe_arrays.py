"""Arrays whose memory is missing, or does not hold their values, at every entry point."""

import collections
import ctypes
import re
import warnings

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode

import pinalloc
from helpers import OnlyDLPack, WithoutExchangeApi, run_python
from pinalloc import pin_nested

pytestmark = pytest.mark.filterwarnings("ignore:.*(quantize|MaskedTensor|FakeTensor)")


def resized(size, start=10, change=lambda tensor: tensor):
    view = change(torch.arange(1000.0)[start:])
    view.untyped_storage().resize_(size)
    return view


def fake():
    with FakeTensorMode():
        return torch.ones(4)[1:]


class Doubled(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), named=None):
        raise NotImplementedError


UNSAFE = {
    "freed": (lambda: resized(0, start=0), "has no storage"),
    "freed view": (lambda: resized(0), "has no storage"),
    "freed negated view": (lambda: resized(0, change=torch._neg_view), "has no storage"),
    "freed, by methods": (lambda: resized(0, change=WithoutExchangeApi.of), "has no storage"),
    "one byte short": (lambda: resized(3999), "3960 bytes from byte 40, but its storage has 3999"),
    "shrunk below the offset": (lambda: resized(8), "its storage has 8"),
    "zero tensor": (lambda: torch._efficientzerotensor(5)[2:], "has no storage"),
    "functional": (lambda: torch._to_functional_tensor(torch.ones(5)), "has no storage"),
    "fake": (fake, "FakeTensor, whose values are not its memory"),
    "dispatching": (lambda: torch.Tensor._make_subclass(Doubled, torch.ones(2)), "Doubled"),
    "masked tensor": (
        lambda: torch.masked.masked_tensor(torch.ones(2), torch.tensor([True, False])),
        "MaskedTensor",
    ),
    "4-bit elements": (
        lambda: torch.quantize_per_tensor(torch.zeros(64), 1.0, 0, torch.quint4x2),
        "its storage has 32",
    ),
    "meta": (lambda: torch.ones(2, device="meta"), "meta|device"),
    "sparse": (lambda: torch.eye(2).to_sparse(), "cannot be read"),
    "nested": (lambda: torch.nested.nested_tensor([torch.ones(2)]), "cannot be read"),
    "masked array": (lambda: np.ma.masked_equal([1.0, -9.0], -9.0), "masked elements"),
    "masked constant": (lambda: np.ma.masked, "masked elements"),
    "objects": (lambda: np.zeros(2, [("a", "i8"), ("b", "O")]), "Python objects"),
    "ctypes objects": (lambda: (ctypes.py_object * 2)(1, 2), "Python objects"),
}

ENTRIES = {
    "item 0": lambda array, _: pin_nested([array]),
    "field 'x': item 1": lambda array, _: pin_nested({"x": [[1.0], array]}),
    "item 1": lambda array, _: pin_nested([[], [collections.deque([array])]]),
    "pad_value": lambda array, _: pin_nested([[1.0]], layout="padded", pad_value=array),
    "the (tensor|array)": lambda array, file: file.read_into(array, 0),
    "the (array|tensor)": lambda array, file: file.write(array, 0),
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "ones").write_bytes(b"\1" * 4096)
    with pinalloc.File(tmp_path / "ones", "r+") as opened:
        yield opened


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, WithoutExchangeApi.of])
def test_each_view_of_one_storage_is_checked(wrap):
    whole = torch.arange(1000.0)
    head, tail = wrap(whole[:10]), wrap(whole[990:])
    whole.untyped_storage().resize_(3999)
    try:
        pin_nested([head, head, tail])
        message = "accepted"
    except ValueError as error:
        message = str(error)
    assert message == "item 2 spans 40 bytes from byte 3960, but its storage has 3999"


def test_storages_of_different_sizes_may_start_at_one_address():
    values = np.arange(10)
    items = [torch.from_numpy(values[:size]) for size in (2, 10, 5)]
    assert pin_nested(items).values.tolist() == [0, 1, *range(10), *range(5)]


@pytest.mark.parametrize("kind", UNSAFE)
def test_every_entry_point_refuses(kind, file):
    make, cause = UNSAFE[kind]
    for name, enter in ENTRIES.items():
        # No traceback may show the array, since printing it would crash.
        try:
            enter(make(), file)
            message = "accepted"
        except (TypeError, ValueError) as error:
            message = str(error)
        assert re.match(f"{name} .*({cause})", message)


def test_a_tensor_under_a_transform_is_refused():
    for transform in (torch.vmap, torch.func.grad, torch.func.functionalize):
        with pytest.raises((TypeError, ValueError), match="item 0"):
            transform(lambda x: pin_nested([x[1:]]))(torch.ones(2, 3))


def test_a_nested_tensor_with_freed_parts_is_refused():
    for part in (0, 1):
        parts = torch.ones(3, 2), torch.tensor([0, 1, 3])
        nested = torch.nested.nested_tensor_from_jagged(*parts)
        parts[part].untyped_storage().resize_(0)
        with pytest.raises(ValueError, match="has no storage"):
            pin_nested(nested)


@pytest.mark.parametrize("dtype", [torch.uint4, torch.int1, torch.bits8, torch.float8_e4m3fnuz])
def test_a_dtype_is_not_taken_for_another(dtype, file):
    tensor = torch.zeros(4, dtype=torch.uint8).view(dtype)
    with pytest.raises(TypeError, match=f"item 0 has the unsupported dtype {dtype}"):
        pin_nested([tensor])
    file.read_into(tensor, 0)
    assert tensor.view(torch.uint8).tolist() == [1] * 4


def test_files_take_plain_bytes_of_any_dtype_and_rank(file):
    for array in (np.zeros(2, "M8[s]"), np.zeros(2, [("O", ">i4")]), np.zeros([1] * 12)):
        assert file.read_into(array, 0).bytes_done == array.nbytes
        assert set(array.tobytes()) == {1}
    quantized = torch.quantize_per_tensor(torch.zeros(3), 1.0, 0, torch.qint8)
    file.read_into(quantized, 0)
    assert quantized.int_repr().tolist() == [1] * 3


def test_files_resolve_lazy_tensors_but_do_not_fill_them(file):
    numbers = torch.tensor([1 + 2j, 3 - 4j])
    for lazy in (numbers.conj(), torch._neg_view(numbers)):
        file.write(lazy, 0)
        back = torch.empty_like(numbers)
        file.read_into(back, 0)
        assert back.tolist() == lazy.tolist()
        with pytest.raises(ValueError, match="conjugated or negated"):
            file.read_into(lazy, 0)


def test_reading_changes_only_what_may_change(file):
    original = torch.zeros(4, dtype=torch.uint8)
    clone = original._lazy_clone()
    file.read_into(clone, 0)
    assert (original.tolist(), clone.tolist()) == ([0] * 4, [1] * 4)
    with pytest.raises(ValueError, match="read-only"):
        file.read_into(OnlyDLPack(np.frombuffer(b"ab", np.uint8)), 0)


class Meddler(OnlyDLPack):
    def __init__(self, meddle):
        super().__init__(np.array([1]))
        self.meddle = meddle

    def __dlpack__(self, **arguments):
        self.meddle()
        return super().__dlpack__(**arguments)


def test_containers_are_read_as_they_were_when_the_call_began():
    items = [Meddler(lambda: items.clear()), [2], np.array([3])]
    assert pin_nested(items).values.tolist() == [1, 2, 3]
    fields = {"a": [Meddler(lambda: fields.clear())], "b": [[2]]}
    assert [batch.values.tolist() for batch in pin_nested(fields).values()] == [[1], [2]]


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless += [endless, endless]
    with pytest.raises(ValueError, match="item 0 has more than 8 dimensions"):
        pin_nested([endless])


def check_views_ignore(device):
    warnings.simplefilter("ignore")
    items = [torch.arange(6.0).view(2, 3), torch.ones(0, 3), torch.ones(1, 3)]
    wanted = [item.tolist() for item in items]
    nothing = [items[1]]
    torch.set_default_device(device)
    for layout in ("jagged", "strided", "padded"):
        batch = pin_nested(items, layout=layout)
        assert [item.tolist() for item in batch] == wanted
        nested = batch.to_torch()
        assert nested.is_cpu and nested.unbind()[0].tolist() == wanted[0]
        for empty in (pin_nested(nothing, layout=layout), pin_nested([], layout=layout)):
            assert empty.to_torch().is_cpu
    assert pin_nested([[1.5]], dtype="bfloat16").values.tolist() == [1.5]


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_host_views_ignore_the_default_device(device):
    run_python("-c", f"import {__name__} as tests; tests.check_views_ignore({device!r})")
