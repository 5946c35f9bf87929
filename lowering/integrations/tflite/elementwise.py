"""Rules for StableHLO's elementwise ops."""

import math
from collections.abc import Callable
from functools import partial

import torch

from lowering.integrations.tflite import integers, nodes
from lowering.integrations.tflite.facts import Range
from lowering.integrations.tflite.rules import RULES, Call, rule
from lowering.integrations.tflite.values import Value, apply, full, held_as, where, widened_bytes
from lowering.stablehlo import attributes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.registry import Refusal

_LARGEST = torch.finfo(torch.float32).max
_XNNPACK_RANK = 6
_DIRECTIONS = {
    **{"EQ": "equal", "NE": "not_equal", "LT": "less"},
    **{"LE": "less_equal", "GT": "greater", "GE": "greater_equal"},
}


def _has_infinities(*operands: Value) -> bool:
    """Without XNNPACK, arithmetic gives the largest float in place of one."""
    return any(x.is_float and x.facts.range >= Range.GIVEN for x in operands)


def _may_be_nan(*operands: Value) -> bool:
    return any(x.is_float and x.facts.range != Range.FINITE for x in operands)


def _infinity_like(x: Value) -> Value:
    return where(x > 0, full((), math.inf, x.dtype), -math.inf)


def add(a: Value, b: Value) -> Value:
    if a.dtype == torch.bool:
        return a | b
    return apply("sum", a, b) if _has_infinities(a, b) else a + b


def _subtract(a: Value, b: Value) -> Value:
    return apply("sum", a, -b) if _has_infinities(a, b) else a - b


def multiply(a: Value, b: Value) -> Value:
    if a.dtype == torch.bool:
        return a & b
    return apply("reduce_prod", a, b) if _has_infinities(a, b) else a * b


def _divide(a: Value, b: Value) -> Value:
    if not a.is_float:
        return integers.divide(a, b)
    quotient = a / b
    if not (_has_infinities(a) or b.facts.has_zero):
        return quotient
    is_clamped = (abs(quotient) >= _LARGEST) & (abs(a).ne(_LARGEST) | abs(b).ne(1))
    return where(is_clamped, _infinity_like(quotient), quotient)


def _remainder(a: Value, b: Value) -> Value:
    if not a.is_float:
        return integers.remainder(a, b)
    size = apply("floor_mod", abs(a), abs(b))
    return where(a < 0, -size, size)


def maximum(a: Value, b: Value) -> Value:
    if a.dtype == torch.bool:
        return a | b
    if a.is_float and b.number == 0:
        return apply("relu", a)
    return _extreme("maximum", "less", a, b)


def minimum(a: Value, b: Value) -> Value:
    if a.dtype == torch.bool:
        return a & b
    if a.node.op == "relu" and b.number == 6:
        return a.with_node(a.node.changed(op="relu6"))
    return _extreme("minimum", "greater", a, b)


def _extreme(op: str, loses: str, a: Value, b: Value) -> Value:
    """LiteRT's own drops NaN."""
    if not _may_be_nan(a, b):
        return apply(op, a, b)
    takes_b = apply(loses, a, b)
    return where(takes_b | b.ne(b) if _may_be_nan(b) else takes_b, b, a)


def _exp(x: Value) -> Value:
    """XNNPACK's gives 0 for NaN."""
    return where(x.eq(x), apply("exp", x), x) if _may_be_nan(x) else apply("exp", x)


def _log(x: Value) -> Value:
    """XNNPACK's gives 88 for NaN and infinity."""
    return where(x < math.inf, apply("log", x), x) if _may_be_nan(x) else apply("log", x)


def _rsqrt(x: Value) -> Value:
    """XNNPACK's gives NaN for 0."""
    result = apply("rsqrt", x)
    return where(x.eq(0), _infinity_like(1 / x), result) if x.facts.has_zero else result


def _periodic(op: str, x: Value) -> Value:
    """XNNPACK's give nonsense for large angles. It leaves a tensor of so many axes alone."""
    if x.facts.range != Range.GIVEN:
        return apply(op, x)
    deep = nodes.reshape(x.node, [*[1] * _XNNPACK_RANK, math.prod(x.node.shape)])
    return x.with_node(nodes.reshape(deep.like(op), x.node.shape))


def _expm1(x: Value) -> Value:
    whole = _exp(x)
    far = where(whole.eq(math.inf), whole, whole - 1)
    return where(abs(x) < 0.5, apply("tanh", x * 0.5) * (whole + 1), far)


def _log1p(x: Value) -> Value:
    """Near 0, the series of `2 * atanh(x / (2 + x))`."""
    ratio = x / (x + 2)
    square, series = ratio * ratio, full((), 2 / 11, x.dtype)
    for odd in (9, 7, 5, 3, 1):
        series = series * square + 2 / odd
    return where(abs(x) < 0.3, series * ratio, where(x < math.inf, apply("log", x + 1), x))


