"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch

from lowering.importer.rules.arithmetic import promoted, truncate
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, elementwise, where


def in_float64(functions: Mapping[str, Callable[..., Tensor]]) -> None:
    """Makes each function the rule for the op of its name, computed in float64 and rounded once."""

    def register(name: str, function: Callable[..., Tensor]) -> None:
        @rule(name)
        def lower(op: Call, *operands: Any) -> Tensor:
            wide = (x.to(torch.float64).broadcast(op.shape) for x in promoted(op, *operands))
            return function(*wide)

    for name, function in functions.items():
        register(name, function)


def _cosine_of_arcsine(x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).apply("sqrt")


def _cosh(x: Tensor) -> Tensor:
    # From the root of exp(x), which overflows a little before the result does.
    root = (abs(x) * 0.5).apply("exponential")
    half = root * 0.5 * root
    return half + 0.25 / half


def _sinh(x: Tensor) -> Tensor:
    excess = (abs(x) * 0.5).apply("exponential_minus_one")
    half = excess * (excess * 0.5 + 1)  # Of exp(x) - 1.
    size = half + where(half > 1e18, 0.5, half / (2 * half + 1))
    return where(abs(x) < 1e-18, x, where(x < 0, -size, size))


def _log_of_double_if_huge(x: Tensor, excess: Tensor) -> Tensor:
    """log(1 + excess), where that is about 2 x and may have overflowed."""
    logarithm = where(x > 1e9, x - 1, excess).apply("log_plus_one")
    return where(x > 1e9, logarithm + math.log(2), logarithm)


def _asinh(x: Tensor) -> Tensor:
    size = x.apply("abs")
    excess = size + size * size / (1 + (1 + size * size).apply("sqrt"))
    return _log_of_double_if_huge(size, excess) * x.apply("sign")


def _acosh(x: Tensor) -> Tensor:
    return _log_of_double_if_huge(x, x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt"))


def _atanh(x: Tensor) -> Tensor:
    size = abs(x)
    return (2 * size / (1 - size)).apply("log_plus_one") * 0.5 * x.apply("sign")


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Exact for powers of the base, since its floor or ceiling is often taken."""
    result = x.to(torch.float64).apply("log") / math.log(base)
    if x.dtype != torch.float64:
        return result
    whole = result.apply("round_nearest_even")
    return where(elementwise("power", base, whole).eq(x), whole, result)


def _if_float(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if x.dtype.is_floating_point else x


_DIRECT = {
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log": "log",
    "log1p": "log_plus_one",
    "rsqrt": "rsqrt",
    "sigmoid": "logistic",
    "sin": "sine",
    "sqrt": "sqrt",
    "tan": "tan",
    "tanh": "tanh",
}
_COMPOSED: dict[str, Callable[[Tensor], Tensor]] = {
    "abs": abs,
    "acos": lambda x: elementwise("atan2", _cosine_of_arcsine(x), x),
    "acosh": _acosh,
    "angle": lambda x: where(x < 0, math.pi, where(x.ne(x), x, 0)),
    "asin": lambda x: elementwise("atan2", x, _cosine_of_arcsine(x)),
    "asinh": _asinh,
    "atan": lambda x: elementwise("atan2", x, 1),
    "atanh": _atanh,
    "ceil": _if_float(lambda x: x.apply("ceil")),
    "cosh": _cosh,
    "exp2": lambda x: elementwise("power", 2, x),
    "floor": _if_float(lambda x: x.apply("floor")),
    "log10": lambda x: _logarithm(x, 10),
    "log2": lambda x: _logarithm(x, 2),
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "round": _if_float(lambda x: x.apply("round_nearest_even")),
    # Eager's sign of NaN is 0.
    "sign": lambda x: x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "sinh": _sinh,
    "trunc": _if_float(truncate),
}


def _unary(op: Call, x: Tensor) -> Tensor:
    name, x = op.name.split(".")[1], x.to(op.math_dtype)
    return x.apply(_DIRECT[name]) if name in _DIRECT else _COMPOSED[name](x)


rule(*_DIRECT, *_COMPOSED)(_unary)


@rule("round.decimals")
def round_to_decimals(op: Call, x: Tensor, decimals: int) -> Tensor:
    x, factor = x.to(op.math_dtype), 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / factor).apply("round_nearest_even") * factor
    return (x * factor).apply("round_nearest_even") / factor
