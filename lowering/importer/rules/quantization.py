"""The quantization ops of PT2E, with the roundings of PyTorch's own kernels."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from lowering.importer.rules.indexing import require_elements
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, Refusal, math_dtype, rule
from lowering.stablehlo.tensor import Tensor, elementwise, where


def _overloads(name: str, *overloads: str) -> list[str]:
    return [f"quantized_decomposed::{name}.{overload}" for overload in overloads]


def _number(op: Call, value: Any, dtype: torch.dtype) -> Tensor:
    return op.builder.tensor(value, dtype).reshape(())


def _along(x: Tensor, axis: int, values: Tensor) -> Tensor:
    return values.broadcast(x.shape, [x.axis(axis)])


def as_in_eager(name: str, *operands: Any) -> Tensor:
    """One elementwise op, which promotes its tensors and rounds its result, but not a number."""
    dtypes = [x.dtype for x in operands if isinstance(x, Tensor)]
    dtype = functools.reduce(torch.promote_types, dtypes)
    wide = [x.to(dtype).to(math_dtype(dtype)) if isinstance(x, Tensor) else x for x in operands]
    return elementwise(name, *wide).to(dtype)


def rounded(x: Tensor) -> Tensor:
    return as_in_eager("round_nearest_even", x)


def over_scale(x: Tensor, scale: Tensor) -> Tensor:
    return as_in_eager("multiply", x, as_in_eager("divide", 1, scale))


def extremes(op: Call, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The least and the greatest value along `axes`, where 0 counts as one."""
    require_elements(op, x, axes)
    wide = x.to(math_dtype(x.dtype))
    least, greatest = hlo.reduce("minimum", wide, axes), hlo.reduce("maximum", wide, axes)
    return least.minimum(0).to(x.dtype), greatest.maximum(0).to(x.dtype)


def symmetric_scale(least: Tensor, greatest: Tensor, low: float, high: float) -> Tensor:
    return as_in_eager("divide", as_in_eager("maximum", -least, greatest), (high - low) / 2)


def asymmetric_scale(least: Tensor, greatest: Tensor, low: float, high: float) -> Tensor:
    return as_in_eager("divide", as_in_eager("subtract", greatest, least), high - low)


def clamp(x: Tensor, low: float, high: float) -> Tensor:
    return as_in_eager("minimum", as_in_eager("maximum", x, low), high)


