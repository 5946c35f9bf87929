"""NumPy's arrays as a call's tensors. See `frameworks`."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from lowering.errors import ArgumentError, UnsupportedError

Tensor = np.ndarray
CPU = "cpu"
copy_into = np.copyto
empty_like = np.empty_like
from_number = np.asarray
move_axis = np.moveaxis
_DTYPES = {np.dtype(code).name: np.dtype(code) for code in "?bhiqBHIQefdFD"}


def dtype_named(name: str) -> np.dtype:
    if name not in _DTYPES:
        raise UnsupportedError(
            f"the model takes, keeps or returns {name}, which NumPy lacks; load it with torch, or "
            "compile a model that converts to and from float32"
        )
    return _DTYPES[name]


def find_container(*_: Any) -> None:
    """Their classes need torch, so plain containers stand in for all."""


def as_tensor(
    value: Any, name: str, is_written: bool, convert: Callable[[Any], Any] | None = None
) -> Any:
    """An array on the same memory where that can be. What is no tensor stays as it is."""
    if not (hasattr(value, "__dlpack__") or isinstance(value, np.generic)):
        return value
    if is_written and not (
        isinstance(value, np.ndarray) and value.flags.writeable and _is_plain(value)
    ):
        raise ArgumentError(
            f"argument '{name}': the model writes to it, so it must be a plain, writable NumPy "
            "array, or a torch tensor if the model runs with torch"
        )
    try:
        return (convert or plain)(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"argument '{name}' cannot be read as a tensor: {error}") from error


def plain(value: Any) -> np.ndarray:
    array = np.asarray(value) if is_array(value) else np.from_dlpack(value)
    if not _is_plain(array):
        return np.array(array, array.dtype.newbyteorder("="), order="K")
    return array if array.flags.writeable else _writable(array)


def needs_copy(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not _is_plain(value)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def _is_plain(array: np.ndarray) -> bool:
    """Whether a torch tensor could be like it. None has negative strides, for one."""
    return bool(
        array.flags.aligned
        and array.dtype.isnative
        and all(stride >= 0 and stride % (array.itemsize or 1) == 0 for stride in array.strides)
    )


def note_writes(_: Sequence[np.ndarray]) -> None:
    """Only autograd needs to know."""


def is_strided(_: np.ndarray) -> bool:
    return True


def dense(array: np.ndarray) -> np.ndarray:
    return np.require(array, array.dtype, ["C_CONTIGUOUS", "ALIGNED"])


def dense_channels_last(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(dense(np.moveaxis(array, 1, -1)), -1, 1)


def snapshot(array: np.ndarray, device: str | None = None) -> np.ndarray:
    return np.array(array, order="C")


def from_bytes(data: np.ndarray, dtype: str, shape: Sequence[int]) -> np.ndarray:
    """A weight of a type that NumPy lacks stays bytes, which serve as well to prepare it."""
    return data.view(dtype).reshape(shape) if dtype in _DTYPES else data


def from_capsule(capsule: Any) -> np.ndarray:
    """NumPy takes the memory for read-only, since this form of DLPack does not say."""
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: capsule)
    return _writable(np.from_dlpack(producer))


def _writable(array: np.ndarray) -> np.ndarray:
    """The same memory, as DLPack and torch need it even to read."""
    writable = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=writable, owner=array)).view(array.dtype)
