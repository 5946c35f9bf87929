"""A call is made with PyTorch's tensors or, so that serving needs no torch, with NumPy's arrays.

`torch_tensors` and `numpy_arrays` define the same names. What loads and calls an artifact takes
from them all in which the two differ.
"""

import functools
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from lowering.calling import numpy_arrays
from lowering.support.imports import large_imports

# Of either framework. Code that uses them is checked against PyTorch's.
if TYPE_CHECKING:
    import torch

    Tensor = torch.Tensor
    Device = torch.device
    DType = torch.dtype
else:
    Tensor = Device = DType = Any


@functools.cache
def named(name: str) -> ModuleType:
    if name == "numpy":
        return numpy_arrays
    with large_imports():
        from lowering.calling import torch_tensors
    return torch_tensors


def of(tensor: Any) -> ModuleType:
    return named("numpy" if isinstance(tensor, np.ndarray) else "torch")


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def address(tensor: Any) -> int:
    return tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data_ptr()


def strides(tensor: Any) -> tuple[int, ...]:
    """In elements."""
    if isinstance(tensor, np.ndarray):
        return tuple(step // tensor.itemsize for step in tensor.strides)
    return tensor.stride()


def is_contiguous(tensor: Any) -> bool:
    return tensor.flags.c_contiguous if isinstance(tensor, np.ndarray) else tensor.is_contiguous()
