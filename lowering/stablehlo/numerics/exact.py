"""Sums and products of float32 without their rounding errors, and without a wider type."""

import math

from lowering.stablehlo.tensor import Tensor, where

_HALF_THE_BITS = 2**12


def two_sum(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded sum, and what the rounding lost."""
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    """Veltkamp's split, with an exact product, so that fusing it with the sum changes nothing."""
    raised = x * _HALF_THE_BITS + x
    high = raised - (raised - x)
    return high, x - high


def product_terms(a: Tensor, b: Tensor) -> list[Tensor]:
    """Four exact products that add up to `a * b`, the largest first."""
    return [x * y for x in _halves(a) for y in _halves(b)]


def multiply_add(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """`a * b + c`, rounded as a fused instruction does, but for a tie beyond 48 bits."""
    *terms, error = product_terms(a, b)
    total = c
    for term in terms:
        total, lost = two_sum(total, term)
        error = error + lost
    total = total + error
    return where(abs(total) < math.inf, total, a * b + c)
