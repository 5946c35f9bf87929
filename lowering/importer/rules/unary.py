"""Functions of one tensor, element by element."""

import math
from collections.abc import Callable, Sequence

import torch

from lowering.importer.registry import Call, rule
from lowering.importer.rules.arithmetic import truncate
from lowering.importer.tensor import Tensor, elementwise, where

# erf(x) = x * P(x^2) / Q(x^2) to a few f32 ulps, highest power first: Eigen's rational fit.
_ERF_P = (
    2.2905065861350646e-4,
    3.4082910107109506e-3,
    5.0955695062380861e-2,
    0.18520832239976145,
    1.128379143519084,
)
_ERF_Q = (
    -1.1791602954361697e-7,
    2.3547966471313185e-5,
    1.0179625278914885e-3,
    1.4070470171167667e-2,
    0.11098505178285362,
    0.49746925110067538,
    1.0,
)
_ERF_IS_ONE_F32, _ERF_IS_ONE_F64 = 3.8325069, 5.93
_ERF_SERIES_TERMS = 100


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result


def erf(x: Tensor) -> Tensor:
    """Exactly 1 in magnitude for large `x`, so that gelu is exactly 0 far to the left."""
    square = x * x
    if x.dtype == torch.float32:
        limit = _ERF_IS_ONE_F32
        near = x * _polynomial(square, _ERF_P) / _polynomial(square, _ERF_Q)
    else:
        # The series in exp(-x^2) has only positive terms, so nothing cancels.
        limit = _ERF_IS_ONE_F64
        series = x.builder.tensor(1, x.dtype)
        for n in range(_ERF_SERIES_TERMS, 0, -1):
            series = series * square * (2 / (2 * n + 1)) + 1
        near = x * (2 / math.sqrt(math.pi)) * (-square).apply("exponential") * series
    return where(x >= limit, 1, where(x <= -limit, -1, near))


def _cosine_of_arcsine(x: Tensor) -> Tensor:
    return ((1 - x) * (1 + x)).apply("sqrt")


def _half_exponential(x: Tensor) -> Tensor:
    """exp(x) / 2, which is finite for a little longer than exp(x)."""
    root = (x * 0.5).apply("exponential")
    return root * 0.5 * root


def _sinh(x: Tensor) -> Tensor:
    small = (x.apply("exponential_minus_one") - (-x).apply("exponential_minus_one")) * 0.5
    return where(x.apply("abs") < 1, small, _half_exponential(x) - _half_exponential(-x))


def _asinh(x: Tensor) -> Tensor:
    size = x.apply("abs")
    small = (size + size * size / (1 + (1 + size * size).apply("sqrt"))).apply("log_plus_one")
    return where(size > 1e9, size.apply("log") + math.log(2), small) * x.apply("sign")


def _acosh(x: Tensor) -> Tensor:
    small = (x - 1 + (x - 1).apply("sqrt") * (x + 1).apply("sqrt")).apply("log_plus_one")
    return where(x > 1e9, x.apply("log") + math.log(2), small)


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
    "abs": lambda x: x.apply("abs") if x.dtype.is_signed else x,
    "acos": lambda x: elementwise("atan2", _cosine_of_arcsine(x), x),
    "acosh": _acosh,
    "asin": lambda x: elementwise("atan2", x, _cosine_of_arcsine(x)),
    "asinh": _asinh,
    "atan": lambda x: elementwise("atan2", x, 1),
    "atanh": lambda x: (x.apply("log_plus_one") - (-x).apply("log_plus_one")) * 0.5,
    "ceil": _if_float(lambda x: x.apply("ceil")),
    "cosh": lambda x: _half_exponential(x) + _half_exponential(-x),
    "erf": erf,
    "exp2": lambda x: elementwise("power", 2, x),
    "floor": _if_float(lambda x: x.apply("floor")),
    "log10": lambda x: x.apply("log") / math.log(10),
    "log2": lambda x: x.apply("log") / math.log(2),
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
