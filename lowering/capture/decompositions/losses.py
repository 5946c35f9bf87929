"""Losses over any number of samples and classes."""

from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import for_dynamic_sizes

aten = torch.ops.aten
_MEAN = 1  # As a `reduction`, between none and sum.


@for_dynamic_sizes(aten.cross_entropy_loss.default)
def cross_entropy_with_probabilities(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    smoothing: float = 0.0,
) -> Any:
    is_valid = 0 < x.ndim == target.ndim and ignore_index < 0 and smoothing <= 1
    if not (is_valid and target.is_floating_point() and (weight is None or weight.ndim == 1)):
        return NotImplemented
    axis = min(x.ndim - 1, 1)
    pairs = [*zip(target.shape, x.shape, strict=True)]
    for size, expected in pairs if weight is None else [*pairs, (weight.shape[0], x.shape[axis])]:
        torch._check(size == expected, lambda: "the target and the weights must fit the input")
    if smoothing > 0:
        target = target * (1 - smoothing) + target.new_full((), smoothing) / x.shape[axis]
    terms = (x.log_softmax(axis) * target).movedim(axis, -1)
    losses = -(terms if weight is None else terms * weight).sum(-1)
    if reduction != _MEAN:
        return losses.sum() if reduction else losses
    # Eager's mean is NaN for no classes, too.
    return losses.sum() / (losses.numel() * torch.sym_min(x.shape[axis], 1))


@for_dynamic_sizes(aten.nll_loss_nd.default)
def negative_log_likelihood(x: Tensor, target: Tensor, *settings: Any) -> Any:
    """Each position of a sample becomes a sample."""
    if x.ndim < 3 or target.ndim != x.ndim - 1:
        return NotImplemented
    x = x.movedim(1, -1)
    for size, expected in zip(target.shape, x.shape, strict=False):
        torch._check(size == expected, lambda: "the target must have a class for each position")
    loss = aten.nll_loss.default(
        x.reshape(target.numel(), x.shape[-1]), target.flatten(), *settings
    )
    return loss.reshape(target.shape) if loss.ndim else loss
