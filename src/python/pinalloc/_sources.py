"""Turns what pin_nested() is given for one field into one or two fields of the C library."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any

import numpy as np

from pinalloc import _arrow, _columns, _core, _dtypes, _fields
from pinalloc._arrow import Stored, Table
from pinalloc._convert import INTEGERS
from pinalloc._indices import Indices, check_range

Fields = tuple[_core.Field, ...]  # the items, and then the outer table if there are two levels


def _yields_numbers(source: Any) -> bool:
    """True for a pandas Series or a column of `datasets`, but not for pyarrow's own arrays."""
    if not isinstance(source, Sized) or not isinstance(source, Iterable):
        return False
    if isinstance(source, Iterator) or type(source).__module__.startswith("pyarrow."):
        return False
    first = next(iter(source), None)
    return isinstance(first, (*_fields.PLAIN, np.ndarray, np.generic)) or _dtypes.is_tensor(first)


def _token_ids(source: Any) -> Stored | None:
    """A column of `datasets` in which Python sees integers, or lists of them."""
    if _arrow.is_dataset_column(source) and source.source._format_type is None:
        with suppress(TypeError):
            stored = _arrow.from_dataset_column(source.source, source.column_name, "")
            column = stored.column
            if column.inner is None and column.dtype in INTEGERS and column.dtype != "uint64":
                return stored
    return None


def open_source(source: Any, name: str, is_plain_call: bool) -> Stored | Table | None:
    """None if the source is read item by item.

    Without indices, `convert` or `levels`, a sequence of numbers is read as iterating shows it,
    even if it stores a narrower dtype.
    """
    if is_plain_call:
        is_arrow = _arrow.is_dataset_column(source) or _arrow.has_arrow_interface(source)
        if is_arrow and _yields_numbers(source):
            return None
    return _columns.stored_in(source, name)


def _from_stored(stored: Stored, indices: Indices | None, name: str) -> Fields:
    if stored.order is not None:
        if indices is not None:
            check_range(indices, len(stored.order), name)
        indices = (stored.order if indices is None else stored.order[indices]).astype(np.int64)
    field = _core.Field()
    field.pick(stored.column, indices, name)
    fields: Fields = (field,)
    if stored.column.inner is not None:
        fields = (_core.Field(), field)
        fields[0].pick_inner(field)
    if stored.as_torch:
        fields[0].use_torch()
    return fields


def _from_samples(source: Any, indices: Indices | None, dtype: str | None, name: str) -> Fields:
    samples = []
    for i, sample in enumerate(_fields.picked_items(source, indices, name)):
        if not _fields.is_list_of_items(sample) or getattr(sample, "ndim", 1) == 0:
            raise TypeError(
                f"{name}item {i} is of type {type(sample).__name__}, but with two levels each is "
                "a list of items"
            )
        samples.append(tuple(sample))
    sizes = [len(sample) for sample in samples]
    offsets = np.cumsum([0, *sizes], dtype=np.int64)
    try:
        inner = _fields.from_items(itertools.chain.from_iterable(samples), dtype, name)
    except (TypeError, ValueError) as error:
        if not (found := re.match(rf"{re.escape(name)}item (\d+)", str(error))):
            raise
        sample = np.searchsorted(offsets, int(found[1]), "right") - 1
        place = f"{name}item {sample}[{int(found[1]) - offsets[sample]}]"
        raise type(error)(place + str(error)[found.end() :]) from None
    inner.set_groups(sizes)
    outer = _core.Field()
    outer.pick(_core.Column.of_arrays(np.empty((offsets[-1], 0), "u1"), offsets, name), None, name)
    return inner, outer


def make_fields(
    source: Any,
    indices: Indices | None,
    name: str,
    convert: Any = None,
    levels: Any = None,
    dtype: Any = None,
    **options: Any,
) -> Fields:
    """`name` starts each error message. The `options` are those of `_fields.finish()`."""
    if type(source) is list and levels is None:  # small calls are bound by their number of steps
        return (
            _fields.make_field(
                source, name, dtype=dtype, indices=indices, convert=convert, **options
            ),
        )
    if levels not in (None, 1, 2):
        raise ValueError(f"{name}levels is {levels!r}, not 1 or 2")
    if dtype is not None:
        dtype = _dtypes.name_of(dtype)
    is_plain_call = indices is None and convert is None and levels is None
    stored = open_source(source, name, is_plain_call)
    if isinstance(stored, dict):
        raise TypeError(f"{name}it is a table of {list(stored)}: give each column its own field")
    if stored is None and is_plain_call and dtype is None and (ids := _token_ids(source)):
        stored, convert = ids, "int64"  # the batch that its lists would give, at a column's speed
    if stored is None and levels != 2:
        options |= {"dtype": dtype, "indices": indices, "convert": convert}
        return (_fields.make_field(source, name, **options),)
    if stored is None:
        fields = _from_samples(source, indices, dtype, name)
    elif dtype is not None and is_plain_call and stored.size == 0 and stored.column.inner is None:
        fields = (_fields.from_items((), dtype, name),)  # as [], it takes any dtype
    else:
        fields = _from_stored(stored, indices, name)
    if levels is not None and levels != len(fields):
        raise ValueError(f"{name}levels is {levels}, but the column has {len(fields)}")
    if len(fields) == 2:
        batch_size = options.pop("batch_size", None)  # it counts samples, as in the fields beside
        _fields.finish(
            fields[1], name, offsets_dtype=options.get("offsets_dtype"), batch_size=batch_size
        )
    _fields.finish(fields[0], name, dtype=dtype, convert=convert, **options)
    return fields
