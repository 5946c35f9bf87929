"""The error function, its relatives and their inverses."""

import math

import torch

from lowering.importer.fits import Fitted, Interval, polynomial
from lowering.importer.rules.unary import in_float64
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, where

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
_ERF_IS_ONE_F32, _ERFC_IS_ZERO_F32 = 3.8325069, 11
# Beyond this, exp(-w) is no longer a normal float64.
_LARGEST_W = 700


_ERF = Fitted("erf", Interval(1, lambda x: x * x, lambda x: [x]))
_ERFCX = Fitted("erfcx", Interval(math.inf, lambda x: 1 / (x + 3), lambda x: [1 / (x + 0.5)]))
# As a function of w = -log(1 - x^2), in which it is smooth all the way to x = 1.
_ERFINV_OVER_X = Fitted(
    "erfinv_over_x",
    Interval(6),
    Interval(_LARGEST_W, lambda w: w.apply("log"), lambda w: [w.apply("sqrt")]),
)
_ERFINV_OVER_X_F32 = Fitted(
    "erfinv_over_x_f32", Interval(6), Interval(16, lambda w: w.apply("sqrt"))
)


def erf(x: Tensor) -> Tensor:
    """Exactly 1 in magnitude for large `x`, so that gelu is exactly 0 far to the left."""
    size = abs(x)
    if x.dtype == torch.float64:
        return where(size < 1, _ERF(x), (1 - _tail(size)) * x.apply("sign"))
    square = x * x
    near = x * polynomial(square, _ERF_P) / polynomial(square, _ERF_Q)
    return where(
        x >= _ERF_IS_ONE_F32, 1, where(x <= -_ERF_IS_ONE_F32, -1, near.maximum(-1).minimum(1))
    )


@rule("erf")
def error_function(op: Call, x: Tensor) -> Tensor:
    return erf(x.to(op.math_dtype))


def _tail(size: Tensor) -> Tensor:
    if size.dtype == torch.float64:
        return (-size * size).apply("exponential") * _ERFCX(size)
    # The exponential would magnify the square's rounding. That of 12 bits has none.
    size = size.minimum(_ERFC_IS_ZERO_F32)
    head = (size * 256).apply("round_nearest_even") * (1 / 256)
    rest = polynomial((head - size) * (head + size), [1 / 24, 1 / 6, 1 / 2, 1, 1])
    return (-head * head).apply("exponential") * (rest * _ERFCX(size))


def erfc(x: Tensor) -> Tensor:
    tail = _tail(abs(x)).minimum(1)
    return where(x < 0, 2 - tail, where(x.eq(0), 1, tail))


def _erfcx(x: Tensor) -> Tensor:
    scaled = _ERFCX(abs(x))
    return where(x < 0, 2 * (x * x).apply("exponential") - scaled, scaled)


def _log_ndtr(x: Tensor) -> Tensor:
    size = abs(x) * math.sqrt(0.5)
    half, exponent = _ERFCX(size) * 0.5, -size * size
    right = (-half * exponent.apply("exponential")).apply("log_plus_one")
    return where(x < 0, half.apply("log") + exponent, right)


def _inverse(x: Tensor, one_minus_square: Tensor) -> Tensor:
    fitted = _ERFINV_OVER_X if x.dtype == torch.float64 else _ERFINV_OVER_X_F32
    ratio = fitted(-one_minus_square.apply("log"))
    return x * where(one_minus_square.eq(0), math.inf, ratio)


@rule("erfc")
def complement(op: Call, x: Tensor) -> Tensor:
    return erfc(x.to(op.math_dtype))


@rule("erfinv")
def inverse(op: Call, x: Tensor) -> Tensor:
    x = x.to(op.math_dtype)
    return _inverse(x, (1 - x) * (1 + x))


in_float64(
    {
        "special_erfcx": _erfcx,
        "special_log_ndtr": _log_ndtr,
        "special_ndtri": lambda p: _inverse(2 * p - 1, 4 * p * (1 - p)) * math.sqrt(2),
    }
)
