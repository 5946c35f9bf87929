"""Binary arithmetic, with PyTorch's type promotion."""

import math
from collections.abc import Callable
from typing import Any

import torch

from lowering.stablehlo import control, hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, elementwise, modulo, where

_LARGEST_EXPANDED_POWER = 8


def promoted(op: Call, *operands: Any) -> list[Tensor]:
    """The operands in the type in which eager computes this op."""
    rounded = (x.to(op.dtype) if isinstance(x, Tensor) and x.rank else x for x in operands)
    return [op.builder.tensor(x, op.math_dtype) for x in rounded]


def scaled(x: Tensor, factor: Any) -> Tensor:
    return x if isinstance(factor, int | float) and factor == 1 else x * factor


@rule("add.Tensor", "add.Scalar")
def add(op: Call, a: Any, b: Any, alpha: Any) -> Tensor:
    a, b = promoted(op, a, b)
    return elementwise("add", a, scaled(b, alpha))


@rule("sub.Tensor", "sub.Scalar")
def subtract(op: Call, a: Any, b: Any, alpha: Any) -> Tensor:
    a, b = promoted(op, a, b)
    return elementwise("subtract", a, scaled(b, alpha))


@rule("rsub.Tensor", "rsub.Scalar")
def subtract_from(op: Call, a: Any, b: Any, alpha: Any) -> Tensor:
    return subtract(op, b, a, alpha)


def _direct(name: str) -> Callable[..., Tensor]:
    return lambda op, a, b: elementwise(name, *promoted(op, a, b))


for _name, _overloads in {
    "multiply": ("mul.Tensor", "mul.Scalar"),
    "divide": ("div.Tensor", "div.Scalar"),
    "maximum": ("maximum",),
    "minimum": ("minimum",),
    "atan2": ("atan2",),
}.items():
    rule(*_overloads)(_direct(_name))


@rule("fmax", "fmin")
def extreme_ignoring_nan(op: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(op, a, b)
    extreme = a.maximum(b) if "fmax" in op.name else a.minimum(b)
    return where(a.ne(a), b, where(b.ne(b), a, extreme))


def _division_operands(op: Call, a: Any, b: Any) -> list[Tensor]:
    dividend, divisor = promoted(op, a, b)
    if op.dtype.is_floating_point:
        # Eager rounds a number to half precision first, which can move a quotient's floor.
        return [x.to(op.dtype).to(op.math_dtype) for x in (dividend, divisor)]
    if not (isinstance(b, int) and 0 < abs(b) <= torch.iinfo(op.dtype).max):
        op.check(divisor.ne(0), "integer division by zero")
    return [dividend, divisor]


def truncate(x: Tensor) -> Tensor:
    return where(x < 0, x.apply("ceil"), x.apply("floor"))


@rule("div.Tensor_mode", "div.Scalar_mode")
def divide_rounding(op: Call, a: Any, b: Any, mode: str | None) -> Tensor:
    if mode is None:
        return elementwise("divide", *promoted(op, a, b))
    if mode == "floor":
        return divide_floor(op, a, b)
    quotient = elementwise("divide", *_division_operands(op, a, b))
    return (
        truncate(quotient.to(op.dtype).to(op.math_dtype))
        if op.dtype.is_floating_point
        else quotient
    )


@rule("floor_divide", "floor_divide.Scalar")
def divide_floor(op: Call, a: Any, b: Any) -> Tensor:
    x, y = _division_operands(op, a, b)
    if not op.dtype.is_floating_point:
        quotient = x / y
        if not op.dtype.is_signed:
            return quotient
        return where((quotient * y).ne(x) & ((x < 0) ^ (y < 0)), quotient - 1, quotient)
    # Python's algorithm: floor(x / y) is off by one where the quotient rounds up to an integer.
    remainder = elementwise("remainder", x, y)
    quotient = (x - remainder) / y
    quotient = where(remainder.ne(0) & ((y < 0) ^ (remainder < 0)), quotient - 1, quotient)
    floor = quotient.apply("floor")
    return where(y.eq(0), x / y, where(quotient - floor > 0.5, floor + 1, floor))


@rule("remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor")
def remainder(op: Call, a: Any, b: Any) -> Tensor:
    return modulo(*_division_operands(op, a, b))


@rule("fmod.Tensor", "fmod.Scalar")
def fmod(op: Call, a: Any, b: Any) -> Tensor:
    return elementwise("remainder", *_division_operands(op, a, b))


@rule("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def power(op: Call, base: Any, exponent: Any) -> Tensor:
    x, y = promoted(op, base, exponent)
    if isinstance(exponent, int | float):
        if exponent == 0:
            return op.builder.full(op.shape, 1, op.dtype)
        if abs(exponent) == 0.5:
            return x.apply("sqrt" if exponent > 0 else "rsqrt")
        if exponent in range(1, _LARGEST_EXPANDED_POWER + 1):
            return repeated_product(x, int(exponent))
        if exponent in (-1, -2) and op.dtype.is_floating_point:
            return 1 / repeated_product(x, -int(exponent))
    return elementwise("power", x, y)


def repeated_product(x: Tensor, count: int) -> Tensor:
    if count == 1:
        return x
    half = repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


@rule("hypot")
def hypotenuse(op: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = map(abs, promoted(op, a, b))
    longer = a.maximum(b)
    # The squares themselves might overflow or vanish.
    ratio = where(longer.eq(0), 0, a.minimum(b) / longer)
    return where(
        a.eq(math.inf) | b.eq(math.inf), math.inf, longer * (1 + ratio * ratio).apply("sqrt")
    )


@rule("gcd", "lcm")
def common_factor(op: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = (x.broadcast(op.shape) for x in promoted(op, a, b))

    def euclid(x: Tensor, y: Tensor) -> list[Tensor]:
        return [elementwise("remainder", y, where(x.eq(0), 1, x)), where(x.eq(0), y, x)]

    def is_unfinished(x: Tensor, _: Tensor) -> Tensor:
        return hlo.reduce("or", x.ne(0), range(x.rank))

    divisor = control.while_loop([abs(a), abs(b)], is_unfinished, euclid)[1]
    if "gcd" in op.name:
        return divisor
    # Eager multiplies narrow integers as C does, in 32 bits.
    wide = torch.promote_types(op.dtype, torch.int32)
    return abs((a / where(divisor.eq(0), 1, divisor)).to(wide) * b.to(wide))


@rule("prims::fma")
def multiply_add(op: Call, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Dynamo writes `addcmul_` with this."""
    a, b, c = (op.builder.tensor(x, op.math_dtype) for x in (a, b, c))
    return a * b + c
