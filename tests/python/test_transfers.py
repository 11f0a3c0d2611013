"""to_device() and to_host(): each kind of leaf, against PyTorch's own to() and cpu()."""

import io
import random
import warnings

import numpy as np
import pytest
import torch

import pinalloc
from helpers import DEVICES, all_same, same

pytestmark = pytest.mark.parametrize("device", DEVICES)

DTYPES = [
    *(torch.bool, torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.float32),
    *(torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2fnuz),
]


def random_view(rng, dtype, shape, device, may_expand=True):
    """Random bits, with the axes in any order, and some of them sliced or broadcast."""
    order = rng.sample(range(len(shape)), len(shape))
    steps = [rng.choice([1, 1, 1, 1, 2]) for _ in shape]
    margins = [rng.choice([0, 0, 0, 1]) for _ in shape]
    whole = [shape[axis] * steps[axis] + margins[axis] for axis in order]
    generator = torch.Generator().manual_seed(rng.getrandbits(32))
    size = (int(np.prod(whole)) + 1) * dtype.itemsize
    bits = torch.randint(2 if dtype == torch.bool else 256, (size,), generator=generator)
    base = bits.to(device, torch.uint8).view(dtype)[1:].view(whole)
    view = base.permute([order.index(axis) for axis in range(len(shape))])
    view = view[
        tuple(slice(margin, None, step) for margin, step in zip(margins, steps, strict=True))
    ]
    return view[:1].expand(shape) if may_expand and shape and rng.random() < 0.1 else view


def random_leaves(rng, device):
    leaves = []
    for _ in range(rng.randrange(1, 40)):
        shape = [rng.choice([0, 1, 1, 2, 3, 3, 5, 8]) for _ in range(rng.randrange(5))]
        if rng.random() < 0.1:
            shape = [*shape[:2], 17_000]  # rows that are long enough to be copied one by one
        leaves.append(random_view(rng, rng.choice(DTYPES), shape, device))
    return leaves


def assert_like(got, wanted):
    assert (type(got), got.device, got.dtype) == (type(wanted), wanted.device, wanted.dtype)
    assert (got.shape, got.stride()) == (wanted.shape, wanted.stride())
    assert got.untyped_storage().nbytes() == wanted.untyped_storage().nbytes()
    assert same(got, wanted)


@pytest.mark.parametrize("seed", range(20))
def test_random_leaves_arrive_as_pytorch_moves_them(device, seed):
    rng = random.Random(seed)
    leaves = random_leaves(rng, "cpu")
    for got, leaf in zip(pinalloc.to_device(leaves, device), leaves, strict=True):
        assert_like(got, leaf.to(device, copy=True))
    leaves = random_leaves(rng, device)
    for got, leaf in zip(pinalloc.to_host(leaves, pinned=seed % 4 == 0), leaves, strict=True):
        assert_like(got, leaf.to("cpu", copy=True))


@pytest.mark.parametrize("seed", range(20))
def test_random_leaves_fill_random_views_as_copy_does(device, seed):
    rng = random.Random(seed)
    start, end = rng.choice([("cpu", device), (device, "cpu"), (device, device)])
    leaves = random_leaves(rng, start)
    state = rng.getstate()
    out = [random_view(rng, x.dtype, x.shape, end, may_expand=False) for x in leaves]
    rng.setstate(state)
    wanted = [random_view(rng, x.dtype, x.shape, end, may_expand=False).copy_(x) for x in leaves]
    moved = pinalloc.to_device(leaves, end, out=out, wait=seed % 2 == 0)
    assert (moved.result() if seed % 2 else moved) is out
    assert all_same([x._base for x in out], [x._base for x in wanted])  # and the gaps are intact


def test_a_tree_larger_than_the_staging_memory_makes_a_round_trip(device):
    tree = [torch.arange(size, dtype=torch.int32) for size in (18_000_001, 7, 3_000_003)]
    assert all_same(pinalloc.to_host(pinalloc.to_device(tree, device)), tree)


