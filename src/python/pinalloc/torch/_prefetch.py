"""prefetch(), and the objects that stand in for the loaders that it wraps."""

from __future__ import annotations

import copy
import dataclasses
import operator
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Generic, TypeVar

from torch.utils.data import DataLoader

from pinalloc import _gpus
from pinalloc._tree import slots_of
from pinalloc.torch._collate import collate, collate_for, is_worker_process
from pinalloc.torch._lookahead import DEFAULT_DEPTH, Epoch, Feed, Source
from pinalloc.torch._report import Report

T_co = TypeVar("T_co", covariant=True)

# The loaders of these packages yield what their collate_fn returned, and keep no reference to it.
KNOWN_PACKAGES = ("torch.", "torchdata.", "pinalloc.")
# A wrapper shares every attribute with its DataLoader but these.
OWN_ATTRIBUTES = ("collate_fn", "pin_memory", "_iterator_cell", "_initial_iter_for_state_dict")
WRAPPER_ATTRIBUTES = ("_wrapped", "_feed", "_loaders_collate_fn")

# Persistent workers last as long as their loader, even if it is wrapped anew in every epoch.
_iterator_cells: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


class Prefetcher(Generic[T_co]):
    """What prefetch() returns. It has the wrapped loader's attributes and methods too."""

    __slots__ = ()
    _wrapped: Any
    _feed: Feed

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError

    def report(self) -> Report:
        """The time waited for data, and the bytes and rate of uploads. Print it."""
        return dataclasses.replace(self._feed.report)

    def _method(self, name: str) -> Callable[..., Any]:
        """One of the loader's own."""
        raise NotImplementedError

    def _forget_fetched(self) -> None:
        self._feed.states = deque()  # a running epoch is of the old state, and keeps its own

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return prefetch, (self._wrapped, self._feed.device, self._feed.depth)

    def __copy__(self) -> Prefetcher[T_co]:
        return prefetch(copy.copy(self._wrapped), self._feed.device, self._feed.depth)

    def __repr__(self) -> str:
        return f"prefetch({self._wrapped!r}, {self._feed.device!r}, depth={self._feed.depth})"


def _state_dict(self: Prefetcher[Any], *arguments: Any, **named: Any) -> Any:
    """The loader's state after the last batch that was yielded."""
    if not self._feed.states:
        return self._method("state_dict")(*arguments, **named)
    if arguments or named:
        raise TypeError("state_dict() takes no arguments while batches are fetched ahead")
    return self._feed.states[0].result()


def _load_state_dict(self: Prefetcher[Any], *arguments: Any, **named: Any) -> Any:
    result = self._method("load_state_dict")(*arguments, **named)
    self._forget_fetched()
    return result


def _methods_for(loader: Any) -> dict[str, Any]:
    """Frameworks ask whether these exist, so a wrapper has only those that its loader has."""
    methods = {"state_dict": _state_dict, "load_state_dict": _load_state_dict}
    return {name: method for name, method in methods.items() if callable(getattr(loader, name, 0))}


def _state_getter(loader: Any, copies: bool) -> Callable[[], Any] | None:
    get_state = getattr(loader, "state_dict", None)
    if not callable(get_state):
        return None
    return (lambda: copy.deepcopy(get_state())) if copies else get_state


class _OfDataLoader(Prefetcher[T_co]):
    """A base beside the loader's class. An instance has the loader's very __dict__."""

    __slots__ = ()
    collate_fn: Any
    num_workers: int
    _loaders_collate_fn: Any  # as it was when collate_fn was made of it
    _iterator_cell: list[Any]

    @property
    def _iterator(self) -> Any:
        return self._iterator_cell[0]

    @_iterator.setter
    def _iterator(self, iterator: Any) -> None:
        self._iterator_cell[0] = iterator

    def _method(self, name: str) -> Callable[..., Any]:
        return getattr(super(), name)  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[T_co]:
        if self._wrapped.collate_fn is not self._loaders_collate_fn:
            self._loaders_collate_fn = self._wrapped.collate_fn
            self.collate_fn = collate_for(self._wrapped)
        # It may have been set on the wrapper too.
        self.collate_fn = function = collate(self.collate_fn)
        if self.num_workers == 0 and is_worker_process():  # a dataset's own loader
            self.collate_fn = function.collate_fn
        kind, loader = type(self._wrapped), super(Prefetcher, self)
        steps = (kind.__iter__, kind._get_iterator)
        is_collated = all(step.__module__.startswith(KNOWN_PACKAGES) for step in steps)
        from_workers = is_collated and self.num_workers > 0
        get_state = _state_getter(loader, copies=not from_workers)
        pinner = function._memory.pinner if is_collated else None
        source = Source(partial(kind.__iter__, self), pinner, from_workers, get_state)
        return Epoch(source, self._feed)

    def __del__(self) -> None:
        """What the loader's class would release here still belongs to the loader."""


