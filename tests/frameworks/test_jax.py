import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import pinalloc
from inputs import require

ITEMS = [np.float32([1, 2, 3]), np.float32([]), np.float32([4, 5])]
KINDS = [
    {"total_length": 8, "batch_size": 4},
    {"layout": "strided", "total_length": 8, "batch_size": 4},
    {"layout": "padded", "max_length": 4, "batch_size": 4, "padding_side": "left"},
]
MANUAL = Path(__file__).parents[2] / "docs/python.md"

jax = require("jax")


def lists(batch):
    return [item.tolist() for item in batch]


@pytest.mark.parametrize("options", KINDS, ids=str)
def test_jit_traces_once(options):
    traces = []

    @jax.jit
    def step(batch):
        traces.append(repr(batch))
        batch.values = batch.values * 2
        return batch, batch.mask, batch.position_ids

    for items in ITEMS, ITEMS[::-1], ITEMS[2:], [torch.ones(4), torch.ones(1)]:
        batch = pinalloc.pin_nested(items, **options)
        doubled, mask, positions = step(batch)
        assert lists(doubled) == [(item * 2).tolist() for item in batch]
        device = "cpu" if jax.default_backend() == "cpu" else "cuda:0"
        assert (doubled.max_length, doubled.device) == (batch.max_length, device)
        assert mask.tolist() == batch.mask.tolist() == doubled.mask.tolist()
        assert positions.tolist() == batch.position_ids.tolist()
    assert len(traces) == 1


def test_transformations_rebuild_a_batch():
    first, second = (pinalloc.pin_nested(x, **KINDS[0]) for x in (ITEMS, ITEMS[::-1]))
    stacked = jax.tree.map(lambda *arrays: np.stack(arrays), first, second)
    positions = jax.vmap(lambda batch: batch.position_ids)(stacked)
    assert positions.tolist() == [first.position_ids.tolist(), second.position_ids.tolist()]
    slopes = jax.grad(lambda x: (x.values * x.position_ids).sum(), allow_int=True)(first)
    assert slopes.values.tolist() == first.position_ids.tolist()
    assert jax.eval_shape(lambda batch: batch, first).values.shape == (8,)
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(first)]
    assert paths == [".values", ".offsets"]


def test_two_levels_pass_through_jit():
    nested = jax.jit(lambda nested: nested)(pinalloc.pin_nested([ITEMS[:1], ITEMS[1:]], levels=2))
    assert isinstance(nested.offsets, jax.Array) and lists(nested[1]) == lists(ITEMS[1:])


def test_a_batch_of_jax_arrays_is_left_to_jax():
    batch = jax.device_put(pinalloc.pin_nested([torch.ones(2, dtype=torch.bfloat16)]))
    assert isinstance(batch.values, jax.Array) and batch.dtype == "bfloat16"
    assert batch.cu_seqlens.tolist() == [0, 2] and pinalloc.to_host(batch).values is batch.values
    with pytest.raises(TypeError, match="device_put"):
        batch.to("cpu")


def test_the_manual_s_snippet_runs_with_jax_imported_first():
    (snippet,) = re.findall(r"```python\n(import jax\n.*?)```", MANUAL.read_text(), re.DOTALL)
    program = f"{snippet}\nimport sys\nassert 'torch' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == re.findall(r"print\(.*  # (.*)", snippet) != []
