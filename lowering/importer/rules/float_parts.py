"""Ops on the sign, the exponent and the last place of a float."""

import math
from typing import Any

import torch

from lowering.importer.rules.arithmetic import promoted
from lowering.stablehlo.registry import Call, math_dtype, rule
from lowering.stablehlo.tensor import Tensor, elementwise, where

_INTEGER_OF_WIDTH = {2: torch.int16, 4: torch.int32, 8: torch.int64}
# The bits of the fraction, and the exponent's bias.
_FORMATS = {torch.float32: (23, 127), torch.float64: (52, 1023)}


def _bits(x: Tensor) -> Tensor:
    return x.bitcast(_INTEGER_OF_WIDTH[x.dtype.itemsize])


def _is_negative(x: Tensor) -> Tensor:
    """True for -0.0 too."""
    return (_bits(x.to(math_dtype(x.dtype))) if x.dtype.is_floating_point else x) < 0


@rule("signbit")
def signbit(op: Call, x: Tensor) -> Tensor:
    return _is_negative(x)


@rule("copysign.Tensor", "copysign.Scalar")
def copysign(op: Call, size: Tensor, sign: Any) -> Tensor:
    size, sign = promoted(op, size, sign)
    return where(_is_negative(sign), -abs(size), abs(size))


@rule("nextafter")
def nextafter(op: Call, start: Tensor, target: Tensor) -> Tensor:
    start, target = start.to(op.dtype), target.to(op.dtype)
    a, b = start.to(op.math_dtype), target.to(op.math_dtype)
    bits = _bits(start)
    moved = where((a < b) ^ (a < 0), bits + 1, bits - 1)
    smallest = (_bits(target) & torch.iinfo(bits.dtype).min) + 1
    result = where(a.eq(0), smallest, moved).bitcast(op.dtype)
    return where(a.ne(a) | b.ne(b), math.nan, where(a.eq(b), target, result))


def _power_of_two(exponent: Tensor, dtype: torch.dtype) -> Tensor:
    fraction_bits, bias = _FORMATS[dtype]
    return elementwise("shift_left", exponent + bias, fraction_bits).bitcast(dtype)


def _times_power_of_two(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, since the power itself may be out of range. Only one of them rounds."""
    fraction_bits, bias = _FORMATS[x.dtype]
    exponent = exponent.maximum(-3 * bias).minimum(3 * bias).to(_INTEGER_OF_WIDTH[x.dtype.itemsize])
    down = exponent.builder.tensor(2 - bias + fraction_bits, exponent.dtype)
    for _ in range(2):
        step = where(exponent > bias, bias, where(exponent < 1 - bias, down, 0))
        x, exponent = x * _power_of_two(step, x.dtype), exponent - step
    return x * _power_of_two(exponent.maximum(1 - bias), x.dtype)


@rule("frexp.Tensor")
def frexp(op: Call, x: Tensor) -> list[Tensor]:
    x = x.to(op.math_dtype)
    fraction_bits, bias = _FORMATS[x.dtype]
    # Scaling gives a subnormal number an exponent of its own.
    is_tiny = abs(x) < 2.0**-fraction_bits
    normal = abs(where(is_tiny, x * 2.0**fraction_bits, x))
    exponent = elementwise("shift_right_logical", _bits(normal), fraction_bits) - (bias - 1)
    exponent = where(is_tiny, exponent - fraction_bits, exponent)
    exponent = where(x.ne(0) & (abs(x) < math.inf), exponent, 0)
    return [_times_power_of_two(x, -exponent), exponent]


@rule("ldexp.Tensor")
def ldexp(op: Call, x: Tensor, exponent: Tensor) -> Tensor:
    if x.dtype.is_floating_point and not exponent.dtype.is_floating_point:
        return _times_power_of_two(
            x.to(op.math_dtype), exponent.to(torch.promote_types(exponent.dtype, torch.int32))
        )
    # Otherwise eager raises 2 to the power first, which may overflow.
    x, exponent = x.to(op.math_dtype), exponent.to(op.math_dtype)
    return x * elementwise("power", 2, exponent)
