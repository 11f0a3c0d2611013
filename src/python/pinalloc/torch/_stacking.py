"""Makes PyTorch's collation stack and pad samples straight into our memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
from torch.utils.data._utils import collate as stock

from pinalloc import _core
from pinalloc.torch._regions import is_dense_tensor, storage_in, tensor_in

# Set while a batch is being collated. It gives memory of a size, or None if a copy is better.
allocator: ContextVar[Callable[[int], _core.Block | None] | None] = ContextVar(
    "allocator", default=None
)


def _new_shared(original: Callable[..., Any], size: int, *, device: Any = "cpu") -> Any:
    allocate = allocator.get()
    if allocate is None or torch.device(device).type != "cpu":
        return original(size, device=device)
    block = allocate(size)
    return torch.UntypedStorage(size, device="cpu") if block is None else storage_in(block)


def _are_alike(samples: Any, form_of: Callable[[Any], Any]) -> bool:
    """Whether they are plain tensors on the host, outside autograd, of one dtype and form."""
    are_plain = all(
        type(sample) is torch.Tensor
        and sample.is_cpu
        and sample.layout is torch.strided
        and not (sample.requires_grad or sample.is_nested or sample.is_quantized)
        for sample in samples
    )
    return are_plain and len({(sample.dtype, form_of(sample)) for sample in samples}) == 1


def _new_result(dtype: torch.dtype, shape: tuple[int, ...]) -> torch.Tensor | None:
    allocate, size = allocator.get(), math.prod(shape) * dtype.itemsize
    block = allocate(size) if allocate and size else None
    return None if block is None else tensor_in(storage_in(block), dtype, 0, shape)


def _pad_sequence(original: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Most of a fresh result's time goes to page faults, and it would then be copied."""
    match arguments:
        case [first, *_] as samples, bool(batch_first), int() | float() as value, "left" | "right":
            can_pad = not named and _are_alike(samples, lambda x: (x.ndim, x.shape[1:]))
        case _:
            can_pad = False
    if not can_pad or first.ndim == 0:
        return original(*arguments, **named)
    longest = max(map(len, samples))
    outer = (len(samples), longest) if batch_first else (longest, len(samples))
    if (padded := _new_result(first.dtype, (*outer, *first.shape[1:]))) is None:
        return original(*arguments)
    padded.fill_(float(value))
    for row, sample in zip(padded.unbind(0 if batch_first else 1), samples, strict=True):
        start = longest - len(sample) if arguments[3] == "left" else 0
        row.narrow(0, start, len(sample)).copy_(sample)
    return padded


@cache
def redirect_results() -> None:
    """For a worker's process, where PyTorch and PyG stack into a new shared storage."""
    storage, operators = torch.UntypedStorage, torch._C._nn
    storage._new_shared = staticmethod(partial(_new_shared, storage._new_shared))
    operators.pad_sequence = partial(_pad_sequence, operators.pad_sequence)


def _stack(samples: Any, *, collate_fn_map: Any = None) -> Any:
    first = samples[0]
    if _are_alike(samples, lambda x: (x.shape, x.stride())) and is_dense_tensor(first):
        # With other strides, stack() may choose another memory format.
        in_c_order = tuple(math.prod(first.shape[axis + 1 :]) for axis in range(first.ndim))
        shape = (len(samples), *first.shape)
        if first.stride() == in_c_order and (out := _new_result(first.dtype, shape)) is not None:
            return torch.stack(samples, out=out)
    return stock.collate_tensor_fn(samples, collate_fn_map=collate_fn_map)


def default_collate(samples: Any) -> Any:
    """PyTorch's, for outside a worker, where it would stack into pageable memory."""
    functions = {
        kind: _stack if function is stock.collate_tensor_fn else function
        for kind, function in stock.default_collate_fn_map.items()
    }
    return stock.collate(samples, collate_fn_map=functions)