@pytest.mark.parametrize("pinned", [False, True])
def test_results_are_ordinary_tensors_that_can_be_saved(device, pinned):
    flat = torch.arange(64.0)
    tree = {"a": flat[:8], "b": flat[8:].view(7, 8).T, "c": torch.arange(3), "d": torch.empty(0)}
    there = pinalloc.to_device(tree, device)
    back = pinalloc.to_host(there, pinned=pinned)
    assert back["a"].is_pinned() == (pinned and torch.cuda.is_available())
    for moved in (there, back):
        assert len({x.untyped_storage().data_ptr() for x in moved.values()}) == len(tree)
        assert all(x._base is None and x._version <= pinned for x in moved.values())
        saved = io.BytesIO()
        torch.save(moved, saved)
        assert all_same(torch.load(io.BytesIO(saved.getvalue())).values(), tree.values())
    assert there["a"].resize_(1000)[7] == 7


@pytest.mark.parametrize("step", [1, 2])
def test_tied_weights_are_moved_once(device, step):
    weight = torch.rand(6, 6)[::step]
    tree = [weight, weight, weight.detach(), weight.T, weight.view(torch.int32), weight[:2]]
    sizes = []
    moved = pinalloc.to_device(tree, device, progress=sizes.append)
    assert moved[0] is moved[1] is moved[2]
    assert len({x.data_ptr() for x in moved}) == 4
    assert sum(sizes) == sum(x.nbytes for x in tree[2:])
    assert all_same(moved, tree)


@pytest.mark.parametrize("wait", [True, False])
def test_many_tensors_start_in_parts_and_stay_tied(device, wait):
    tree = [torch.full((i % 50 + 1,), i, dtype=DTYPES[2 + i % 2]) for i in range(700)]
    tree.append(tree[0].detach())
    sizes = []
    moved = pinalloc.to_device(tree, device, wait=wait, progress=sizes.append)
    moved = moved if wait else moved.result()
    assert moved[0] is moved[-1] and sum(sizes) == sum(x.nbytes for x in tree[1:])
    assert all_same(pinalloc.to_host(moved), tree)
    tree[-1].untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"tree\[699\] is not empty"):
        pinalloc.to_device(tree[1:], device, wait=wait)


def test_a_long_list_of_copies_is_not_split(device, monkeypatch):
    monkeypatch.setattr("pinalloc._transfer_new.MAX_EARLY_BYTES", 1000)
    tree = [torch.full((1 if i < 100 else 10,), i) for i in range(350)]
    sizes = []
    moved = pinalloc.to_device(tree, device, progress=sizes.append)
    assert all_same(pinalloc.to_host(moved), tree)
    assert sum(sizes) == 20800 and sizes[0] <= 800 and 8000 not in sizes


class Tagged(torch.Tensor):
    pass


def unusual_tensors(device):
    dense = torch.rand(3, 4, device=device)
    numbers = torch.complex(dense, dense + 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield torch.nn.Parameter(dense)
        yield torch.nn.Parameter(dense, requires_grad=False)
        yield dense.clone().requires_grad_()
        yield dense.as_subclass(Tagged)
        yield dense.to_sparse()
        yield dense.to_sparse_csr()
        yield numbers.conj()
        yield numbers.conj().imag
        yield torch._efficientzerotensor(3, device=device)
        yield torch.nested.nested_tensor([dense, dense[:1]])
        yield torch.nested.nested_tensor([dense, dense[:1]], layout=torch.jagged)
        if hasattr(torch, "quantize_per_tensor"):
            yield torch.quantize_per_tensor(dense, 0.01, 3, torch.quint8)


def values_of(tensor):
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.cat(tensor.unbind())
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


@pytest.mark.parametrize("with_grad", [True, False])
def test_unusual_tensors_get_what_pytorch_gives(device, with_grad):
    for start, end in (("cpu", device), (device, "cpu"), (device, device)):
        leaves = list(unusual_tensors(start))
        with torch.set_grad_enabled(with_grad):
            moved = pinalloc.to_device(leaves, end, progress=lambda size: None)
            wanted = [leaf.to(end) for leaf in leaves]
        for got, own, leaf in zip(moved, wanted, leaves, strict=True):
            for ask in (type, torch.is_conj, torch.is_neg, lambda x, leaf=leaf: x is leaf):
                assert ask(got) == ask(own)
            for name in ("device", "dtype", "layout", "requires_grad", "is_leaf"):
                assert getattr(got, name) == getattr(own, name)
            assert same(values_of(got), values_of(own))


def test_a_meta_tensor_fails_as_in_pytorch(device):
    with pytest.raises(NotImplementedError, match="meta"):
        pinalloc.to_device([torch.ones(3), torch.empty(3, device="meta")], device)


def test_gradients_flow_through_a_move(device):
    leaf = torch.ones(3, requires_grad=True)
    pinalloc.to_host(pinalloc.to_device([leaf * 2], device))[0].sum().backward()
    assert leaf.grad.tolist() == [2, 2, 2]
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        moved = pinalloc.to_device(forward.make_dual(torch.ones(2), torch.ones(2) * 5), device)
        assert forward.unpack_dual(moved).tangent.tolist() == [5, 5]
    rows = torch.rand(3, 2)
    assert same(torch.vmap(lambda row: pinalloc.to_device(row, device))(rows), rows)


@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_freed_storage_is_refused_by_its_path(device, requires_grad):
    freed = torch.ones(100, requires_grad=requires_grad)
    freed.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match=r"tree\['a'\]\[1\] is not empty, but has no storage"):
        pinalloc.to_device({"a": [torch.ones(1), freed]}, device)


