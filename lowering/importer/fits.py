"""Approximates a special function by polynomials, whose coefficients are in `fits.json`.

`python test/importer/fit_tables.py` fits those to eager's own values in float64, so the result
follows eager even where eager is a little off.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.polynomial import chebyshev

from lowering.stablehlo.tensor import Tensor, where

TABLES = Path(__file__).with_suffix(".json")


@dataclass(frozen=True)
class Interval:
    """Up to `end`, the function is a sum of `weights(x)`, each times a polynomial in `variable(x)`.

    The weights carry its zeros, poles and oscillation, and leave the polynomials something smooth.
    """

    end: float
    variable: Callable[[Any], Any] = lambda x: x
    weights: Callable[[Any], Sequence[Any]] = lambda x: [1]


class Fitted:
    """A function of tensors that are not negative. In float32 it has fewer terms."""

    def __init__(self, name: str, *intervals: Interval) -> None:
        self.name, self.intervals = name, intervals

    def __call__(self, x: Tensor) -> Tensor:
        result, fits = None, json.loads(TABLES.read_bytes())[self.name]
        for interval, fit in reversed(list(zip(self.intervals, fits, strict=True))):
            t = interval.variable(x) * fit["scale"] + fit["offset"]  # From -1 to 1.
            parts = [
                _chebyshev_sum(t, coefficients) * weight
                for weight, coefficients in zip(interval.weights(x), fit["series"], strict=True)
            ]
            value = sum(parts[1:], parts[0])
            result = value if result is None else where(x <= interval.end, value, result)
        assert result is not None
        return result


def _chebyshev_sum(t: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By powers of `t`, two at a time. Clenshaw's recurrence is one chain, four times as long."""
    negligible = max(map(abs, coefficients)) * torch.finfo(t.dtype).eps / 16
    while len(coefficients) > 4 and max(map(abs, coefficients[-2:])) < negligible:
        coefficients = coefficients[:-2]
    powers, square = chebyshev.cheb2poly(coefficients).tolist(), t * t
    result, *others = (
        t * odd + even for even, odd in zip(powers[-2::-2], powers[::-2], strict=True)
    )
    for pair in others:
        result = result * square + pair
    return result


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The highest power comes first."""
    result = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        result = result * x + coefficient
    return result
