"""PyTorch's loader, with collate() for its collation and prefetch()'s uploads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch.utils.data

from pinalloc._pool import Pool
from pinalloc.torch._collate import Collate, collate
from pinalloc.torch._lookahead import DEFAULT_DEPTH, iterate_collated
from pinalloc.torch._ragged import OPTIONS, PassedThrough, RaggedCollate

T_co = TypeVar("T_co", covariant=True)

COLLATE_FN_POSITION = 6
STAYS_ON_HOST = (np.ndarray, PassedThrough)


def _ragged_in(collate_fn: Any) -> RaggedCollate | None:
    inner = collate_fn.collate_fn if isinstance(collate_fn, Collate) else collate_fn
    return inner if isinstance(inner, RaggedCollate) else None


class _WithCollateFn:
    """The loader as PyTorch's iterator should see it, while its attributes stay the user's."""

    pin_memory = False

    def __init__(self, loader: Any, collate_fn: Callable[[Any], Any]) -> None:
        self._loader = loader
        self.collate_fn = collate_fn

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class DataLoader(torch.utils.data.DataLoader[T_co]):  # type: ignore[misc]
    """torch.utils.data.DataLoader for ragged samples. Batches are pinned whatever `pin_memory` is.

    Samples may be tuples, dicts or dataclasses, to any depth. Each array or list of numbers in
    them becomes a `pinalloc.Batch`, each number a tensor, and the rest, such as strings, a list.
    With a `collate_fn`, its result is delivered as by collate().

    Args:
        device: Such as "cuda": batches arrive there, ready for its current stream. NumPy arrays
            and lists of the samples' own values stay on the host.
        layout: As for `pin_nested()`, "stacked" for a plain tensor of equal items, or "list" to
            pass them through. This, `dtype`, `offsets_dtype` and `pad_value` may be tuples or
            dicts that mirror a sample.
        pool: Its limit covers the batches; the default pool if None.
    """

    collate_fn: Any

    def __init__(
        self,
        *arguments: Any,
        device: Any = None,
        layout: Any = None,
        dtype: Any = None,
        offsets_dtype: Any = None,
        pad_value: Any = None,
        pool: Pool | None = None,
        **named: Any,
    ) -> None:
        super().__init__(*arguments, **named)
        given = next(iter(arguments[COLLATE_FN_POSITION:]), named.get("collate_fn"))
        own = dict(zip(OPTIONS, (layout, dtype, offsets_dtype, pad_value), strict=True))
        own |= {"pool": pool, "device": device}
        # A framework that builds a loader again passes on its collate_fn, with or without options.
        if ragged := _ragged_in(given):
            theirs = ragged.options | {"pool": ragged.pool}
            own |= {name: value for name, value in theirs.items() if own[name] is None}
        self.__dict__.update(own)
        self._collate: tuple[Any, Pool | None, Collate] | None = None  # after what it was made of
        if ragged or (given is None and self.batch_sampler is not None):
            self._set_ragged_collate_fn()
        self._current_collate()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in (*OPTIONS, "pool", "device") and _ragged_in(getattr(self, "collate_fn", None)):
            self._set_ragged_collate_fn()

    def _gpu(self) -> Any:
        return None if str(self.device) == "cpu" else self.device

    def _set_ragged_collate_fn(self) -> None:
        options = {name: getattr(self, name) for name in OPTIONS}
        ragged = RaggedCollate(options, self.pool, marks_lists=self._gpu() is not None)
        if not ragged.is_like(_ragged_in(self.collate_fn)):
            self.collate_fn = collate(ragged, pool=self.pool)

    def _current_collate(self) -> Collate:
        """The same one for every epoch, because it owns the memory that workers write to."""
        function, pool, made = self.collate_fn, self.pool, self._collate
        for name in () if _ragged_in(function) else OPTIONS:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} has no effect with a collate_fn, or with batch_size=None")
        if made is None or made[0] is not function or made[1] is not pool:
            made = self._collate = function, pool, collate(function, pool=pool)
        return made[2]

    def _get_iterator(self) -> Any:
        function = self._current_collate()
        # Without workers this loader may itself be in a worker, which must not get a stand-in.
        loader = _WithCollateFn(self, function if self.num_workers else function._collate_here)
        return torch.utils.data.DataLoader._get_iterator(loader)

    def __iter__(self) -> Iterator[Any]:
        # Without workers, fetching ahead would change the order in which random numbers are drawn.
        depth = DEFAULT_DEPTH if self.num_workers else 0
        function = self._current_collate()
        return iterate_collated(super().__iter__, function, self._gpu(), depth, STAYS_ON_HOST)