def test_the_default_device_has_no_effect(device):
    tree = [torch.rand(4), torch.rand(4)[::2]]
    with torch.device("meta"):
        back = pinalloc.to_host(pinalloc.to_device(tree, device))
    assert all_same(back, tree)


def test_numpy_arrays_keep_their_values_and_order(device):
    base = np.arange(120, dtype=np.float32).reshape(4, 5, 6)
    rows = np.arange(60_000).reshape(3, -1)
    arrays = [base, base.T, base[::-1, ::2], base.astype(">i4"), np.array(5), base[:0]]
    arrays += [np.broadcast_to(base[0, 0], (2, 6)), rows[::-1], pinalloc.empty(9)]
    moved = pinalloc.to_device(arrays, device)
    for got, array in zip(moved, arrays, strict=True):
        assert isinstance(got, np.ndarray) if device == "cpu" else got.is_cuda
        got = got if device == "cpu" else got.cpu().numpy()
        assert np.array_equal(got, array) and got.dtype.name == array.dtype.name
        assert not np.shares_memory(got, array)
    assert moved[1].T.flags.c_contiguous if device == "cpu" else moved[1].is_contiguous() is False
    assert np.array_equal(pinalloc.to_host(base.T, pinned=True), base.T)


def test_numpy_arrays_of_other_things_stay_on_the_host(device):
    arrays = [np.array(["a", "bc"]), np.array([{}, 1]), np.array(["2020"], "M8[Y]")]
    for got, array in zip(pinalloc.to_device(arrays, device), arrays, strict=True):
        assert got.dtype == array.dtype and got.tolist() == array.tolist()
    masked = np.ma.array([1, 2], mask=[0, 1])
    assert pinalloc.to_host(masked).tolist() == [1, None]
    if device != "cpu":
        with pytest.raises(ValueError, match=r"tree\[0\] has masked elements"):
            pinalloc.to_device([masked], device)


@pytest.mark.parametrize("layout", ["jagged", "strided", "padded"])
def test_batches_make_a_round_trip(device, layout):
    items = {"a": [torch.rand(n, 3) for n in (2, 0, 5)], "b": [torch.arange(n) for n in (1, 4)]}
    batches = pinalloc.pin_nested(items, layout=layout, pad_value=7)
    there = pinalloc.to_device(batches, device)
    back = pinalloc.to_host(there)
    for name, batch in batches.items():
        assert there[name].device.startswith(device) and back[name].device == "cpu"
        assert all_same(there[name], items[name]) and same(back[name].values, batch.values)
        assert back[name].values.data_ptr() != batch.values.data_ptr()
        back[name].values.zero_()
    assert all_same(pinalloc.to_host(there, out=back)["a"], items["a"])
    with pytest.raises(ValueError, match="out is a batch of another layout, or of items of other"):
        pinalloc.to_host(there["a"], out=back["b"])


