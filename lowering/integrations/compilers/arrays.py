"""What the targets that take NumPy arrays and portable artifacts share."""

from typing import Any

import numpy as np
import torch

from lowering.calling.frameworks import dtype_name
from lowering.calling.torch_tensors import ML_DTYPES

PORTABLE_VERSION = "1.15.0"


def to_numpy(tensor: torch.Tensor) -> "np.ndarray[Any, Any]":
    if (name := dtype_name(tensor.dtype)) not in ML_DTYPES:
        return tensor.numpy()
    import ml_dtypes

    bits = tensor.view(torch.int8 if tensor.itemsize == 1 else torch.int16)
    return bits.numpy().view(getattr(ml_dtypes, name))
