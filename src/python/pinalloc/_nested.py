"""pin_nested()."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar, overload

from pinalloc import _core, _gpus
from pinalloc._batch import Batch
from pinalloc._fields import Choices, make_field, reworded
from pinalloc._memory import DeviceMemory, HostMemory
from pinalloc._pool import Pool, pool_or_default

Key = TypeVar("Key")


def pack(
    fields: tuple[_core.Field, ...], names: Sequence[str], gpu: _gpus.Gpu | None, pool: Pool
) -> tuple[_core.Block, HostMemory | DeviceMemory]:
    """The pinned block, and the memory that views should use."""
    try:
        if gpu is None:
            block = _core.Block.pack(pool._handle, fields)
            return block, HostMemory(block, pool)
        size = _core.packed_size(fields)
        buffer, address = gpu.allocate(size)
        with _gpus.ready(gpu, pool):
            block = _core.Block.pack_and_upload(pool._handle, fields, address, size, gpu.stream())
        return block, DeviceMemory(gpu, buffer)
    except (ValueError, OverflowError) as error:
        raise reworded(error, names) from None


def _choices_by_key(keys: Mapping[Any, Any], **options: Any) -> list[Choices]:
    for name, option in options.items():
        if isinstance(option, Mapping) and (unknown := [key for key in option if key not in keys]):
            raise ValueError(f"{name} names {unknown[0]!r}, but the fields are {list(keys)}")
    return [
        Choices(
            **{
                name: option.get(key) if isinstance(option, Mapping) else option
                for name, option in options.items()
            }
        )
        for key in keys
    ]


@overload
def pin_nested(  # type: ignore[overload-overlap]
    items: Mapping[Key, Any],
    *,
    layout: str | Mapping[Key, str] | None = ...,
    device: Any = ...,
    dtype: Any = ...,
    offsets_dtype: Any = ...,
    pad_value: Any = ...,
    pool: Pool | None = ...,
) -> dict[Key, Batch]: ...
@overload
def pin_nested(
    items: Iterable[Any],
    *,
    layout: str | None = ...,
    device: Any = ...,
    dtype: Any = ...,
    offsets_dtype: Any = ...,
    pad_value: Any = ...,
    pool: Pool | None = ...,
) -> Batch: ...
def pin_nested(
    items: Any,
    *,
    layout: Any = None,
    device: Any = None,
    dtype: Any = None,
    offsets_dtype: Any = None,
    pad_value: Any = None,
    pool: Pool | None = None,
) -> Batch | dict[Any, Batch]:
    """Packs items into one pinned block, without the GIL. They may be reused on return.

    Args:
        items: A list of arrays, CPU tensors, buffers, numbers or lists of numbers, or a nested
            tensor. A dict of those gives a dict of batches that share one block, and `layout`,
            `dtype`, `offsets_dtype` and `pad_value` may then be dicts too.
        layout: "jagged" (items differ in their first dimension), "strided" (in any) or "padded".
            By default jagged, or a nested tensor's own.
        device: Such as "cuda": uploads while it packs, on that GPU's current stream.
        dtype: What lists and numbers become. Arrays are never converted.
        offsets_dtype: int64, the default, or int32.
        pad_value: Fills a padded batch; 0 by default.
        pool: The default pool if None.
    """
    pool = pool_or_default(pool)
    if not isinstance(items, Mapping):
        field, as_torch = make_field(items, Choices(layout, dtype, offsets_dtype, pad_value), "")
        block, memory = pack((field,), ("",), _gpus.find_gpu(device, as_torch), pool)
        return Batch._of(memory, 0, block.parts(0), as_torch)

    choices = _choices_by_key(
        items, layout=layout, dtype=dtype, offsets_dtype=offsets_dtype, pad_value=pad_value
    )
    if not items:
        return {}
    names = [f"field {key!r}: " for key in items]
    fields, from_torch = zip(*map(make_field, items.values(), choices, names), strict=True)
    # Labels given as numbers follow the tensors beside them.
    as_torch = any(from_torch)
    block, memory = pack(fields, names, _gpus.find_gpu(device, as_torch), pool)
    return {key: Batch._of(memory, i, block.parts(i), as_torch) for i, key in enumerate(items)}
