"""The contents of a batch as it was packed: one field of a block, or of its copy on a GPU."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pinalloc import _core, _dtypes, _gpus
from pinalloc._cached import cached_property
from pinalloc._fields import JAGGED, LAYOUTS, PADDED
from pinalloc._form import Form, Tables, lengths_of
from pinalloc._memory import DeviceMemory, HostMemory
from pinalloc._pool import Pool, default_pool

DEVICE_ALIGNMENT = 256


def _untraced(compute: Callable[[Any], Any]) -> Any:
    """A cached property that torch.compile() takes for an input, and does not trace into.

    It cannot trace the extension, and views are too costly to make before they are wanted. It
    evaluates a property by itself only if the getter is of a built-in type.
    """
    name = compute.__name__

    def get(self: Any) -> Any:
        known = vars(self)
        # Threads that race all get the first result.
        return known[name] if name in known else known.setdefault(name, compute(self))

    return property(_core.instance_method(get))


def _untraced_array(compute: Callable[[Any], Any]) -> Any:
    """As _untraced(), but made outside inference mode.

    torch.compile() leaves that mode while it traces, and would compile again for the next batch.
    """

    @wraps(compute)
    def outside(self: Any) -> Any:
        if (torch := sys.modules.get("torch")) is None or not torch.is_inference_mode_enabled():
            return compute(self)
        with torch.inference_mode(False):
            return compute(self)

    return _untraced(outside)


class Packed:
    def __init__(
        self,
        memory: HostMemory | DeviceMemory,
        field: int,
        parts: _core.Parts,
        as_torch: bool,
        pads_left: bool = False,
    ) -> None:
        self.memory = memory
        self.field = field
        self.parts = parts
        self.as_torch = as_torch
        self.pads_left = pads_left  # the block's header does not say so

    def at(self, memory: DeviceMemory) -> Packed:
        """The same field in a copy of its bytes."""
        return Packed(memory, self.field, self.parts, self.as_torch, self.pads_left)

    @_untraced
    def form(self) -> Form:
        return Form(LAYOUTS[self.parts.layout], self.parts.ndim, self.pads_left)

    @_untraced
    def dtype(self) -> str:
        return self.parts.dtype

    @_untraced
    def device(self) -> str:
        return "cpu" if isinstance(self.memory, HostMemory) else f"cuda:{self.memory.gpu.index}"

    @_untraced
    def shape(self) -> tuple[int, ...]:
        return tuple(self.parts.shape)

    @_untraced
    def count(self) -> int:
        """Spare slots count as items."""
        return self.parts.slots

    @_untraced
    def max_length(self) -> int:
        return self.parts.max_rows

    def _table(self, name: str) -> tuple[int, str, tuple[int, ...]] | None:
        """Its position, dtype and shape; None if the layout lacks it."""
        parts = self.parts
        if name == "offsets" and parts.layout != PADDED:
            return (
                parts.offsets_at,
                "int32" if parts.narrow_offsets else "int64",
                (parts.slots + 1,),
            )
        if name == "sizes" and parts.layout != JAGGED:
            return parts.sizes_at, "int64", (parts.slots, parts.ndim)
        return None

    @cached_property
    def tables(self) -> Tables:
        """Copies, since torch.compile() fails on an array whose base is a bytes object."""
        parts, offsets, sizes = self.parts, None, None
        are_equal = parts.listed < parts.slots
        if parts.layout != PADDED:
            offsets = np.frombuffer(parts.offsets, "i4" if parts.narrow_offsets else "i8").copy()
            if are_equal:
                offsets = (
                    np.arange(parts.slots + 1, dtype=offsets.dtype).clip(0, parts.count)
                    * offsets[1]
                )
        if parts.layout != JAGGED:
            sizes = np.frombuffer(parts.sizes, np.int64).reshape(parts.listed, parts.ndim).copy()
            if are_equal:
                sizes = sizes.repeat(parts.slots, axis=0)
                sizes[parts.count :] = 0
        return Tables(offsets, sizes)

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        return lengths_of(self.form, self.tables)

    def view(self, name: str, as_torch: bool) -> Any:
        """A new view of the values or of a table; None for a table that the layout lacks."""
        parts = self.parts
        if name == "values":
            return self.memory.array(parts.values_at, parts.dtype, parts.shape, as_torch)
        table = self._table(name)
        return None if table is None else self.memory.table(*table, as_torch)

    @_untraced_array
    def values(self) -> Any:
        return self.view("values", self.as_torch)

    @_untraced_array
    def offsets(self) -> Any:
        return self.view("offsets", self.as_torch)

    @_untraced_array
    def sizes(self) -> Any:
        return self.view("sizes", self.as_torch)

    @cached_property
    def torch_offsets(self) -> Any:
        """Cached, because PyTorch combines jagged tensors only if they share one offsets object."""
        return self.offsets if self.as_torch else self.view("offsets", as_torch=True)

    @_untraced_array
    def cu_seqlens(self) -> Any:
        import torch

        return self.torch_offsets.to(torch.int32)

    def is_pinned(self) -> bool:
        return isinstance(self.memory, HostMemory) and self.memory.block.pinned

    def span(self) -> tuple[int, int]:
        """The start and the end of the bytes that a GPU needs."""
        parts = self.parts
        first = min(at for at in (parts.offsets_at, parts.sizes_at, parts.values_at) if at > 0)
        # No table may start the buffer, since torch.save() tells storages apart by their address.
        start = (first - 1) // DEVICE_ALIGNMENT * DEVICE_ALIGNMENT
        tables = filter(None, map(self._table, ("offsets", "sizes")))
        ends = (at + math.prod(shape) * _dtypes.size_of(dtype) for at, dtype, shape in tables)
        return start, max(parts.values_at + parts.values_bytes, *ends)

    def to(self, device: Any, non_blocking: bool) -> Packed:
        gpu = _gpus.find_gpu(device, self.as_torch)
        if ("cpu" if gpu is None else f"cuda:{gpu.index}") == self.device:
            return self
        if gpu is None:
            return self.copied_to_host(default_pool)
        if not isinstance(self.memory, HostMemory):
            return self.copied_to_host(default_pool).to(device, non_blocking)
        uploaded = self.at(self.memory.upload(gpu, *self.span()))
        if not non_blocking:
            self.memory.block.wait()
        return uploaded

    def _item_shapes(self) -> NDArray[np.int64]:
        parts = self.parts
        if parts.layout != JAGGED:
            shapes: NDArray[np.int64] = self.tables.sizes
        elif parts.ndim == 0:
            shapes = np.empty((parts.count, 0), np.int64)
        else:
            shapes = np.tile(np.array(parts.shape, np.int64), (self.count, 1))
            shapes[:, 0] = lengths_of(self.form, self.tables)
        return shapes[: parts.count]

    def reserved(self, pool: Pool, dtype: str, as_torch: bool) -> Packed:
        """A new block with this field's tables, and room for its values as `dtype`."""
        old = self.parts
        kind = dtype, old.layout, old.narrow_offsets
        block = _core.reserve_batch(pool._handle, *kind, self._item_shapes(), self.count, old.shape)
        return Packed(HostMemory(block, pool), 0, block.parts()[0], as_torch, self.pads_left)

    def copied_to_host(self, pool: Pool) -> Packed:
        """This field alone, in a new block. It waits for a download."""
        new = self.reserved(pool, self.dtype, self.as_torch)
        assert isinstance(new.memory, HostMemory)
        block, parts = new.memory.block, new.parts
        values = block.as_bytes(expose=False)[parts.values_at :][: parts.values_bytes]
        self.memory.read_into(values, self.parts.values_at, pool)
        return new

    def __deepcopy__(self, memo: dict[int, Any]) -> Packed:
        return self.copied_to_host(default_pool).to(self.device, non_blocking=False)

    def stored(self) -> bytes:
        """This field alone, in the stored format, where padding is always on the right."""
        memory = self.memory
        if isinstance(memory, DeviceMemory) or self.pads_left or len(memory.block.parts()) > 1:
            memory = self.copied_to_host(default_pool).memory
            assert isinstance(memory, HostMemory)
        if self.pads_left:
            _core.move_padding(memory.block, 0, False)
        return memory.block.as_bytes(expose=False).tobytes()

    @classmethod
    def from_stored(cls, stored: bytes, as_torch: bool, pads_left: bool) -> Packed:
        block = _core.Block.open_copy(default_pool._handle, np.frombuffer(stored, np.uint8))
        if pads_left:
            _core.move_padding(block, 0, True)
        return cls(HostMemory(block, default_pool), 0, block.parts()[0], as_torch, pads_left)
