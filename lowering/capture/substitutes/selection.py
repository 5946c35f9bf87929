"""Ops that pick elements by their values."""

from typing import Any

import torch

from lowering.capture.substitutes.registry import substitute


@substitute(torch.masked_select, torch.Tensor.masked_select)
def masked_select(input: torch.Tensor, mask: torch.Tensor, **rest: Any) -> torch.Tensor:
    """Export asserts that the result is no larger than `input`, though the mask may widen that."""
    if input.dim() < mask.dim() or any(type(size) is not int or size == 1 for size in input.shape):
        input, mask = torch.broadcast_tensors(input, mask)
    return torch.masked_select(input, mask, **rest)
