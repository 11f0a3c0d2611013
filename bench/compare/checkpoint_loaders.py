"""The libraries that load a safetensors file to the GPU, each with the settings worth trying."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from torch_methods import DEVICE
from torch_trees import State

Settings = dict[str, Any]
Load = Callable[[], State]

GPU = "cuda:0" if DEVICE == "cuda" else DEVICE


def grid(**choices: tuple[Any, ...]) -> list[Settings]:
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


# Each of these imports its library and gives the call to time. `like` has the file's shapes.
def with_safetensors(path: Path, like: State, backend: str = "", threads: int = 0) -> Load:
    from safetensors import safe_open
    from safetensors.torch import load_file

    options = {"backend": backend} if backend else {}

    def prefetch() -> State:
        with safe_open(path, "pt", device=GPU, **options) as f, f.prefetch(threads=threads) as got:
            return dict(iter(got))

    return prefetch if threads else partial(load_file, path, GPU, **options)


def with_fastsafetensors(path: Path, like: State, direct: bool, **options: Any) -> Load:
    from fastsafetensors import SafeTensorsFileLoader

    os.environ["FASTSAFETENSORS_ODIRECT"] = str(int(direct))

    def load() -> State:
        loader = SafeTensorsFileLoader(None, GPU, **options)
        loader.add_filenames({0: [str(path)]})
        buffer = loader.copy_files_to_device()
        tensors = Owning({name: buffer.get_tensor(name) for name in loader.get_keys()})
        tensors.owners = buffer, loader
        return tensors

    return load


class Owning(dict[str, torch.Tensor]):
    """Views of a library's buffer. In its favour they are not copied out, nor is closing timed."""

    owners: tuple[Any, ...] = ()

    def __del__(self) -> None:
        self.clear()
        for owner in self.owners:
            owner.close()


def with_instanttensor(path: Path, like: State, backend: str, **options: Any) -> Load:
    from instanttensor import Backend, safe_open

    def load() -> State:
        with safe_open(
            str(path), framework="pt", device=0, backend=Backend[backend], **options
        ) as f:
            return dict(f.tensors())

    return load


def with_load_file(path: Path, like: State, **options: Any) -> Load:
    from pinalloc.safetensors import load_file

    return partial(load_file, path, GPU, **options)


def with_load_into(path: Path, like: State, **options: Any) -> Load:
    from pinalloc.safetensors import load_into

    target = {name: torch.zeros_like(tensor) for name, tensor in like.items()}

    def load() -> State:
        load_into(target, path, **options)
        return target

    return load


@dataclass(frozen=True)
class Loader:
    module: str
    prepare: Callable[..., Load]
    settings: list[Settings]
    direct_settings: list[Settings] = field(default_factory=list)  # also tried when not cached
    needs_gpu: bool = False


PEERS = {
    "safetensors": Loader(
        "safetensors",
        with_safetensors,
        [{}, {"backend": "pread"}, *grid(backend=("mmap", "pread"), threads=(4, 8, 16))],
    ),
    "fastsafetensors": Loader(
        "fastsafetensors",
        with_fastsafetensors,
        grid(
            direct=(False,), nogds=(True,), max_threads=(8, 16), bbuf_size_kb=(16 << 10, 256 << 10)
        ),
        grid(direct=(True,), nogds=(True, False)),
    ),
    "InstantTensor": Loader(
        "instanttensor",
        with_instanttensor,
        [
            *grid(backend=("MMAP",), concurrency=(4, 6, 8, 12, 16), copy=(True,)),
            *grid(backend=("URING_BUFFERED", "AIO_BUFFERED"), copy=(True,)),
        ],
        grid(backend=("URING", "AIO"), copy=(True,)),
        needs_gpu=True,
    ),
}
OURS = {
    "load_file": Loader("pinalloc", with_load_file, [{}], grid(direct=(True,))),
    "load_into": Loader("pinalloc", with_load_into, [{}], grid(direct=(True,))),
}
LOADERS = PEERS | OURS
