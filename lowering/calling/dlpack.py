"""Arguments that are NumPy arrays, or other tensors that speak DLPack."""

from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import DLDeviceType

from lowering.errors import ArgumentError

# CUDA's own 0 could also mean each thread's default stream, so DLPack forbids it.
_LEGACY_DEFAULT_STREAM = 1


def as_tensor(value: Any, name: str, is_written: bool) -> Any:
    """A torch tensor on the same memory where that can be. What is no tensor stays as it is."""
    if isinstance(value, torch.Tensor) or not (
        hasattr(value, "__dlpack__") or isinstance(value, np.generic)
    ):
        return value
    is_array = isinstance(value, np.ndarray | np.generic)
    if is_written and not (is_array and _can_share(value)):
        raise ArgumentError(
            f"argument '{name}': the model writes to it, so it must be a torch tensor or a plain, "
            "writable NumPy array"
        )
    try:
        return _from_array(value) if is_array else _from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"argument '{name}' cannot be read as a tensor: {error}") from error


def _can_share(array: Any) -> bool:
    """PyTorch has no read-only tensors, and no negative strides."""
    return bool(
        array.flags.writeable
        and array.flags.aligned
        and array.dtype.isnative
        and all(stride >= 0 and stride % (array.itemsize or 1) == 0 for stride in array.strides)
    )


def _from_array(array: Any) -> torch.Tensor:
    if not _can_share(array):
        array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":  # That of ml_dtypes.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _from_dlpack(value: Any) -> torch.Tensor:
    from lowering._runtime import has_negative_stride

    stream = _reading_stream(value)
    request = {} if stream is None else {"stream": stream}
    try:
        capsule = value.__dlpack__(**request, max_version=(1, 0))
    except TypeError:  # The producer predates versions.
        capsule = value.__dlpack__(**request)
    if not has_negative_stride(capsule):  # On which PyTorch would abort.
        return torch.from_dlpack(capsule)
    if stream is not None:
        raise BufferError("it is on a GPU and has a negative stride; pass a contiguous copy")
    return _from_array(np.from_dlpack(value))


def _reading_stream(value: Any) -> int | None:
    """For an array on a GPU, the stream that its producer must make wait until it is written."""
    kind, index = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, 0)
    if kind != DLDeviceType.kDLCUDA:
        return None
    try:
        return torch.cuda.current_stream(index).cuda_stream or _LEGACY_DEFAULT_STREAM
    except AssertionError as error:  # From a build without CUDA.
        raise BufferError(f"it is on cuda:{index}: {error}") from error
