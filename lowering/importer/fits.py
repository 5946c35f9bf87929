"""Approximates a special function by polynomials, fitted to eager's own values in float64.

So no table of coefficients is kept, and the result follows eager even where eager is a little off.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch.utils._python_dispatch import _disable_current_modes

from lowering.stablehlo.tensor import Tensor, where

_POINTS = 384
_MOST_TERMS = 32
_GOAL = 2.0**-44
_NUMPY_NAMES = {"cosine": "cos", "sine": "sin", "exponential": "exp"}


@dataclass(frozen=True)
class Interval:
    """Up to `end`, the function is a sum of `weights(x)`, each times a polynomial in `variable(x)`.

    The weights carry its zeros, poles and oscillation, and leave the polynomials something smooth.
    """

    end: float
    variable: Callable[[Any], Any] = lambda x: x
    weights: Callable[[Any], Sequence[Any]] = lambda x: [1]


@dataclass(frozen=True)
class _Fit:
    scale: float  # With `offset`, this maps the variable to [-1, 1].
    offset: float
    coefficients: list[list[float]]  # Of Chebyshev polynomials, for each weight.


class _Points(np.ndarray):
    """Numbers that an interval's formulas can treat as a `Tensor`."""

    def apply(self, name: str) -> Any:
        return getattr(np, _NUMPY_NAMES.get(name, name))(self)


class Fitted:
    """A function of float64 tensors that are not negative. It is fitted on first use."""

    def __init__(self, eager: Callable[[torch.Tensor], torch.Tensor], *intervals: Interval) -> None:
        self._eager, self._intervals = eager, intervals

    def __call__(self, x: Tensor) -> Tensor:
        result = None
        for interval, fit in reversed(list(zip(self._intervals, self._fits, strict=True))):
            t = interval.variable(x) * fit.scale + fit.offset
            parts = [
                _chebyshev_sum(t, coefficients) * weight
                for weight, coefficients in zip(interval.weights(x), fit.coefficients, strict=True)
            ]
            value = sum(parts[1:], parts[0])
            result = value if result is None else where(x <= interval.end, value, result)
        assert result is not None
        return result

    @functools.cached_property
    def _fits(self) -> list[_Fit]:
        starts = [0.0, *(interval.end for interval in self._intervals)]
        return [
            self._fit(interval, start)
            for interval, start in zip(self._intervals, starts, strict=False)
        ]

    def _fit(self, interval: Interval, start: float) -> _Fit:
        share = (chebyshev.chebpts1(_POINTS) + 1) / 2
        x = start + (4 / share - 4 if math.isinf(interval.end) else share * (interval.end - start))
        with _disable_current_modes():
            values = self._eager(torch.from_numpy(x)).numpy()
        points = x.view(_Points)
        weights = np.stack([np.broadcast_to(w, x.shape) for w in interval.weights(points)], 1)
        variable = np.asarray(interval.variable(points))
        scale = 2 / np.ptp(variable)
        offset = -1 - variable.min() * scale
        # Errors count in proportion to the weights, and so to the function.
        size = np.abs(weights).sum(1)
        weights, values = weights / size[:, None], values / size
        tried = []
        for terms in range(4, _MOST_TERMS + 1, 2):
            basis = chebyshev.chebvander(variable * scale + offset, terms - 1)
            matrix = (weights[:, :, None] * basis[:, None, :]).reshape(_POINTS, -1)
            solution = np.linalg.lstsq(matrix, values)[0]
            error = np.sqrt(np.mean((matrix @ solution - values) ** 2))
            tried.append((error, solution.reshape(-1, terms).tolist()))
        # More terms than it takes to reach eager's own noise would only follow that noise.
        enough = max(_GOAL, 2 * min(error for error, _ in tried))
        return _Fit(float(scale), float(offset), next(c for error, c in tried if error <= enough))


def _chebyshev_sum(t: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Clenshaw's recurrence."""
    twice = t + t
    previous: Tensor | float = coefficients[-1]
    current = twice * previous + coefficients[-2]
    for coefficient in reversed(coefficients[1:-2]):
        current, previous = twice * current + (coefficient - previous), current
    return t * current + (coefficients[0] - previous)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The highest power comes first."""
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result
