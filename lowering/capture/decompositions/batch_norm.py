"""Batch norm by the statistics of a batch that may be empty."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition, for_dynamic_sizes

aten = torch.ops.aten


@for_dynamic_sizes(aten.batch_norm.default)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    *_: Any,
) -> Any:
    """An empty batch leaves the running statistics as they are."""
    if not training or x.ndim < 2 or (running_mean is None) != (running_variance is None):
        return NotImplemented
    for given in (weight, bias, running_mean, running_variance):
        if given is not None:
            torch._check(given.numel() == x.shape[1], lambda: "it needs a number for each channel")
    if weight is not None or bias is not None:
        torch._check(x.shape[1] > 0, lambda: "it needs a channel for its weight and bias")
    axes, shape = [0, *range(2, x.ndim)], [x.shape[1], *[1] * (x.ndim - 2)]
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    variance, mean = torch.var_mean(wide, axes, correction=0)
    if running_mean is not None and running_variance is not None:
        count = wide.new_full((), math.prod(x.shape[axis] for axis in axes))
        for old, new in ((running_mean, mean), (running_variance, variance * count / (count - 1))):
            old.copy_(torch.where(count > 0, momentum * new.detach() + (1 - momentum) * old, old))
    y = (wide - mean.reshape(shape)) * (variance + eps).rsqrt().reshape(shape)
    y = y if weight is None else y * weight.reshape(shape)
    return (y if bias is None else y + bias.reshape(shape)).to(x.dtype)


def _with_elements(op: Any, x: Tensor, *rest: Any) -> Any:
    """The ops behind `batch_norm` raise for an empty batch, where their decompositions do not."""
    names = (argument.name for argument in op._schema.arguments[1:])
    if dict(zip(names, rest, strict=False)).get("training", True):
        torch._check(x.numel() > 0, lambda: "the input must have at least one element")
    return torch._decomp.decomposition_table[op](x, *rest)


@decomposition(aten._native_batch_norm_legit_functional.default)
def _with_new_statistics(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    """Two sums in f32 round as little as eager's kernel, where `var_mean` would work in f64."""
    if not training:
        given = weight, bias, running_mean, running_variance, training, momentum, eps
        return _with_elements(aten._native_batch_norm_legit_functional.default, x, *given)
    torch._check(x.numel() > 0, lambda: "the input must have at least one element")
    axes, shape = [0, *range(2, x.ndim)], [x.shape[1], *[1] * (x.ndim - 2)]
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(axes)
    centred = wide - mean.view(shape)
    variance = (centred * centred).mean(axes)
    inverse = (variance + eps).rsqrt()
    y = centred * (inverse if weight is None else inverse * weight).view(shape)
    y = y if bias is None else y + bias.view(shape)
    count = wide.new_full((), math.prod(x.shape[axis] for axis in axes))
    pairs = (running_mean, mean), (running_variance, variance * count / (count - 1))
    running = ((momentum * new + (1 - momentum) * old).to(old.dtype) for old, new in pairs)
    kept = running_mean.dtype
    return y.to(x.dtype), mean.to(kept), inverse.to(kept), *running


for _op in (
    aten._batch_norm_with_update_functional.default,
    aten._native_batch_norm_legit.no_stats,
):
    decomposition(_op)(functools.partial(_with_elements, _op))
