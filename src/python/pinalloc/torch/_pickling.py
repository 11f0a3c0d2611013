"""Pickles any object as a loader's queue would, but sets its arrays aside."""

from __future__ import annotations

import io
import pickle
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch

from pinalloc.torch._regions import is_dense_tensor, is_host_batch, is_plain_array

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
REBUILD_DENSE = (torch._utils._rebuild_tensor_v2, torch._utils._rebuild_tensor_v3)


def _leaf(index: int) -> Any:
    """Only its name is used: the unpickler puts its own function in this one's place."""
    raise pickle.UnpicklingError(f"array {index} of this batch is not in its pickle")


def _same(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _as_plain_type(tensor: torch.Tensor, kind: type, requires_grad: bool) -> torch.Tensor:
    if kind is torch.nn.Parameter:
        return torch.nn.Parameter(tensor, requires_grad)
    return tensor.requires_grad_(requires_grad)


def _set_attributes(tensor: torch.Tensor, attributes: dict[str, Any]) -> None:
    vars(tensor).update(attributes)


def _is_only_values(tensor: torch.Tensor) -> bool:
    return not tensor.requires_grad and not vars(tensor) and is_dense_tensor(tensor)


def _can_pickle(value: Any) -> bool:
    try:
        pickle.dumps(value)
    except Exception:
        return False
    return True


class _Pickler(ForkingPickler):
    """pickle calls reducer_override() for no number, text or built-in container, which keeps long
    plain lists fast."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.leaves: list[Any] = []
        self.has_objects = False  # other than tensors that are set aside as they are

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if value is _leaf:
            return NotImplemented
        if kind is torch.Tensor and _is_only_values(value):
            return self._set_aside(value)
        self.has_objects = True
        if issubclass(kind, torch.Tensor):
            return self._reduce_plain(value) if kind in PLAIN_TENSORS else self._reduce_own(value)
        # Sparse, quantized and nested tensors come apart into storages.
        is_private_storage = (
            kind is torch.UntypedStorage
            and value.device.type == "cpu"
            and value.nbytes() > 0
            and not value.is_shared()
        )
        if is_private_storage or is_plain_array(value) or is_host_batch(value):
            return self._set_aside(value)
        return NotImplemented

    def _set_aside(self, leaf: Any) -> Any:
        self.leaves.append(leaf)
        return _leaf, (len(self.leaves) - 1,)

    def _reduce_plain(self, tensor: torch.Tensor) -> Any:
        if not tensor.is_leaf or not (vars(tensor) or is_dense_tensor(tensor)):
            return NotImplemented
        # PyTorch's loader drops attributes, so one that cannot be pickled is no error.
        attributes = {name: value for name, value in vars(tensor).items() if _can_pickle(value)}
        arguments = tensor.detach(), type(tensor), tensor.requires_grad
        return _as_plain_type, arguments, attributes, None, None, _set_attributes

    def _reduce_own(self, tensor: torch.Tensor) -> Any:
        """A subclass's own reduction, with a view in place of what may be a far larger storage."""
        if type(tensor) in self.dispatch_table:
            return NotImplemented
        reduced = tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        is_default = (
            type(tensor).__reduce_ex__ is torch.Tensor.__reduce_ex__
            and reduced[0] is torch._tensor._rebuild_from_type_v2
            and reduced[1][0] in REBUILD_DENSE
        )
        if not is_default:
            return reduced
        with torch._C.DisableTorchFunctionSubclass():
            plain = tensor.as_subclass(torch.Tensor).detach().requires_grad_(tensor.requires_grad)
        _, kind, _, state = reduced[1]
        return reduced[0], (_same, kind, (plain,), state)


class _Unpickler(pickle.Unpickler):
    leaves: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _leaf.__name__):
            return self.leaves.__getitem__
        return super().find_class(module, name)


def dumps(value: Any) -> tuple[bytes, list[Any], bool]:
    """The pickle, the leaves that it refers to, and whether `value` has more than bare tensors,
    numbers, text and built-in containers."""
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.dump(value)
    return file.getvalue(), pickler.leaves, pickler.has_objects


def loads(stream: bytes, leaves: list[Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(stream))
    unpickler.leaves = leaves
    return unpickler.load()
