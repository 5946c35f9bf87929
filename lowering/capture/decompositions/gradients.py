"""Ops of the backward pass that PyTorch does not decompose."""

import math
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition, shapes_for_dynamic_sizes

aten = torch.ops.aten

_MEAN = 1  # A loss's reduction, and a bag's mode.
_MAX = 2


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


def _for_each_index(of_bags: Tensor, index: Tensor, offsets: Tensor) -> Tensor:
    """The row of its bag, or zeros past the last."""
    bags = torch.searchsorted(offsets.long(), torch.arange(index.shape[0]), right=True) - 1
    return torch.cat([of_bags, of_bags.new_zeros(1, of_bags.shape[1])])[bags]


@decomposition(aten._embedding_bag_backward.default)
def _bags(
    gradient: Tensor,
    index: Tensor,
    offsets: Tensor,
    _owners: Tensor,
    sizes: Tensor,
    winners: Tensor,
    table_rows: int,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Any:
    if scales_by_frequency or is_sparse:
        return NotImplemented
    wide = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
    sums, sizes = wide.new_zeros(table_rows, wide.shape[1]), sizes[: wide.shape[0], None]
    if mode == _MAX:
        places = torch.where(sizes > 0, winners[: wide.shape[0]], 0).long()
        return sums.scatter_add(0, places, torch.where(sizes > 0, wide, 0)).to(gradient.dtype)
    rows = _for_each_index(wide / sizes.clamp(min=1) if mode == _MEAN else wide, index, offsets)
    rows = rows if weights is None else rows * weights[:, None]
    rows = torch.where(index[:, None] == padding, 0, rows)
    return sums.index_add(0, index, rows).to(gradient.dtype)


@decomposition(aten._embedding_bag_per_sample_weights_backward.default)
def _weights_in_bags(
    gradient: Tensor,
    table: Tensor,
    index: Tensor,
    offsets: Tensor,
    _owners: Tensor,
    _mode: int,
    padding: int = -1,
) -> Tensor:
    sums = (_for_each_index(gradient, index, offsets) * table[index]).sum(1)
    return torch.where(index == padding, 0, sums)


@decomposition(aten._cdist_backward.default)
def _distances(gradient: Tensor, x: Tensor, y: Tensor, p: float, distances: Tensor) -> Tensor:
    gaps, lengths = x.unsqueeze(-2) - y.unsqueeze(-3), distances.unsqueeze(-1)
    if p == math.inf:
        slopes = gaps.sign() * (gaps.abs() == lengths)
    else:
        slopes = torch.where(gaps == 0, 0, gaps.sign() * (gaps.abs() / lengths) ** (p - 1))
    return (slopes * gradient.unsqueeze(-1)).sum(-2) * (p != 0)
