"""The discrete Fourier transform of each row, as a few small matrix products (Cooley-Tukey)."""

import math
from collections.abc import Sequence

import torch

from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

_LARGEST_FACTOR = 32


def primes_of(length: int) -> list[int]:
    primes, rest = [], length
    for candidate in range(2, math.isqrt(length) + 1):
        while rest % candidate == 0:
            primes.append(candidate)
            rest //= candidate
    return primes + [rest] * (rest > 1 or not primes)


def like_factors(length: int, count: int) -> list[int]:
    """So many factors, of like size."""
    factors = [1] * count
    for prime in reversed(primes_of(length)):
        factors[factors.index(min(factors))] *= prime
    return factors


def _factors(length: Size) -> Sequence[Size]:
    """As few as `_LARGEST_FACTOR` allows."""
    if not isinstance(length, int):
        return [length]
    primes = primes_of(length)
    for count in range(1, len(primes)):
        factors = like_factors(length, count)
        if all(factor <= _LARGEST_FACTOR or factor in primes for factor in factors):
            return factors
    return primes


def roots(steps: Tensor, order: Size, dtype: torch.dtype) -> Complex:
    """exp(-2 pi i steps / order) for `0 <= steps < order`, exact at the quarter turns."""
    turned = Complex.polar(1, steps.to(torch.float64) / order * (-2 * math.pi))
    is_quarter = steps.eq(0) | (steps * 2).eq(order) | abs(steps * 4 - 2 * order).eq(order)
    return turned.each(lambda x: where(is_quarter, x.apply("round_nearest_even"), x).to(dtype))


def root_table(like: Tensor, rows: Size, columns: Size, order: Size) -> Complex:
    iota = like.builder.iota
    steps = iota(rows).broadcast((rows, columns), [0]) * iota(columns)
    if order != rows * columns:
        steps = elementwise("remainder", steps, order)
    return roots(steps, order, like.dtype)


def by_products(rows: Complex, factors: Sequence[Size] | None = None) -> Complex:
    count, length = rows.shape
    first, *others = factors or _factors(length)
    if length == 1:
        return rows
    matrix = root_table(rows.real, first, first, first)
    if not others:
        return rows.product(matrix, lambda a, b: hlo.dot(a, b, (1, 0)))
    rest = sizes.product(others)
    grid = rows.each(lambda x: x.reshape((count, first, rest)))
    grid = grid.product(matrix, lambda a, b: hlo.dot(a, b, (1, 0)))
    grid *= root_table(rows.real, rest, first, length)
    rows = grid.each(lambda x: x.transpose([0, 2, 1]).reshape((count * first, rest)))
    grid = by_products(rows, others).each(lambda x: x.reshape((count, first, rest)))
    return grid.each(lambda x: x.transpose([0, 2, 1]).reshape((count, length)))
