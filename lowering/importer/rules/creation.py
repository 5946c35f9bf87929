"""Ops that make a tensor, or copy one into another type or shape."""

from typing import Any

import sympy
import torch

from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.tensor import Tensor


def fitting(op: Call, value: Any) -> Any:
    """Eager raises where a number is out of an integer dtype's range. Tracing does not."""
    dtype = op.dtype
    if dtype.is_floating_point or dtype.is_complex or dtype == torch.bool:
        return value
    if isinstance(value, sympy.Expr) and not (value.is_integer and dtype == torch.int64):
        limits = torch.iinfo(dtype)
        # A negative integer wraps around in an unsigned dtype.
        low = -limits.max if value.is_integer and not dtype.is_signed else limits.min
        number = op.builder.tensor(value, torch.float64)
        op.check((number >= low) & (number <= limits.max), f"the value does not fit in {dtype}")
    elif isinstance(value, int | float):
        try:
            torch.full((2,), value, dtype=dtype)
        except RuntimeError:
            raise Refusal(f"{value} does not fit in {dtype}", "use a wider dtype") from None
    return value


# Uninitialised tensors are zeros, so that old memory is never exposed.
@rule("zeros", "zeros_like", "new_zeros", "zero", "_efficientzerotensor")
@rule("empty.memory_format", "empty_like", "empty_permuted", "empty_strided")
@rule("new_empty", "new_empty_strided")
def zeros(op: Call, *_: Any) -> Tensor:
    return op.builder.full(op.shape, 0, op.dtype)


@rule("ones", "ones_like", "new_ones")
def ones(op: Call, *_: Any) -> Tensor:
    return op.builder.full(op.shape, 1, op.dtype)


@rule("full", "full_like", "fill.Scalar", "fill.Tensor", "copy")
def full(op: Call, _shape: Any, value: Any, *_: Any) -> Tensor:
    return op.builder.full(op.shape, fitting(op, value), op.dtype)


@rule("new_full")
def new_full(op: Call, _like: Tensor, _shape: Any, value: Any, *_: Any) -> Tensor:
    return op.builder.full(op.shape, fitting(op, value), op.dtype)


@rule("scalar_tensor")
def scalar(op: Call, value: Any, *_: Any) -> Tensor:
    return op.builder.tensor(value, op.dtype)


@rule("_to_copy", "clone", "alias", "detach", "lift_fresh_copy", "prims::convert_element_type")
def convert(op: Call, x: Any, *_: Any) -> Tensor:
    return op.builder.tensor(x, op.dtype)
