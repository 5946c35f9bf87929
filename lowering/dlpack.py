"""Arguments that are NumPy arrays, or other tensors that speak DLPack."""

from typing import Any

import numpy as np
import torch

from lowering.errors import ArgumentError


def as_tensor(value: Any, name: str, is_written: bool) -> Any:
    """A torch tensor on the same memory where that can be. What is no tensor stays as it is."""
    if isinstance(value, torch.Tensor) or not hasattr(value, "__dlpack__"):
        return value
    # PyTorch has no read-only tensors, and aborts on a negative stride.
    is_array = isinstance(value, np.ndarray)
    can_share = not is_array or (
        value.flags.writeable
        and value.flags.aligned
        and value.dtype.isnative
        and all(stride >= 0 and stride % (value.itemsize or 1) == 0 for stride in value.strides)
    )
    if is_written and not (is_array and can_share):
        raise ArgumentError(
            f"argument '{name}': the model writes to it, so it must be a torch tensor or a plain, "
            "writable NumPy array"
        )
    try:
        if not can_share:
            value = np.array(value, value.dtype.newbyteorder("="), order="C")
        return torch.from_numpy(value) if is_array else torch.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"argument '{name}' cannot be read as a tensor: {error}") from error
