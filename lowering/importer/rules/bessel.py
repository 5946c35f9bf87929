"""Bessel and Airy functions. Each interval ends where eager changes its own method."""

import math
from collections.abc import Callable
from typing import Any

from lowering.importer.fits import Fitted, Interval
from lowering.importer.rules.unary import in_float64
from lowering.stablehlo.tensor import Tensor, where

_AIRY_SERIES_END = 2.09
_AIRY_VANISHES = 100


def _square(x: Any) -> Any:
    return x * x


def _waves(phase: Any, size: Any, ratio: Any) -> list[Any]:
    return [phase.apply("cosine") * size, phase.apply("sine") * size * ratio]


def _oscillating(name: str, quarter_turns: float, near: Callable[[Any], list[Any]]) -> Fitted:
    def far(x: Any) -> list[Any]:
        return _waves(x - quarter_turns * math.pi / 2, 1 / x.apply("sqrt"), 1 / x)

    return Fitted(name, Interval(5, _square, near), Interval(math.inf, lambda x: 1 / (x * x), far))


def _scaled(name: str, end: float, near: Callable[[Any], list[Any]]) -> Fitted:
    far = Interval(math.inf, lambda x: 1 / x, lambda x: [1 / x.apply("sqrt")])
    return Fitted(name, Interval(end, weights=near), far)


# Near 0, the second kinds have a logarithm, and of order 1 also a pole.
def _singular_0(x: Any) -> list[Any]:
    return [x.apply("log"), 1]


def _singular_1(x: Any) -> list[Any]:
    return [x * x.apply("log"), 1 / x]


def _airy_phase(x: Any) -> Any:
    return 2 * x * x.apply("sqrt") / 3


def _airy_size(x: Any) -> Any:
    return 1 / x.apply("sqrt").apply("sqrt")


_J0 = _oscillating("bessel_j0", 0.5, lambda x: [1])
_J1 = _oscillating("bessel_j1", 1.5, lambda x: [x])
_Y0 = _oscillating("bessel_y0", 1.5, _singular_0)
_Y1 = _oscillating("bessel_y1", 2.5, _singular_1)
_I0E = _scaled("i0e", 8, lambda x: [1])
_I1E = _scaled("i1e", 8, lambda x: [x])
_K0E = _scaled("scaled_modified_bessel_k0", 2, _singular_0)
_K1E = _scaled("scaled_modified_bessel_k1", 2, _singular_1)
_AIRY_RIGHT = Fitted(
    "airy_ai",
    Interval(_AIRY_SERIES_END),
    Interval(
        _AIRY_VANISHES,
        lambda x: 1 / _airy_phase(x),
        lambda x: [(-_airy_phase(x)).apply("exponential") * _airy_size(x)],
    ),
)
_AIRY_LEFT = Fitted(
    "airy_ai_of_negative",
    Interval(_AIRY_SERIES_END),
    Interval(
        math.inf,
        lambda x: 1 / (x * x * x),
        lambda x: _waves(_airy_phase(x) - math.pi / 4, _airy_size(x), 1 / _airy_phase(x)),
    ),
)

_Function = Callable[[Tensor], Tensor]


def _even(function: _Function) -> _Function:
    return lambda x: function(abs(x))


def _odd(function: _Function) -> _Function:
    return lambda x: function(abs(x)) * x.apply("sign")


def _unscaled(function: _Function, sign: int) -> _Function:
    return lambda x: function(x) * (x * sign).apply("exponential")


def _with_pole(function: _Function, value: float) -> _Function:
    return lambda x: where(x.eq(0), value, function(x))


def _airy(x: Tensor) -> Tensor:
    return where(x.eq(math.inf), math.nan, where(x < 0, _AIRY_LEFT(-x), _AIRY_RIGHT(x)))


def _spherical_j0(x: Tensor) -> Tensor:
    return where(x.eq(0), 1, where(abs(x).eq(math.inf), 0, x.apply("sine") / x))


in_float64(
    {
        "special_airy_ai": _airy,
        "special_bessel_j0": _even(_J0),
        "special_bessel_j1": _odd(_J1),
        "special_bessel_y0": _with_pole(_Y0, -math.inf),
        "special_bessel_y1": _with_pole(_Y1, -math.inf),
        "special_spherical_bessel_j0": _spherical_j0,
        "special_i0e": _even(_I0E),
        "special_i1e": _odd(_I1E),
        **dict.fromkeys(("i0", "special_modified_bessel_i0"), _even(_unscaled(_I0E, 1))),
        **dict.fromkeys(("special_i1", "special_modified_bessel_i1"), _odd(_unscaled(_I1E, 1))),
        "special_modified_bessel_k0": _with_pole(_unscaled(_K0E, -1), math.inf),
        "special_modified_bessel_k1": _with_pole(_unscaled(_K1E, -1), math.inf),
        "special_scaled_modified_bessel_k0": _with_pole(_K0E, math.inf),
        "special_scaled_modified_bessel_k1": _with_pole(_K1E, math.inf),
    }
)