def _round_away(x: Value) -> Value:
    whole = apply("floor", abs(x))
    return apply("sign", x) * where(abs(x) - whole >= 0.5, whole + 1, whole)


def _sign(x: Value) -> Value:
    return apply("sign", x) if x.is_float else x.maximum(-1).minimum(1)


def _bitwise(on_flags: str, on_integers: Callable[[Value, Value], Value], *xs: Value) -> Value:
    return apply(on_flags, *xs) if xs[0].dtype == torch.bool else on_integers(*xs)


# These give a value of their operands' dtype, however narrow that is.
EXACT: dict[str, Callable[..., Value]] = {
    "and": partial(_bitwise, "logical_and", integers.bitwise_and),
    "or": partial(_bitwise, "logical_or", integers.bitwise_or),
    "xor": partial(_bitwise, "not_equal", integers.bitwise_xor),
    "ceil": partial(apply, "ceil"),
    "clamp": lambda low, x, high: minimum(maximum(x, low).knowing(x.facts), high),
    "floor": partial(apply, "floor"),
    "is_finite": lambda x: abs(x) < math.inf,
    "maximum": maximum,
    "minimum": minimum,
    "round_nearest_afz": _round_away,
    "round_nearest_even": partial(apply, "round"),
    "select": where,
    "sign": _sign,
}
ROUNDED: dict[str, Callable[..., Value]] = {
    "abs": abs,
    "add": add,
    "atan2": partial(apply, "atan2"),
    "cbrt": lambda x: apply("sign", x) * apply("pow", abs(x), 1 / 3),
    "cosine": partial(_periodic, "cos"),
    "divide": _divide,
    "exponential": _exp,
    "exponential_minus_one": _expm1,
    "log": _log,
    "log_plus_one": _log1p,
    "logistic": partial(apply, "logistic"),
    "multiply": multiply,
    "negate": partial(apply, "neg"),
    "not": lambda x: ~x if x.dtype == torch.bool else -1 - x,
    "remainder": _remainder,
    "rsqrt": _rsqrt,
    "sine": partial(_periodic, "sin"),
    "sqrt": partial(apply, "sqrt"),
    "subtract": _subtract,
    "tan": lambda x: _periodic("sin", x) / _periodic("cos", x),
    "tanh": partial(apply, "tanh"),
}
_BY_WIDTH = {
    "power": lambda a, b, bits: apply("pow", a, b) if a.is_float else integers.power(a, b, bits),
    "shift_left": integers.shift_left,
    "shift_right_arithmetic": integers.shift_right,
    "shift_right_logical": integers.shift_right_unsigned,
}

RULES |= {name: lambda _, *xs, f=f: f(*xs) for name, f in EXACT.items()}
RULES |= {name: lambda op, *xs, f=f: f(*xs).narrowed(op.dtype) for name, f in ROUNDED.items()}
RULES |= {
    name: lambda op, a, b, f=f: f(a, b, 8 * op.dtype.itemsize).narrowed(op.dtype)
    for name, f in _BY_WIDTH.items()
}


@rule("compare")
def compare(op: Call, a: Value, b: Value) -> Value:
    if "compare_type" in op.op.attributes and "TOTALORDER" in str(op["compare_type"]):
        raise Refusal("LiteRT has no total order of floats", "compare them in the usual way")
    direction = stablehlo.ComparisonDirectionAttr(op["comparison_direction"]).value
    if a.dtype == torch.bool and direction not in ("EQ", "NE"):
        a, b = a.to(torch.int32), b.to(torch.int32)
    return apply(_DIRECTIONS[direction], a, b)


@rule("convert")
def convert(op: Call, x: Value) -> Value:
    source = attributes.dtype_of(op.op.operands[0])
    if widened_bytes(x.node) and op.dtype.is_floating_point:
        return x.with_node(x.node.operands[0])  # Every float holds a byte exactly.
    is_widening = source != torch.bool and source.is_floating_point == op.dtype.is_floating_point
    if is_widening and torch.promote_types(source, op.dtype) == op.dtype:
        return x.to(held_as(op.dtype))
    if _may_be_nan(x) and op.dtype in (torch.int32, torch.int64):
        least = torch.iinfo(op.dtype).min  # What eager gives on x86 for a float that does not fit.
        return where(abs(x) < -float(least), x.to(op.dtype), least)
    return x.to(op.dtype)


@rule("bitcast_convert")
def bitcast(op: Call, x: Value) -> Value:
    source = attributes.dtype_of(op.op.operands[0])
    if source.itemsize == op.dtype.itemsize:
        bits = nodes.retyped("bitcast", nodes.cast(x.node, source), op.dtype)
        return x.with_node(nodes.cast(bits, held_as(op.dtype)))
    bits = nodes.Node("bitcast", (nodes.cast(x.dense(), source),), op.shape, op.dtype)
    return Value.of(nodes.cast(bits, held_as(op.dtype)))
