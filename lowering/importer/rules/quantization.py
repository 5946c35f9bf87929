"""The quantize and dequantize ops of PT2E, with the roundings of PyTorch's own kernels."""

from typing import Any

import torch

from lowering.stablehlo.registry import Call, math_dtype, rule
from lowering.stablehlo.tensor import Tensor


def _overloads(name: str, *overloads: str) -> list[str]:
    return [f"quantized_decomposed::{name}.{overload}" for overload in overloads]


def _number(op: Call, value: Any, dtype: torch.dtype) -> Tensor:
    return op.builder.tensor(value, dtype).reshape(())


def _along(x: Tensor, axis: int, values: Tensor) -> Tensor:
    return values.broadcast(x.shape, [x.axis(axis)])


def _saturate(op: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    clamped = x.maximum(_number(op, low, x.dtype)).minimum(_number(op, high, x.dtype))
    return clamped if op.dtype.is_floating_point else clamped.to(torch.int32)


@rule(*_overloads("quantize_per_tensor", "default", "tensor", "tensor2"))
def quantize(op: Call, x: Tensor, scale: Any, zero: Any, low: Any, high: Any, *_: Any) -> Tensor:
    inverse = 1 / (_number(op, scale, torch.float64) if isinstance(scale, Tensor) else scale)
    steps = (x.to(torch.float32) * _number(op, inverse, torch.float32)).apply("round_nearest_even")
    return _saturate(op, steps + _number(op, zero, torch.float32), low, high)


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
    return _saturate(op, steps + _along(x, axis, zeros.to(dtype)), low, high)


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
