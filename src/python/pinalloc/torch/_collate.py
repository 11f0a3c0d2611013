"""Splitting samples into fields and a skeleton, and putting a packed batch back into it."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from pinalloc import _core
from pinalloc._batch import Batch
from pinalloc._fields import make_field
from pinalloc._memory import DeviceMemory, HostMemory


@dataclass(frozen=True)
class Slot:
    """Stands in a skeleton for one field."""

    index: int
    form: str  # "batch", "values", "first" (its one item) or "nested"


@dataclass(frozen=True)
class Untouched:
    """Stands in a skeleton for what passes through."""

    value: Any


def _like(model: Any, children: Any) -> Any:
    """A container of the model's kind, from a dict or a list."""
    if isinstance(model, MutableMapping):
        clone = copy.copy(model)
        clone.update(children)
        return clone
    if isinstance(model, tuple) and hasattr(model, "_fields"):
        return type(model)(*children)
    return tuple(children) if isinstance(model, tuple) else children


def map_leaves(tree: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(tree, Mapping):
        return _like(tree, {key: map_leaves(child, change) for key, child in tree.items()})
    if isinstance(tree, (tuple, list)):
        return _like(tree, [map_leaves(child, change) for child in tree])
    return change(tree)


def _number_depth(value: Any) -> int | None:
    """How deep in lists the numbers lie, judged by the ends; None for anything else."""
    if isinstance(value, (numbers.Number, np.bool_)):
        return 0
    if not isinstance(value, (list, range)):
        return None
    depths = {_number_depth(value[0]), _number_depth(value[-1])} if value else {0}
    depth = depths.pop()
    return None if depths or depth is None else depth + 1


def _is_item(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind not in "OSU"
    return hasattr(value, "__dlpack__") or _number_depth(value) is not None


def _is_text(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, (str, bytes)) for word in value)


def _option_at(option: Any, key: Any) -> Any:
    if isinstance(option, Mapping):
        return option.get(key)
    if isinstance(option, (tuple, list)):
        return option[key] if isinstance(key, int) and key < len(option) else None
    return option


def _check_keys(options: dict[str, Any], keys: Sequence[Any], path: str) -> None:
    for name, option in options.items():
        if unknown := [key for key in _keys_of(option) or () if key not in keys]:
            raise ValueError(
                f"{name} names {unknown[0]!r}, but sample{path} has the parts {list(keys)}"
            )


def _keys_of(value: Any) -> list[Any] | None:
    if isinstance(value, Mapping):
        return list(value)
    return list(range(len(value))) if isinstance(value, (tuple, list)) else None


def _can_pack(tensor: Any) -> bool:
    if type(tensor) is not torch.Tensor and not tensor.is_nested:
        return False
    if tensor.device.type != "cpu" or tensor.is_quantized or tensor.requires_grad:
        return False
    if tensor.is_nested:
        return bool(
            tensor.layout == torch.strided or (tensor._ragged_idx == 1 and tensor.lengths() is None)
        )
    return bool(tensor.layout == torch.strided)


@dataclass
class Collated:
    """The fields of one batch. Its methods return the skeleton."""

    fields: list[_core.Field] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def _add(self, items: Any, name: str, form: str, options: dict[str, Any]) -> Slot:
        self.fields.append(make_field(items, name, **options))
        self.names.append(name)
        return Slot(len(self.fields) - 1, form)

    def _add_column(self, items: Sequence[Any], options: dict[str, Any], path: str) -> Slot:
        name = f"sample{path}: "
        _check_keys(options, [], path)
        if _number_depth(items[0]) == 0 or getattr(items[0], "ndim", None) == 0:
            return self._add(items, name, "values", options | {"layout": None})
        if options["layout"] != "stacked":
            return self._add(items, name, "batch", options)
        shapes = [tuple(np.shape(item)) for item in items]
        for i, shape in enumerate(shapes):
            if shape != shapes[0]:
                raise ValueError(
                    f"{name}item {i} has the shape {shape}, but item 0 has {shapes[0]}, "
                    "so they cannot be stacked"
                )
        return self._add(items, name, "values", options | {"layout": "padded"})

    def add_samples(self, samples: Sequence[Any], options: dict[str, Any], path: str = "") -> Any:
        if options["layout"] == "list":
            return Untouched(list(samples))
        # An empty list could be of anything. If all are empty, they count as numbers.
        model = next((sample for sample in samples if not isinstance(sample, list) or sample), [])
        if _is_item(model):
            return self._add_column(samples, options, path)
        keys = _keys_of(model)
        if keys is None or _is_text(model):
            return Untouched(list(samples))
        _check_keys(options, keys, path)
        for i, sample in enumerate(samples):
            if set(_keys_of(sample) or ()) != set(keys):
                raise ValueError(
                    f"sample{path}: item {i} has the parts {_keys_of(sample)}, not {keys}"
                )
        children = {
            key: self.add_samples(
                [sample[key] for sample in samples],
                {name: _option_at(option, key) for name, option in options.items()},
                f"{path}[{key!r}]",
            )
            for key in keys
        }
        if isinstance(model, Mapping):
            return _like(model, children)
        # As in PyTorch's own loader, a plain tuple becomes a list.
        return _like(model if hasattr(model, "_fields") else [], list(children.values()))

    def add_tensors(self, batch: Any) -> Any:
        """For what the user's collate_fn returned."""

        def take(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor) or not _can_pack(leaf):
                return leaf
            try:
                if leaf.is_nested:
                    return self._add(leaf, "", "nested", {})
                return self._add([leaf], "", "first", {"layout": "padded"})
            except (TypeError, ValueError):
                return leaf  # a dtype or a rank that batches lack

        return map_leaves(batch, take)


def assemble(
    skeleton: Any,
    memory: HostMemory | DeviceMemory | None,
    parts: Sequence[_core.Parts],
    finish: Callable[[Any], Any],
) -> Any:
    """`finish` gets the leaves of a collate_fn's result that were not packed."""

    def fill(leaf: Any) -> Any:
        if isinstance(leaf, Untouched):
            return leaf.value
        if not isinstance(leaf, Slot):
            return finish(leaf)
        assert memory is not None
        batch = Batch._of(memory, leaf.index, parts[leaf.index], as_torch=True)
        if leaf.form == "batch":
            return batch
        if leaf.form == "nested":
            return batch.to_torch()
        return batch.values[0] if leaf.form == "first" else batch.values

    return map_leaves(skeleton, fill)


def collate(
    samples: Any, collate_fn: Callable[[Any], Any] | None, options: dict[str, Any]
) -> tuple[Collated, Any]:
    collated = Collated()
    if collate_fn is not None:
        return collated, collated.add_tensors(collate_fn(samples))
    return collated, collated.add_samples(samples, options)
