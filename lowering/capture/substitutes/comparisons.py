"""Comparisons that give Python a bool, which may then stay symbolic, as in an `assert`."""

from typing import Any

import torch
from torch import Tensor

from lowering.capture.substitutes.registry import substitute


@substitute(torch.equal, Tensor.equal)
def equal(input: Tensor, other: Tensor) -> Any:
    return input.shape == other.shape and (input == other).all().item()


@substitute(torch.allclose, Tensor.allclose)
def allclose(*args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()
