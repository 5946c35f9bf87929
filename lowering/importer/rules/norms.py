"""Layer, RMS, group, instance and batch normalisation."""

from collections.abc import Sequence
from typing import Any

import torch

from lowering.importer.rules.indexing import require_elements
from lowering.importer.rules.reductions import average
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.tensor import Tensor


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


def _with_moments(op: Call, result: Tensor, rows: Tensor, eps: float) -> list[Tensor]:
    """`result`, and the mean and the inverse deviation of each row."""
    rows = rows.to(op.math_dtype)
    mean = average(rows, [1])
    centred = rows - hlo.restore(mean, rows.shape, [1])
    inverse = (average(centred * centred, [1]) + eps).apply("rsqrt")
    if rows.shape[1] == 0:
        mean = op.builder.full(mean.shape, 0, mean.dtype)
    return [result, *(x.reshape(op.results[1].shape) for x in (mean, inverse))]


@rule("native_layer_norm")
def layer_norm_with_moments(op: Call, x: Tensor, shape: list[Any], *rest: Any) -> list[Tensor]:
    rows = x.reshape((sizes.product(op.results[1].shape), sizes.product(shape)))
    return _with_moments(op, layer_norm(op, x, shape, *rest), rows, rest[-1])


@rule("native_group_norm")
def group_norm_with_moments(
    op: Call, x: Tensor, weight: Tensor | None, bias: Tensor | None, *rest: Any
) -> list[Tensor]:
    batch, channels, area, groups, eps = rest
    rows = x.reshape((batch * groups, sizes.floor_divide(channels, groups) * area))
    return _with_moments(op, group_norm(op, x, groups, weight, bias, eps), rows, eps)


@rule("_native_batch_norm_legit_no_training")
def batch_norm_with_no_moments(op: Call, x: Tensor, *rest: Any) -> list[Tensor]:
    weight, bias, mean, variance, _, eps = rest
    nothing = op.builder.full((0,), 0, op.dtype)
    return [channel_norm(op, x, weight, bias, mean, variance, False, 0, eps), nothing, nothing]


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
    if (weight is not None or bias is not None) and "native" not in op.name:
        # Eager reads the first weight of an empty input. An instance norm has one for each sample.
        require_elements(op, x, [0, 1] if "instance" in op.name else [1])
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
