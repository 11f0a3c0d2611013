"""Device memory and streams, borrowed from PyTorch or CuPy."""

from __future__ import annotations

import importlib
import importlib.util
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

from pinalloc import _core
from pinalloc._pool import Pool

_ALREADY_CURRENT = nullcontext()


class Gpu(Protocol):
    index: int

    def allocate(self, size: int) -> tuple[Any, int]:
        """A buffer of bytes for use on the current stream, and its address."""

    def stream(self) -> int: ...

    def current(self, pool_index: int) -> AbstractContextManager[Any]:
        """Makes the null stream mean this GPU's, also on a thread that has not used CUDA."""

    def view(self, buffer: Any, dtype: str, shape: Sequence[int]) -> Any: ...


class TorchGpu:
    def __init__(self, index: int | None) -> None:
        self._torch = torch = sys.modules["torch"]
        self.index = torch.cuda.current_device() if index is None else index

    def allocate(self, size: int) -> tuple[Any, int]:
        buffer = self._torch.empty(size, dtype=self._torch.uint8, device=self.index)
        return buffer, buffer.data_ptr()

    def stream(self) -> int:
        # The public way builds a Stream, which takes as long as packing a small batch.
        quickly = getattr(self._torch._C, "_cuda_getCurrentRawStream", None)
        return int(
            quickly(self.index)
            if quickly
            else self._torch.cuda.current_stream(self.index).cuda_stream
        )

    def current(self, pool_index: int) -> AbstractContextManager[Any]:
        if self.index == pool_index == self._torch.cuda.current_device():
            return _ALREADY_CURRENT
        return self._switched()

    @contextmanager
    def _switched(self) -> Iterator[None]:
        with self._torch.cuda.device(self.index):
            self._torch.cuda.set_device(self.index)  # binds the context even if nothing changes
            yield

    def view(self, buffer: Any, dtype: str, shape: Sequence[int]) -> Any:
        return buffer.view(getattr(self._torch, dtype)).view(shape)


class CupyGpu:
    def __init__(self, index: int | None) -> None:
        self._cupy = cupy = sys.modules["cupy"]
        self.index = cupy.cuda.runtime.getDevice() if index is None else index

    def allocate(self, size: int) -> tuple[Any, int]:
        with self._cupy.cuda.Device(self.index):
            buffer = self._cupy.empty(size, "uint8")
        return buffer, buffer.data.ptr

    def stream(self) -> int:
        return int(self._cupy.cuda.get_current_stream(self.index).ptr)

    @contextmanager
    def current(self, pool_index: int) -> Iterator[None]:
        with self._cupy.cuda.Device(self.index) as device:
            device.use()
            yield

    def view(self, buffer: Any, dtype: str, shape: Sequence[int]) -> Any:
        return self._cupy.ndarray(tuple(shape), dtype, memptr=buffer.data)


def _library_for_device(prefer_torch: bool) -> str:
    names = ("torch",) if prefer_torch else ("torch", "cupy")
    for name in names:
        if sys.modules.get(name):
            return name
    for name in names:
        if importlib.util.find_spec(name):
            importlib.import_module(name)
            return name
    raise _core.Error("device memory comes from PyTorch or CuPy, and neither is installed")


def find_gpu(device: Any, prefer_torch: bool = False) -> Gpu | None:
    """Takes "cuda", "cuda:1", an index, or a device of PyTorch or CuPy. None means the host."""
    if type(device).__module__.startswith("cupy"):
        return CupyGpu(device.id)
    index: int | None = None
    if type(device) is int and device >= 0:
        index = device
    elif (name := str(device)) != "cuda":
        if device is None or name == "cpu":
            return None
        if not re.fullmatch(r"cuda:\d+", name):
            raise ValueError(f'device is {device!r}, not "cpu", "cuda" or such as "cuda:1"')
        index = int(name[5:])
    if _library_for_device(prefer_torch) == "cupy":
        return CupyGpu(index)
    cuda = sys.modules["torch"].cuda
    if not cuda.is_initialized() and not cuda.is_available():
        raise _core.Error(f"device is {device!r}, but PyTorch sees no GPU")
    return TorchGpu(index)


def in_use() -> Gpu | None:
    """PyTorch's or else CuPy's current GPU, if either is at work."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return TorchGpu(None)
    return CupyGpu(None) if sys.modules.get("cupy") else None


def ready(gpu: Gpu, pool: Pool) -> AbstractContextManager[Any]:
    """Surrounds the library's calls for that GPU."""
    if pool._gpu_index is None:
        raise _core.Error(
            "the pool's backend is host, so it cannot reach a GPU: pinalloc was built without the "
            "CUDA Toolkit, or the pool's options ask for it"
        )
    return gpu.current(pool._gpu_index)
