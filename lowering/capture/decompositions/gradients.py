"""Ops of the backward pass that PyTorch does not decompose."""

from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition, shapes_for_dynamic_sizes

aten = torch.ops.aten

_MEAN = 1  # A loss's reduction.


_RESIZES = (
    *(f"upsample_{kind}" for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")),
    *(
        f"{kind}{rank}d"
        for kind in ("upsample_nearest", "_upsample_nearest_exact")
        for rank in "123"
    ),
    *(f"_upsample_{kind}2d_aa" for kind in ("bilinear", "bicubic", "lanczos")),
)


@shapes_for_dynamic_sizes(*(getattr(aten, f"{name}_backward").default for name in _RESIZES))
def _resize_type(gradient: Tensor, _after: Any, before: list[int], *_: Any) -> Tensor:
    return gradient.new_empty(before)


@decomposition(aten.hardshrink_backward.default, aten.softshrink_backward.default)
def _shrink(gradient: Tensor, x: Tensor, limit: Any) -> Tensor:
    return torch.where(x.abs() <= limit, 0, gradient)


@decomposition(aten._weight_norm_interface_backward.default)
def _weight_norm(gradient: Tensor, v: Tensor, g: Tensor, norms: Tensor, dim: int) -> Any:
    others = [axis for axis in range(v.dim()) if axis != dim]
    along = (gradient * v).sum(others, keepdim=True) if others else gradient * v
    of_v = g / norms * (gradient - v * along / (norms * norms))
    return of_v.to(v.dtype), (along / norms).to(g.dtype)


@decomposition(aten.masked_scatter_backward.default)
def _masked_scatter(gradient: Tensor, mask: Tensor, shape: list[int]) -> Tensor:
    """What is not picked goes to one more element, which is dropped."""
    picked, count = mask.expand_as(gradient).flatten(), torch.Size(shape).numel()
    places = torch.where(picked, picked.cumsum(0) - 1, count)
    return gradient.new_zeros(count + 1).index_put([places], gradient.flatten())[:-1].view(shape)


@decomposition(aten.multi_margin_loss_backward.default)
def _multi_margin(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    p: Any,
    margin: Any,
    weight: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    scores, labels = torch.atleast_2d(x), target.reshape(-1, 1)
    is_label = torch.arange(scores.shape[1]) == labels
    gaps = margin - scores.gather(1, labels) + scores
    slopes = torch.where((gaps > 0) & ~is_label, 2 * gaps if p == 2 else 1, 0).to(x.dtype)
    slopes = slopes if weight is None else slopes * weight[labels]
    slopes = torch.where(is_label, -slopes.sum(1, keepdim=True), slopes)
    count = scores.numel() if reduction == _MEAN else scores.shape[1]
    return (slopes * gradient.reshape(-1, 1) / count).reshape(x.shape)
