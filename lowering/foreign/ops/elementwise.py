"""Elementwise arithmetic, comparisons and choices."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch_mlir import ir

from lowering.foreign import values
from lowering.foreign.elements import NarrowInteger
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import blocks
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.numerics import complex_functions as functions
from lowering.stablehlo.numerics import small_floats
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.registry import Refusal
from lowering.stablehlo.tensor import Tensor, broadcast_shape, compare, elementwise, where

_COMPLEX_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "multiply": operator.mul,
    "negate": lambda z: z.each(operator.neg),
    "subtract": operator.sub,
}
# These are computed in float64, so that those of complex64 are rounded once.
_COMPLEX_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": Complex.magnitude,
    "atan2": functions.atan2,
    "cbrt": functions.cbrt,
    "cosine": functions.cos,
    "divide": operator.truediv,
    "exponential": functions.exp,
    "exponential_minus_one": functions.exp_minus_one,
    "log": functions.log,
    "log_plus_one": functions.log_plus_one,
    "logistic": functions.logistic,
    "power": functions.raised,
    "rsqrt": lambda z: functions.reciprocal(functions.sqrt(z)),
    "sign": functions.sign,
    "sine": functions.sin,
    "sqrt": functions.sqrt,
    "tan": functions.tan,
    "tanh": functions.tanh,
}
_REAL_ONLY = "and ceil floor not or remainder round_nearest_afz round_nearest_even shift_left xor"


def _elementwise(names: str, note: str = "") -> Callable[[Any], Any]:
    return translates(names, computes=True, on_scalars=True, note=note)


@_elementwise(" ".join([*_COMPLEX_ARITHMETIC, *_COMPLEX_FUNCTIONS, _REAL_ONLY]))
def arithmetic(op: Op, *operands: Value) -> Value:
    given = op.alike(*operands)
    if not isinstance(given[0], Complex):
        return -given[0] if op.kind == "negate" else elementwise(op.kind, *given)
    if op.kind in _COMPLEX_ARITHMETIC:
        return _COMPLEX_ARITHMETIC[op.kind](*given)
    if op.kind not in _COMPLEX_FUNCTIONS:
        raise Refusal("StableHLO does not define it on complex numbers")
    return _COMPLEX_FUNCTIONS[op.kind](*values.each(lambda x: x.to(torch.float64), given))


@_elementwise("count_leading_zeros popcnt shift_right_arithmetic shift_right_logical")
def on_high_bits(op: Op, *operands: Tensor) -> Tensor:
    (x, *distance), element = op.alike(*operands), op.element
    if not isinstance(element, NarrowInteger):
        return elementwise(op.kind, x, *distance)
    keeps_sign = op.kind == "shift_right_arithmetic"
    x = element.sign_extended(x) if keeps_sign else element.zero_extended(x)
    result = elementwise(op.kind, x, *distance)
    return result - (8 - element.bits) if op.kind == "count_leading_zeros" else result


@_elementwise("is_finite")
def is_finite(op: Op, x: Tensor) -> Tensor:
    return op.builder.emit("is_finite", [x], x.shape, torch.bool)


@_elementwise("reduce_precision")
def reduce_precision(op: Op, x: Tensor) -> Tensor:
    return small_floats.narrowed(x, op["exponent_bits"].value, op["mantissa_bits"].value)


@_elementwise("complex")
def from_parts(op: Op, real: Tensor, imag: Tensor) -> Complex:
    shape = broadcast_shape(x.shape for x in op.alike(real, imag))
    return Complex(real.broadcast(shape), imag.broadcast(shape))


@_elementwise("real imag")
def part(op: Op, x: Value) -> Tensor:
    z = x if isinstance(x, Complex) else Complex.of(op.builder, x, x.dtype)
    return z.real if op.kind == "real" else z.imag


def _compare(direction: str, a: Value, b: Value) -> Tensor:
    """Complex numbers are ordered by their real parts first."""
    if not isinstance(a, Complex):
        return compare(direction, a, b)
    if direction in ("EQ", "NE"):
        return functions.equal(a, b) if direction == "EQ" else ~functions.equal(a, b)
    by_real, by_imag = compare(direction, a.real, b.real), compare(direction, a.imag, b.imag)
    return where(a.real.eq(b.real), by_imag, by_real)


@_elementwise("compare")
def comparison(op: Op, a: Value, b: Value) -> Tensor:
    (a, b), direction = op.alike(a, b), op["comparison_direction"]
    given = op.operation.attributes
    if "compare_type" in given and "TOTALORDER" in str(op["compare_type"]):
        shape = broadcast_shape([a.shape, b.shape])
        how = {"comparison_direction": direction, "compare_type": op["compare_type"]}
        both = [a.broadcast(shape), b.broadcast(shape)]
        return op.builder.emit("compare", both, shape, torch.bool, **how)
    return _compare(stablehlo.ComparisonDirectionAttr(direction).value, a, b)


def choose(condition: Tensor, a: Value, b: Value) -> Value:
    return values.each(lambda x, y: where(condition, x, y), a, b)


@_elementwise("select")
def select(op: Op, condition: Tensor, a: Value, b: Value) -> Value:
    return choose(*op.alike(condition, a, b))


def _extreme(kind: str, a: Value, b: Value) -> Value:
    if isinstance(a, Complex):
        return choose(_compare("GT" if kind == "maximum" else "LT", a, b), a, b)
    return elementwise(kind, a, b)


@_elementwise("maximum minimum")
def extreme(op: Op, a: Value, b: Value) -> Value:
    """In StableHLO -0 is less than 0. Our code, like PyTorch's, takes either."""
    a, b = op.alike(a, b)
    result = _extreme(op.kind, a, b)
    if isinstance(a, Complex) or not a.dtype.is_floating_point or _is_in_a_body(op.operation):
        return result
    x, y = (small_floats.bits_of(one) for one in (a, b))
    return where(a.eq(b), (x & y if op.kind == "maximum" else x | y).bitcast(a.dtype), result)


def _is_in_a_body(operation: ir.Operation) -> bool:
    """There the back end must recognise the op."""
    return blocks.is_on_scalars(operation) and operation.parent.name != "stablehlo.map"


@_elementwise("clamp")
def clamp(op: Op, low: Value, x: Value, high: Value) -> Value:
    low, x, high = op.alike(low, x, high)
    return _extreme("minimum", _extreme("maximum", x, low), high)


@translates("map")
def map_elements(op: Op, *operands: Value) -> Value:
    return op.body()(*op.alike(*operands))
