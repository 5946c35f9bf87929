"""What the targets that take NumPy arrays and portable artifacts share."""

from typing import Any

import numpy as np
import torch

PORTABLE_VERSION = "1.15.0"


def to_numpy(tensor: torch.Tensor) -> "np.ndarray[Any, Any]":
    if tensor.dtype != torch.bfloat16:
        return tensor.numpy()
    import ml_dtypes

    return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)


def from_numpy(array: "np.ndarray[Any, Any]") -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