def saturate(op: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    clamped = x.maximum(_number(op, low, x.dtype)).minimum(_number(op, high, x.dtype))
    return clamped if op.dtype.is_floating_point else clamped.to(torch.int32)


@rule(*_overloads("quantize_per_tensor", "default", "tensor", "tensor2"))
def quantize(op: Call, x: Tensor, scale: Any, zero: Any, low: Any, high: Any, *_: Any) -> Tensor:
    inverse = 1 / (_number(op, scale, torch.float64) if isinstance(scale, Tensor) else scale)
    steps = (x.to(torch.float32) * _number(op, inverse, torch.float32)).apply("round_nearest_even")
    return saturate(op, steps + _number(op, zero, torch.float32), low, high)


@rule(*_overloads("dequantize_per_tensor", "default", "tensor", "tensor2"))
def dequantize(op: Call, x: Tensor, scale: Any, zero: Any, *_: Any) -> Tensor:
    dtype = op.math_dtype
    steps = (x.to(op.dtype).to(dtype) - _number(op, zero, dtype)).to(op.dtype)
    return steps.to(dtype) * _number(op, scale, dtype)


@rule(*_overloads("quantize_per_channel", "default"))
def quantize_channels(
    op: Call, x: Tensor, scales: Tensor, zeros: Tensor, axis: int, low: int, high: int, *_: Any
) -> Tensor:
    dtype = torch.promote_types(torch.float32, scales.dtype)
    inverses = (1 / scales.to(math_dtype(scales.dtype))).to(scales.dtype).to(dtype)
    steps = (x.to(dtype) * _along(x, axis, inverses)).apply("round_nearest_even")
    return saturate(op, steps + _along(x, axis, zeros.to(dtype)), low, high)


@rule(*_overloads("dequantize_per_channel", "default"))
def dequantize_channels(
    op: Call, x: Tensor, scales: Tensor, zeros: Tensor | None, axis: int, *_: Any
) -> Tensor:
    dtype = scales.dtype
    if zeros is not None:
        common = torch.promote_types(x.dtype, zeros.dtype)
        dtype = torch.promote_types(common, dtype)
        if x.dtype.itemsize <= 2 < min(common.itemsize, dtype.itemsize):
            common = dtype  # Just as exact, and it spares a tensor of wide integers.
        x = x.to(common) - _along(x, axis, zeros.to(common))
    wide = math_dtype(dtype)
    return (x.to(dtype).to(wide) * _along(x, axis, scales.to(wide))).to(dtype)


@rule(*_overloads("choose_qparams", "tensor"))
def choose(op: Call, x: Tensor, low: int, high: int, eps: float, _: Any) -> list[Tensor]:
    least, greatest = extremes(op, x, range(x.rank))
    scale = asymmetric_scale(least, greatest, low, high).to(torch.float32).maximum(eps)
    zero = clamp(low - rounded(least.to(torch.float32) / scale), low, high)
    return [scale.reshape([1]), zero.reshape([1])]


@rule(*_overloads("choose_qparams_symmetric", "tensor"))
def choose_symmetric(
    op: Call, x: Tensor, low: int, high: int, eps: float, dtype: torch.dtype
) -> list[Tensor]:
    scale = symmetric_scale(*extremes(op, x, range(x.rank)), low, high)
    zero = op.builder.full((1,), 128 if dtype == torch.uint8 else 0, torch.int64)
    return [scale.to(torch.float32).maximum(eps).reshape([1]), zero]


@rule(*_overloads("choose_qparams_per_token_asymmetric", "default"))
def choose_for_tokens(op: Call, x: Tensor, _: Any) -> list[Tensor]:
    low, high = -128, 127
    least, greatest = extremes(op, x, x.axes(-1))
    scale = asymmetric_scale(least, greatest, low, high)
    scale = as_in_eager("maximum", scale, torch.finfo(torch.float32).eps)
    least, greatest = (as_in_eager("divide", end, scale) for end in (least, greatest))
    error = as_in_eager("add", as_in_eager("add", least, low), as_in_eager("add", greatest, high))
    zeros = as_in_eager("subtract", low, least), as_in_eager("subtract", high, greatest)
    zero = rounded(clamp(where(error > 0, *zeros), low, high))
    return [scale.reshape(op.shape), zero.reshape(op.shape)]


@rule(*_overloads("quantize_per_token", "default"))
def quantize_rows(
    op: Call, x: Tensor, scales: Tensor, zeros: Tensor, low: int, high: int, _: Any
) -> Tensor:
    _require_axes(x, scales, zeros)
    return saturate(op, rounded(as_in_eager("add", over_scale(x, scales), zeros)), low, high)


@rule(*_overloads("dequantize_per_token", "default"))
def dequantize_rows(op: Call, x: Tensor, scales: Tensor, zeros: Tensor | None, *_: Any) -> Tensor:
    _require_axes(x, scales, zeros)
    return as_in_eager(
        "multiply", x if zeros is None else as_in_eager("subtract", x, zeros), scales
    )


def _require_axes(x: Tensor, *parameters: Tensor | None) -> None:
    if x.rank and any(p is not None and not p.rank for p in parameters):
        raise Refusal(
            "its scales or zero points have no dimensions, and eager promotes those otherwise",
            "give them one value for each token",
        )


def _as_groups(x: Tensor, size: int, *parameters: Tensor | None) -> list[Any]:
    """With a row for each group."""
    assert parameters[0] is not None
    if parameters[0].shape[-1] == 1:
        size = x.builder.facts.minimum(size, x.shape[-1])
    rows = x.reshape([sizes.floor_divide(sizes.product(x.shape), size), size])
    return [
        rows,
        *(None if p is None else p.reshape([sizes.product(p.shape), 1]) for p in parameters),
    ]


@rule(*_overloads("quantize_per_channel_group", "default"))
def quantize_groups(op: Call, x: Tensor, scales: Tensor, zeros: Tensor, *rest: Any) -> Tensor:
    *how, size = rest
    return quantize_rows(op, *_as_groups(x, size, scales, zeros), *how).reshape(x.shape)


@rule(*_overloads("dequantize_per_channel_group", "default"))
def dequantize_groups(
    op: Call, x: Tensor, scales: Tensor, zeros: Tensor | None, *rest: Any
) -> Tensor:
    *_, size, _ = rest
    return dequantize_rows(op, *_as_groups(x, size, scales, zeros)).reshape(x.shape)
