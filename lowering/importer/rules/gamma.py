"""The gamma function's logarithm and derivatives, Hurwitz's zeta, and the incomplete gammas."""

import functools
import math
import operator

import sympy
import torch

from lowering.importer.fits import polynomial
from lowering.importer.rules.arithmetic import repeated_product
from lowering.importer.rules.error_functions import erfc
from lowering.importer.rules.unary import in_float64
from lowering.stablehlo import control, hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, elementwise, where

# Recurrences add this to an argument, which makes the asymptotic series good to float64.
_SHIFT = 9
# B(2k) for k = 1, 2, ...
_BERNOULLI = {2 * k: float(sympy.bernoulli(2 * k)) for k in range(1, 9)}
# The series of sin(x) / x in x * x, which is good to float64 up to a right angle.
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11))]
_CONVERGED, _MOST_STEPS = 2.0**-48, 2000
# Above this, the incomplete gammas would take too many steps, and need none.
_LARGE_SHAPE = 1e4
_HUGE_ORDER = 2.5e13  # Its 23rd power overflows.


def _fraction(x: Tensor) -> Tensor:
    """The signed distance from the nearest integer, which keeps sin(pi x) accurate."""
    return x - x.apply("round_nearest_even")


def _stirling(x: Tensor) -> tuple[Tensor, Tensor]:
    """For positive `x`: the logarithm of gamma(x) times a factor, and that factor."""
    is_small = x < _SHIFT
    z = where(is_small, x + _SHIFT, x)
    skipped = functools.reduce(operator.mul, (x + k for k in range(1, _SHIFT)), x)
    inverse = 1 / z
    terms = [b / (n * (n - 1)) for n, b in reversed(_BERNOULLI.items())]
    series = polynomial(inverse * inverse, terms) * inverse
    stirling = (z - 0.5) * (z.apply("log") - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    is_root = x.eq(1) | x.eq(2)
    return where(is_root, 0, stirling), where(is_small & ~is_root, skipped, 1)


def _log_gamma(x: Tensor) -> Tensor:
    logarithm, factor = _stirling(where(x < 0, 1 - x, x))
    # One logarithm serves both signs. The scale keeps a tiny sine's quotient from vanishing.
    scale, angle = math.factorial(_SHIFT), abs(_fraction(x) * math.pi)
    sine = angle * polynomial(angle * angle, _SINE)
    logarithm = where(x < 0, math.log(math.pi * scale) - logarithm, logarithm)
    result = logarithm - where(x < 0, sine * (scale / factor), factor).apply("log")
    is_pole = abs(x).eq(math.inf) | ((x <= 0) & _fraction(x).eq(0))
    return where(is_pole, math.inf, result)


def _digamma(x: Tensor) -> Tensor:
    mirrored = where(x < 0, 1 - x, x)
    z = mirrored + _SHIFT
    inverse_square = 1 / (z * z)
    series = polynomial(inverse_square, [b / n for n, b in reversed(_BERNOULLI.items())])
    result = z.apply("log") - 0.5 / z - series * inverse_square - 1 / mirrored
    for k in range(1, _SHIFT):
        result = result - 1 / (mirrored + k)
    reflected = result - math.pi / (_fraction(x) * math.pi).apply("tan")
    return where(x < 0, where(_fraction(x).eq(0), math.nan, reflected), result)


def _zeta_of_positive(s: Tensor | int, q: Tensor) -> Tensor:
    """The first terms, and the rest by the Euler-Maclaurin formula."""
    z = q + _SHIFT
    inverse = 1 / z
    if isinstance(s, int):
        head = functools.reduce(
            operator.add, (repeated_product(1 / (q + k), s) for k in range(_SHIFT))
        )
        integral = repeated_product(inverse, s - 1)
    else:
        terms, first = (_SHIFT, *q.shape), [0]
        bases = q + q.builder.iota(_SHIFT).to(q.dtype).broadcast(terms, first)
        head = hlo.reduce("add", elementwise("power", bases, -s), first)
        integral = elementwise("power", z, 1 - s)
    power = integral * inverse
    tail, derivative = integral / (s - 1) + power * 0.5, power * s * inverse
    for n, bernoulli in _BERNOULLI.items():
        tail = tail + where(power.eq(0), 0, derivative * (bernoulli / math.factorial(n)))
        derivative = derivative * (inverse * (s + (n - 1))) * (inverse * (s + n))
    return head + tail


def _zeta(s: Tensor, q: Tensor, whole: int | None = None) -> Tensor:
    """`whole` is `s`, if that is known."""
    # For negative q the sum splits where its bases change sign. The power is real for whole s only.
    fraction = q - q.apply("floor")
    starts = [where(q < 0, fraction, q), q.apply("ceil") - q, 1 - q]
    stacked = hlo.concatenate([start.reshape((1, *q.shape)) for start in starts], 0)
    sums = _zeta_of_positive(whole or s.broadcast(stacked.shape), stacked)
    right, left, beyond = (hlo.narrow(sums, 0, i, 1).reshape(q.shape) for i in range(3))
    result = where(q < 0, right + elementwise("power", -1, s) * (left - beyond), right)
    # Eager's correction terms come to 0 * inf here.
    result = where(result.eq(0) & (q.eq(math.inf) | (s > _HUGE_ORDER)), math.nan, result)
    result = where(s.eq(1) | ((q <= 0) & q.eq(q.apply("floor"))), math.inf, result)
    return where(s < 1, math.nan, result)


@rule("polygamma")
def polygamma(op: Call, order: int, x: Tensor) -> Tensor:
    x = x.to(op.math_dtype)
    wide = x.to(torch.float64)
    if order == 0:
        return _digamma(wide)
    if order > 1:
        s = op.builder.full(x.shape, order + 1, torch.float64)
        factorial = op.builder.tensor(math.lgamma(order + 1), torch.float64).apply("exponential")
        return _zeta(s, wide, order + 1) * factorial * (1 if order % 2 else -1)
    mirrored = _zeta_of_positive(2, where(x < 0.5, 1 - wide, wide))
    # Eager rounds this angle, and so is large but finite at the negative integers.
    sine = (x * math.pi).to(torch.float64).apply("sine")
    return where(x < 0.5, math.pi**2 / (sine * sine) - mirrored, mirrored)


def _converge(a: Tensor, x: Tensor, is_lower: Tensor, is_wanted: Tensor) -> Tensor:
    """The lower gamma's power series or the upper one's continued fraction, over x^a e^-x."""

    def is_unfinished(step: Tensor, change: Tensor, *_: Tensor) -> Tensor:
        is_moving = hlo.reduce("or", is_wanted & (abs(change) > _CONVERGED), range(x.rank))
        return is_moving & (step < _MOST_STEPS)

    def advance(step: Tensor, change: Tensor, total: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
        # The fraction is evaluated by Lentz's method. The series keeps its last term in `d`.
        numerator, denominator = step * (a - step), x + 1 - a + 2 * step
        c = denominator + numerator / c
        d = where(is_lower, d * x / (a + step), 1 / (numerator * d + denominator))
        change = where(is_lower, d / total, c * d - 1)
        return [step + 1, change, total + total * change, c, d]

    first = 1 / where(is_lower, a, x + 1 - a)
    ones, huge = (x.builder.full(x.shape, value, x.dtype) for value in (1, math.inf))
    start = [x.builder.tensor(1, x.dtype), ones, first, huge, first]
    return control.while_loop(start, is_unfinished, advance)[2]


def _smaller_tail_for_large_shape(a: Tensor, x: Tensor, is_lower: Tensor) -> Tensor:
    """The first two terms of Temme's expansion, whose error falls as a^-1.5."""
    excess = (x - a) / a
    is_central = abs(excess) < 1e-3
    near = excess * excess * polynomial(excess, [-1 / 5, 1 / 4, -1 / 3, 1 / 2])
    distance = where(is_central, near, excess - excess.apply("log_plus_one"))
    eta = (2 * distance).apply("sqrt") * excess.apply("sign")
    correction = where(is_central, eta / 12 - 1 / 3, 1 / excess - 1 / eta)
    correction = correction * (-a * distance).apply("exponential") / (2 * math.pi * a).apply("sqrt")
    side = where(is_lower, -1, x.builder.tensor(1, x.dtype))
    return erfc(side * eta * (a * 0.5).apply("sqrt")) * 0.5 + side * correction


def _incomplete_gamma(a: Tensor, x: Tensor, *, upper: bool) -> Tensor:
    is_lower, is_large = x < a + 1, a > _LARGE_SHAPE
    exponent = a * x.apply("log") - x - _log_gamma(a)
    tail = _converge(a, x, is_lower, ~is_large & (a > 0) & (x > 0)) * exponent.apply("exponential")
    tail = where(is_large, _smaller_tail_for_large_shape(a, x, is_lower), tail)
    result = where(is_lower ^ upper, tail, 1 - tail)
    is_none, is_all = x.eq(0) | a.eq(math.inf), a.eq(0) | x.eq(math.inf)
    result = where(is_none, int(upper), where(is_all, int(not upper), result))
    is_undefined = (is_none & is_all) | (a < 0) | (x < 0) | (a.eq(0) & x.ne(x))
    return where(is_undefined, math.nan, result)


in_float64(
    {
        "lgamma": _log_gamma,
        "digamma": _digamma,
        "igamma": functools.partial(_incomplete_gamma, upper=False),
        "igammac": functools.partial(_incomplete_gamma, upper=True),
        **{f"special_zeta{overload}": _zeta for overload in ("", ".self_scalar", ".other_scalar")},
    }
)
