"""Arrays of a stored tensor's dtype, in PyTorch, NumPy or CuPy."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pinalloc import _core
from pinalloc._gpus import Gpu
from pinalloc.safetensors._format import Entry, shown


def dtype_in(framework: str, entry: Entry) -> Any:
    name = entry.dtype
    if framework == "torch":
        return getattr(sys.modules["torch"], name)
    problem = f"{shown(entry.name)} has dtype {entry.code}"
    if entry.code == "F4":
        raise TypeError(f"{problem}, which only PyTorch can hold")
    if not name.startswith(("bfloat", "float8")):
        return np.dtype(name)
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except (ImportError, AttributeError):
        raise TypeError(f"{problem}, which NumPy lacks: install or upgrade ml_dtypes") from None


def new_array(framework: str, gpu: Gpu | None, dtype: Any, shape: Sequence[int]) -> tuple[Any, int]:
    """An array in C order whose values are not set, and its address."""
    if framework == "torch":
        device = f"cuda:{gpu.index}" if gpu else "cpu"
        array = sys.modules["torch"].empty(shape, dtype=dtype, device=device)
        address = array.data_ptr()
    elif gpu:
        with gpu.made_current():
            array = sys.modules["cupy"].empty(shape, dtype)
        address = array.data.ptr
    else:
        array = np.empty(shape, dtype)
        address = array.ctypes.data
    if gpu is None:
        _core.ask_for_huge_pages(address, array.nbytes)
    return array, address
