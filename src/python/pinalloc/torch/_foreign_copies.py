"""Copies that a framework queues from a loader's batches, and that must end before their reuse.

PyTorch reports non-blocking copies only to its pinned allocator, so the adapter is put in front of
it. Without the adapter, a background thread waits for the whole device before memory is reused.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from pinalloc import _core
from pinalloc.torch import _install
from pinalloc.torch._pinning import Pinner

# Clears a list of batches that only finished copies have read, so that no wait for the device
# delays their reuse.
drop_uploaded = _core.drop_uploaded

_thread = threading.local()


@contextmanager
def not_expected(pinner: Pinner | None) -> Iterator[None]:
    """Says that the batches of one loader, which this thread receives, go only to our upload."""
    before = getattr(_thread, "uploads_for", None)
    _thread.uploads_for = pinner
    try:
        yield
    finally:
        _thread.uploads_for = before


def are_expected(pinner: Pinner) -> bool:
    return getattr(_thread, "uploads_for", None) is not pinner


@cache
def _load_adapter() -> None:
    try:
        _install.report_copies()
    except _core.Error as error:
        warnings.warn(
            "pinalloc's loader cannot learn of PyTorch's copies, so it reuses memory only "
            f"after all earlier work on the GPU, and may need more of it: {error}",
            stacklevel=2,
        )


def prepare_for(pinner: Pinner) -> None:
    """Call it before making tensors in its pool's memory."""
    if pinner.pool._gpu_index is not None and torch.cuda.is_available():
        torch.cuda.init()  # until then is_pinned() is false
        if are_expected(pinner):
            _load_adapter()
