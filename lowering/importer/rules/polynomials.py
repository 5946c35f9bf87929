"""The classical orthogonal polynomials, each by its three-term recurrence."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from lowering.importer.rules.arithmetic import promoted
from lowering.stablehlo import control, hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, where

# Eager gives NaN for a Hermite polynomial of a higher degree.
_HIGHEST_HERMITE = {torch.float32: 128, torch.float64: 512}
_HIGHEST = 2.0**62


@dataclass(frozen=True)
class _Family:
    """The polynomial of degree 1, and that of degree k + 1 from `p` and `q` of k - 1 and k."""

    first: Callable[[Tensor], Tensor]
    step: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] = lambda x, k, p, q: 2 * x * q - p


_FAMILIES = {
    "chebyshev_polynomial_t": _Family(lambda x: x),
    "chebyshev_polynomial_u": _Family(lambda x: 2 * x),
    "chebyshev_polynomial_v": _Family(lambda x: 2 * x - 1),
    "chebyshev_polynomial_w": _Family(lambda x: 2 * x + 1),
    "hermite_polynomial_h": _Family(lambda x: 2 * x, lambda x, k, p, q: 2 * x * q - 2 * k * p),
    "hermite_polynomial_he": _Family(lambda x: x, lambda x, k, p, q: x * q - k * p),
    "laguerre_polynomial_l": _Family(
        lambda x: 1 - x, lambda x, k, p, q: ((2 * k + (1 - x)) * q - k * p) / (k + 1)
    ),
    "legendre_polynomial_p": _Family(
        lambda x: x, lambda x, k, p, q: ((2 * k + 1) * x * q - k * p) / (k + 1)
    ),
}
_NAMES = [*_FAMILIES, *(f"shifted_{name}" for name in _FAMILIES if "chebyshev" in name)]


@rule(*(f"special_{name}{kind}" for name in _NAMES for kind in ("", ".x_scalar", ".n_scalar")))
def evaluate(op: Call, x: Any, degree: Any) -> Tensor:
    name = op.name.split(".")[1].removeprefix("special_")
    family = _FAMILIES[name.removeprefix("shifted_")]
    x, degree = (operand.broadcast(op.shape) for operand in promoted(op, x, degree))
    if name.startswith("shifted_"):
        x = 2 * x - 1
    is_valid = (degree > -1) & (degree < _HIGHEST)
    is_too_high = degree >= (_HIGHEST_HERMITE[x.dtype] + 1 if "hermite" in name else math.inf)
    degree = where(is_valid & ~is_too_high, degree, 0).to(torch.int64)

    def advance(i: Tensor, p: Tensor, q: Tensor) -> list[Tensor]:
        following = family.step(x, (i + 1).to(x.dtype), p, q)
        return [q, where(i + 1 < degree, following, q)]

    steps = hlo.reduce("maximum", degree, range(degree.rank)).maximum(1) - 1
    start = [op.builder.full(op.shape, 1, x.dtype), family.first(x)]
    result = where(degree.eq(0), 1, control.for_loop(steps, start, advance)[1])
    return where(is_valid, where(is_too_high, math.nan, result), 0)
