"""What a worker returns in place of a batch, and what becomes of it in the loader's process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from pinalloc import _core
from pinalloc.torch import _foreign_copies, _pickling
from pinalloc.torch._arena import MIN_SLOT_BYTES, Arena, Message, Sender, arena_named
from pinalloc.torch._regions import Regions, View, rebuild

MISUSE = (
    "in a worker, pinalloc.torch.collate() returns a stand-in that becomes the batch only in the "
    "loader's process. Make it the outermost step: collate(lambda samples: g(f(samples))), and not "
    "g(collate(f)(samples))"
)


class StandIn:
    __slots__ = ("_is_plain", "_sender", "_stream", "_views")

    def __init__(self, batch: Any, sender: Sender) -> None:
        """Pickles now: the queue's thread would lose an error, and the loader would hang."""
        self._stream, leaves, has_objects = _pickling.dumps(batch)
        layout = Regions(leaves)
        sender.write(layout.regions)
        self._views = layout.views
        self._is_plain = not has_objects and layout.are_whole_tensors()
        self._sender: Sender | None = sender

    def __reduce__(self) -> tuple[Any, ...]:
        sender, self._sender = self._sender, None
        if sender is None:
            raise TypeError(MISUSE)
        return _receive, (sender.send(), self._views, self._stream, self._is_plain)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"no attribute {name!r}: {MISUSE}")

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<{MISUSE}>"

    @classmethod
    def _refuse(cls, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(MISUSE)

    __torch_function__ = __array__ = __copy__ = __deepcopy__ = _refuse
    __getitem__ = __setitem__ = __delitem__ = __iter__ = __len__ = __contains__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __or__ = _refuse


@dataclass(slots=True)
class Received:
    """A batch that lies in its slots, before its arrays are made."""

    arena: Arena
    slots: list[Any]
    message: Message
    views: list[View]
    stream: bytes

    def on_host(self, is_uploaded: bool) -> Any:
        blocks = self.arena.blocks_in(self.slots, self.message, is_uploaded)
        return self.around(rebuild(self.views, blocks, self.arena.pinner.pool))

    def around(self, leaves: list[Any]) -> Any:
        return _pickling.loads(self.stream, leaves)

    def new_tensors(self, allocate: Callable[..., Any], copies: _core.CopyList) -> list[Any]:
        """The leaves of a plain batch, which `copies` will fill straight from the slots."""
        places, addresses = self.message.places, [slot.address for slot in self.slots]
        copies.kept.extend(self.slots)
        tensors: list[Any] = []
        copies.kept.append(tensors)
        for _, region, dtype, shape, strides, *_ in self.views:
            number, at, size = places[region]
            tensors.append(allocate(shape, strides, dtype))
            copies.add(tensors[-1].data_ptr(), addresses[number] + at, size)
        return tensors


def _receive(message: Message, views: list[View], stream: bytes, is_plain: bool) -> Any:
    """Our upload gets a plain batch as it is: making its tensors twice would slow a short step."""
    arena = arena_named(message.arena)
    if arena is None:
        raise TypeError(MISUSE)
    is_uploaded = not _foreign_copies.are_expected(arena.pinner)
    received = Received(arena, arena.receive(message), message, views, stream)
    if is_uploaded and is_plain and bytes not in map(type, received.slots):
        for number in {number for number, _, size in message.places if size > MIN_SLOT_BYTES}:
            arena.pin(received.slots[number])
        return received
    _foreign_copies.prepare_for(arena.pinner)
    return received.on_host(is_uploaded)
