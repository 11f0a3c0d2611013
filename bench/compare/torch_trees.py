"""PyTorch's ways to move a dict of tensors to and from the GPU, each with its thread settings."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import torch
from torch import Tensor

from torch_methods import DEVICE, HAS_GPU, upload

State = dict[str, Tensor]
Move = Callable[[State], State]
Ways = dict[str, Move]

CORES = len(os.sched_getaffinity(0))


def _to(tensor: Tensor, device: str, non_blocking: bool = False) -> Tensor:
    return tensor.to(device, copy=not HAS_GPU, non_blocking=non_blocking)


def _through_pinned(tensor: Tensor, out: Tensor) -> Tensor:
    return out.copy_(torch.empty_like(out, pin_memory=HAS_GPU).copy_(tensor))


class Threads:
    """Each has a stream, and always the same tensors, so that PyTorch's caches serve it."""

    def __init__(self, move: Callable[[str, Tensor], Tensor], count: int) -> None:
        self._move = move
        self._streams = [torch.cuda.Stream() if HAS_GPU else None for _ in range(count)]
        self._threads = ThreadPoolExecutor(count)

    def __call__(self, state: State) -> State:
        items, count, moved = list(state.items()), len(self._streams), {}

        def work(first: int, stream: torch.cuda.Stream | None) -> None:
            torch.set_num_threads(max(CORES // count, 1))
            with torch.cuda.stream(stream) if stream is not None else nullcontext():
                for name, tensor in items[first::count]:
                    moved[name] = self._move(name, tensor)

        list(self._threads.map(work, range(count), self._streams))
        return moved


def _on_each(moves: dict[str, Callable[[str, Tensor], Tensor]]) -> Ways:
    """The first is the plain loop that most programs have."""
    return {
        f"{label}, threads={count}": Threads(move, count)
        for label, move in moves.items()
        for count in sorted({1, min(CORES, 4), CORES})
    }


def _joined(state: State, device: str) -> State:
    """For tensors of one dtype and one dimension. The results are views of one storage."""
    tensors, sizes = list(state.values()), [len(tensor) for tensor in state.values()]
    is_upload = HAS_GPU and device == DEVICE
    flat = tensors[0].new_empty(sum(sizes), pin_memory=is_upload)
    torch.cat(tensors, out=flat)
    return dict(zip(state, _to(flat, device, is_upload).split(sizes), strict=True))


def joined_ways(device: str) -> Ways:
    return {"cat(), one copy, split()": lambda state: _joined(state, device)}


def upload_ways() -> Ways:
    return _on_each(
        {
            "cuda()": lambda _, x: _to(x, DEVICE),
            "cuda(non_blocking=True)": lambda _, x: _to(x, DEVICE, True),
            "pin_memory().cuda()": lambda _, x: upload(x),
        }
    )


def download_ways(out: State) -> Ways:
    return _on_each(
        {
            "copy_()": lambda name, x: out[name].copy_(x),
            "copy_() through pinned": lambda name, x: _through_pinned(x, out[name]),
        }
    )


def new_pageable_ways() -> Ways:
    return _on_each(
        {
            "cpu()": lambda _, x: _to(x, "cpu"),
            "through pinned": lambda _, x: _through_pinned(x, torch.empty_like(x, device="cpu")),
        }
    )


def new_pinned_ways() -> Ways:
    return {
        'to("cpu", non_blocking=True)': lambda state: {
            name: _to(tensor, "cpu", True) for name, tensor in state.items()
        }
    }
