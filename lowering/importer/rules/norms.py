"""Layer, RMS, group, instance and batch normalisation."""

from collections.abc import Sequence
from typing import Any

import torch

from lowering.importer import hlo, sizes
from lowering.importer.registry import Call, Refusal, rule
from lowering.importer.rules.reductions import average
from lowering.importer.tensor import Tensor


def _unit_rms(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    return x * hlo.restore((average(x * x, axes) + eps).apply("rsqrt"), x.shape, axes)


def _standardized(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    return _unit_rms(x - hlo.restore(average(x, axes), x.shape, axes), axes, eps)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, axes: Sequence[int]) -> Tensor:
    if weight is not None:
        x = x * weight.to(x.dtype).broadcast(x.shape, axes)
    return x if bias is None else x + bias.to(x.dtype).broadcast(x.shape, axes)


@rule("layer_norm")
def layer_norm(
    op: Call,
    x: Tensor,
    normalized_shape: list[Any],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *_: Any,
) -> Tensor:
    axes = range(x.rank - len(normalized_shape), x.rank)
    return _affine(_standardized(x.to(op.math_dtype), axes, eps), weight, bias, axes)


@rule("rms_norm")
def rms_norm(
    op: Call, x: Tensor, normalized_shape: list[Any], weight: Tensor | None, eps: float | None
) -> Tensor:
    axes = range(x.rank - len(normalized_shape), x.rank)
    eps = torch.finfo(op.math_dtype).eps if eps is None else eps
    return _affine(_unit_rms(x.to(op.math_dtype), axes, eps), weight, None, axes)


@rule("group_norm")
def group_norm(
    op: Call,
    x: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *_: Any,
) -> Tensor:
    batch, channels, *spatial = x.shape
    grouped = x.to(op.math_dtype).reshape(
        (batch, groups, sizes.floor_divide(channels, groups), *spatial)
    )
    normalized = _standardized(grouped, range(2, grouped.rank), eps)
    return _affine(normalized.reshape(x.shape), weight, bias, [1])


@rule("instance_norm", "batch_norm")
def channel_norm(
    op: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    uses_input_statistics: bool,
    _momentum: float,
    eps: float,
    *_: Any,
) -> Tensor:
    x = x.to(op.math_dtype)
    if mean is None or variance is None:
        axes = [*([0] if "batch" in op.name else []), *range(2, x.rank)]
        return _affine(_standardized(x, axes, eps), weight, bias, [1])
    if uses_input_statistics:
        raise Refusal("it updates its running statistics", "call .eval() on the model")
    scale = (variance.to(x.dtype) + eps).apply("rsqrt")
    if weight is not None:
        scale = scale * weight.to(x.dtype)
    offset = mean.to(x.dtype) * scale
    return _affine(x, scale, -offset if bias is None else bias.to(x.dtype) - offset, [1])