def _wrap_data_loader(loader: Any, feed: Feed) -> Any:
    kind = type(loader)
    device, depth = feed.device, feed.depth

    def rebuild(_: type, *arguments: Any, **named: Any) -> Any:
        """Lightning calls a loader's class to give it another sampler."""
        rebuilt = prefetch(kind(*arguments, **named), device, depth)
        rebuilt._feed.report = feed.report  # the user has only the first wrapper
        return rebuilt

    members = {"__slots__": (*WRAPPER_ATTRIBUTES, *OWN_ATTRIBUTES), "__new__": rebuild}
    members |= _methods_for(kind)
    wrapper: Any = object.__new__(
        type(f"Prefetched{kind.__name__}", (_OfDataLoader, kind), members)
    )
    cell: list[Any] = [None]
    if loader.persistent_workers:
        with suppress(TypeError):  # a loader that compares by value has no hash
            cell = _iterator_cells.setdefault(loader, cell)
    values = vars(loader), loader, feed, loader.collate_fn, collate_for(loader), False, cell, False
    for name, value in zip(("__dict__", *WRAPPER_ATTRIBUTES, *OWN_ATTRIBUTES), values, strict=True):
        object.__setattr__(wrapper, name, value)
    if getattr(loader, "_initial_iter_for_state_dict", False):
        wrapper.load_state_dict(loader.state_dict())  # a loaded state is in that iterator by now
    return wrapper


def _is_one_shot(loader: Any) -> bool:
    """Whether it is an iterator that iter() does not rewind."""
    code = getattr(getattr(type(loader), "__iter__", None), "__code__", None)
    return isinstance(loader, Iterator) and (code is None or not code.co_names)


class _OfIterable(Prefetcher[T_co]):
    __slots__ = ("_epoch", "_feed", "_wrapped")
    _epoch: Epoch | None  # kept if the batches fetched ahead cannot be had again

    def __init__(self, loader: Any, feed: Feed) -> None:
        self._wrapped, self._feed, self._epoch = loader, feed, None

    def _method(self, name: str) -> Callable[..., Any]:
        return getattr(self._wrapped, name)  # type: ignore[no-any-return]

    def _forget_fetched(self) -> None:
        if self._epoch is None:
            super()._forget_fetched()
        else:
            self._epoch.forget_fetched()

    def _new_epoch(self, start: Callable[[], Iterator[Any]]) -> Epoch:
        return Epoch(Source(start, get_state=_state_getter(self._wrapped, copies=True)), self._feed)

    def __iter__(self) -> Iterator[T_co]:
        loader = self._wrapped
        if _is_one_shot(loader):
            return self._running_epoch()
        epoch = self._new_epoch(partial(iter, loader))
        self._epoch = epoch if isinstance(loader, Iterator) else None
        return epoch

    def _running_epoch(self) -> Epoch:
        if self._epoch is None or self._epoch.has_ended:
            loader = self._wrapped
            self._epoch = self._new_epoch(lambda: loader)
        return self._epoch

    def __getattr__(self, name: str) -> Any:
        if name in _OfIterable.__slots__:
            raise AttributeError(name)
        return getattr(self._wrapped, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _OfIterable.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._wrapped, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._wrapped, name)


def _wrap_iterable(loader: Any, feed: Feed) -> Any:
    members = {"__slots__": (), **_methods_for(loader)}
    if hasattr(type(loader), "__len__"):
        members["__len__"] = lambda self: len(self._wrapped)
    if isinstance(loader, Iterator):
        members["__next__"] = lambda self: next(self._running_epoch())
    return type(f"Prefetched{type(loader).__name__}", (_OfIterable,), members)(loader, feed)


def _checked_depth(loader: Any, device: Any, depth: Any) -> int:
    try:
        ahead = operator.index(depth)
    except TypeError:
        raise TypeError(f"depth must be a number of batches, not {depth!r}") from None
    if ahead < 0:
        raise ValueError(f"depth is negative: {ahead}")
    if ahead and device is not None and hasattr(type(loader), "end_of_dataloader"):
        warnings.warn(
            "pinalloc fetches nothing ahead from a loader that Accelerate has prepared, because "
            "gradient accumulation and gather_for_metrics() would see its end too early. Give "
            "the loader collate_fn=pinalloc.torch.collate() instead, or pass depth=0",
            stacklevel=3,
        )
        return 0
    return ahead


def prefetch(
    loader: Iterable[T_co], device: Any = None, depth: int = DEFAULT_DEPTH
) -> Prefetcher[T_co]:
    """Yields what `loader` yields, on `device`, and uploads beside the current stream's work.

    The result stands in for the loader, and has a report(). A PyTorch DataLoader's workers collate
    into pinned memory, as with collate().

    Args:
        loader: Any iterable of tensors, arrays, or containers and objects of them.
        device: Such as "cuda". With None, batches stay on the host, pinned.
        depth: How many batches are fetched and uploaded ahead of the one in use.
    """
    kind = type(loader)
    if not hasattr(kind, "__iter__") and not hasattr(kind, "__getitem__"):
        raise TypeError(f"loader must be iterable, and a {kind.__name__} is not")
    _gpus.check_device(device)
    feed = Feed(device, _checked_depth(loader, device, depth))
    # isinstance() would be misled by Accelerate's loaders, and slots cannot be shared.
    is_data_loader = issubclass(kind, DataLoader) and not slots_of(kind)
    wrapper: Prefetcher[T_co] = (_wrap_data_loader if is_data_loader else _wrap_iterable)(
        loader, feed
    )
    return wrapper