def misfits(device):
    with torch.inference_mode():
        frozen = torch.zeros(4, device=device)
    freed = torch.zeros(4, device=device)
    freed.untyped_storage().resize_(0)
    return [
        (torch.zeros(1, 4, device=device), ValueError, r"has the shape \(1, 4\), but .* \(4,\)"),
        (torch.zeros(4, device=device).int(), TypeError, "has dtype int32, but .* float32"),
        (torch.zeros(4, device=device).to_sparse(), TypeError, "has the layout torch.sparse_coo"),
        (torch.zeros(1, device=device).expand(4), ValueError, "is an expanded view"),
        (frozen, ValueError, "is an inference tensor"),
        (freed, ValueError, "is not empty, but has no storage"),
        (None, ValueError, "is of type NoneType, but tree.* is of type Tensor"),
        (np.broadcast_to(np.float32(0), 4), ValueError, "is read-only")
        if device == "cpu"
        else (torch.zeros(4), ValueError, "is on the host, not on cuda:0"),
    ]


def test_a_misfit_in_out_is_named_and_nothing_is_written(device):
    tree = {"a": torch.ones(4), "z": torch.ones(4).to_sparse(), "b": [1, torch.ones(4)]}
    for misfit, kind, message in misfits(device):
        zeros = torch.zeros(4, device=device)
        out = {"a": zeros, "z": zeros.to_sparse(), "b": [1, misfit]}
        with pytest.raises(kind, match=rf"out\['b'\]\[1\] {message}"):
            pinalloc.to_device(tree, device, out=out)
        with pytest.raises(kind, match=rf"out\[1\] {message}"):
            pinalloc.to_device([tree["a"], tree["a"]], device, out=[zeros, misfit])
        assert not zeros.any() and not out["z"].to_dense().any()
    with pytest.raises(ValueError, match=r"out has nothing for tree\['z'\]"):
        pinalloc.to_device(tree, device, out={"a": zeros})
    with pytest.raises(ValueError, match=r"tree has nothing for out\[1\]"):
        pinalloc.to_device([tree["a"]], device, out=[zeros, zeros])


@pytest.mark.parametrize("step", [1, 2])
def test_out_is_written_as_by_copy_under_no_grad(device, step):
    weight = torch.nn.Parameter(torch.ones(3 * step, device=device)[::step])
    loss = (weight * weight).sum()
    assert pinalloc.to_device(torch.rand(3, requires_grad=True) * 0, device, out=weight) is weight
    assert weight.is_leaf and weight.requires_grad and not weight.any()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_takes_unusual_tensors_and_other_libraries(device):
    numbers = torch.rand(4, dtype=torch.complex64)
    tree = [numbers.conj(), numbers, numbers.real.to_sparse(), numbers.numpy()[::-1], numbers]
    out = [
        torch.zeros_like(x, device=device) for x in (numbers, numbers, tree[2], numbers, numbers)
    ]
    out[1], out[4] = out[1].conj(), out[4].as_subclass(Tagged)
    pinalloc.to_device(tree, device, out=out)
    wanted = [numbers.conj(), numbers, numbers.real, numbers.flip(0), numbers]
    assert all_same([x.to_dense() for x in out], wanted)
    arrays = [np.zeros(8, np.complex64)[::-2] for _ in range(2)]
    pinalloc.to_host(out[:2], out=arrays)
    assert all_same([array.copy() for array in arrays], wanted[:2])


def test_overlapping_leaves_are_read_first_and_written_in_order(device):
    flat = torch.zeros(6, device=device)
    sources = [torch.full((n,), float(i)) for i, n in enumerate([6, 2, 2, 2], start=1)]
    pinalloc.to_device(sources, device, out=[flat, flat[:2], flat[1::3], flat[:2]])
    assert flat.tolist() == [4, 4, 1, 1, 3, 1]
    a, b = torch.arange(5, device=device), torch.arange(5, 10, device=device)
    pinalloc.to_device([a, b], device, out=[b, a])
    pinalloc.to_device(a[:-1], device, out=a[1:])
    assert (a.tolist(), b.tolist()) == ([5, 5, 6, 7, 8], [0, 1, 2, 3, 4])


def test_with_out_the_other_values_are_the_trees(device):
    saved = None
    for step in range(3):
        state = {"step": step, "weight": torch.full((3,), step, device=device)}
        before, saved = saved, pinalloc.to_host(state, out=saved, pinned=True)
        assert saved["step"] == step and saved["weight"].tolist() == [step] * 3
        assert before is None or saved["weight"] is before["weight"]
