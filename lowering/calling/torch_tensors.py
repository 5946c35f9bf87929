"""PyTorch's tensors as a call's, and other arrays as those. See `frameworks`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import DLDeviceType

from lowering.calling import containers, numpy_arrays

Tensor = torch.Tensor
CPU = torch.device("cpu")
find_container = containers.find_container
from_capsule = torch.from_dlpack
from_number = torch.tensor
move_axis = torch.movedim
note_writes = torch.autograd.graph.increment_version
ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")  # NumPy has these from that package.
# CUDA's own 0 could also mean each thread's default stream, so DLPack forbids it.
_LEGACY_DEFAULT_STREAM = 1


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := getattr(torch, name), torch.dtype):
        raise ValueError(f"{name!r} is not a dtype")
    return dtype


def is_strided(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its memory holds its values in row-major order, else a copy."""
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj():
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def dense_channels_last(tensor: torch.Tensor) -> torch.Tensor:
    """The same for the order that has dimension 1 last."""
    layout = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    if tensor.is_contiguous(memory_format=layout) and not (
        tensor.is_neg() or tensor._is_zerotensor()
    ):
        return tensor
    return dense(tensor.detach().movedim(1, -1)).movedim(-1, 1)


def snapshot(tensor: torch.Tensor, device: torch.device | None = None) -> torch.Tensor:
    with torch.inference_mode(False):
        return tensor.detach().to(device, memory_format=torch.contiguous_format, copy=True)


def empty_like(tensor: torch.Tensor) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.empty_like(tensor)


def copy_into(tensor: torch.Tensor, values: torch.Tensor) -> None:
    tensor.detach().copy_(values)


def from_bytes(data: np.ndarray, dtype: str, shape: Sequence[int]) -> torch.Tensor:
    if not data.size:
        return torch.empty(shape, dtype=dtype_named(dtype), device=CPU)
    return torch.frombuffer(data, dtype=dtype_named(dtype)).reshape(shape)


def as_tensor(value: Any, name: str, is_written: bool) -> Any:
    """A torch tensor on the same memory where that can be. What is no tensor stays as it is."""
    if isinstance(value, torch.Tensor):
        return value
    convert = _from_array if numpy_arrays.is_array(value) else _from_dlpack
    return numpy_arrays.as_tensor(value, name, is_written, convert)


def _from_array(array: Any) -> torch.Tensor:
    return from_numpy(numpy_arrays.plain(array))


def from_numpy(array: np.ndarray) -> torch.Tensor:
    if (name := array.dtype.name) in ML_DTYPES:
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, name))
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
    return _from_array(value)


def _reading_stream(value: Any) -> int | None:
    """For an array on a GPU, the stream that its producer must make wait until it is written."""
    kind, index = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (None, 0)
    if kind != DLDeviceType.kDLCUDA:
        return None
    try:
        return torch.cuda.current_stream(index).cuda_stream or _LEGACY_DEFAULT_STREAM
    except AssertionError as error:  # From a build without CUDA.
        raise BufferError(f"it is on cuda:{index}: {error}") from error
