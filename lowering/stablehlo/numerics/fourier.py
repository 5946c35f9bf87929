"""The discrete Fourier transform along the last axis, as a few small matrix products.

A length is split into factors (Cooley-Tukey). One with a large prime factor, or one that is
dynamic, becomes a convolution of a length that does split (Bluestein).
"""

import math
from collections.abc import Sequence

import torch

from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

_LARGEST_FACTOR = 32
# Up to here a prime's own matrix costs less than Bluestein's three longer transforms.
_LARGEST_PRIME = 400


def transform(x: Complex, *, forward: bool) -> Complex:
    """Unscaled, in both directions."""
    if not forward:
        # Exchanging the parts before and after reverses the direction.
        swapped = transform(Complex(x.imag, x.real), forward=True)
        return Complex(swapped.imag, swapped.real)
    *batch, length = x.shape
    rows = x.each(lambda part: part.reshape((sizes.product(batch), length)))
    if isinstance(length, int) and max(factors := _factors(length)) <= _LARGEST_PRIME:
        rows = _by_factors(rows, factors)
    else:
        rows = _by_convolution(rows)
    return rows.each(lambda part: part.reshape(x.shape))


def _factors(length: int) -> list[int]:
    """Factors of like size, as few as `_LARGEST_FACTOR` allows."""
    primes, rest = [], length
    for candidate in range(2, math.isqrt(length) + 1):
        while rest % candidate == 0:
            primes.append(candidate)
            rest //= candidate
    primes += [rest] * (rest > 1)
    for count in range(1, len(primes)):
        factors = [1] * count
        for prime in reversed(primes):
            factors[factors.index(min(factors))] *= prime
        if all(factor <= _LARGEST_FACTOR or factor in primes for factor in factors):
            return factors
    return primes or [1]


def _roots(exponents: Tensor, order: Size, dtype: torch.dtype) -> Complex:
    """exp(-2 pi i exponents / order), exact at the quarter turns."""
    steps = elementwise("remainder", exponents, order)
    turned = Complex.polar(1, steps.to(torch.float64) / order * (-2 * math.pi))
    is_quarter = elementwise("remainder", steps * 4, order).eq(0)
    return turned.each(lambda x: where(is_quarter, x.apply("round_nearest_even"), x).to(dtype))


def _root_table(like: Tensor, rows: Size, columns: Size, order: Size) -> Complex:
    iota = like.builder.iota
    return _roots(iota(rows).broadcast((rows, columns), [0]) * iota(columns), order, like.dtype)


def _by_factors(rows: Complex, factors: Sequence[Size]) -> Complex:
    (count, length), (first, *others) = rows.shape, factors
    if length == 1:
        return rows
    matrix = _root_table(rows.real, first, first, first)
    if not others:
        return rows.product(matrix, lambda a, b: hlo.dot(a, b, (1, 0)))
    rest = sizes.product(others)
    grid = rows.each(lambda x: x.reshape((count, first, rest)))
    grid = grid.product(matrix, lambda a, b: hlo.dot(a, b, (1, 0)))
    grid *= _root_table(rows.real, rest, first, length)
    rows = grid.each(lambda x: x.transpose([0, 2, 1]).reshape((count * first, rest)))
    grid = _by_factors(rows, others).each(lambda x: x.reshape((count, first, rest)))
    return grid.each(lambda x: x.transpose([0, 2, 1]).reshape((count, length)))


def _by_convolution(rows: Complex) -> Complex:
    """Since 2jk = j^2 + k^2 - (k - j)^2, the transform convolves with exp(pi i j^2 / length)."""
    builder, dtype, length = rows.real.builder, rows.real.dtype, rows.shape[1]
    if isinstance(length, int):
        factors: list[Size] = _factors(1 << (2 * length - 2).bit_length())
    else:
        blocks = sizes.ceil_divide(2 * length, _LARGEST_FACTOR**2)
        factors = [_LARGEST_FACTOR, _LARGEST_FACTOR, blocks]
    longer = sizes.product(factors)

    def chirp(steps: Tensor) -> Complex:
        return _roots(steps * steps, 2 * length, dtype)

    steps = builder.iota(longer).reshape((1, longer))
    weights, kernel = chirp(builder.iota(length)), chirp(steps.minimum(longer - steps)).conjugate()
    padded = (rows * weights).each(lambda x: hlo.pad(x, 0, {1: (0, longer - length, 0)}))
    padded = padded.each(lambda x: x.assume_shape((rows.shape[0], longer)))
    spectrum = _by_factors(padded, factors) * _by_factors(kernel, factors)
    convolved = _by_factors(spectrum.conjugate(), factors).conjugate()
    return convolved.each(lambda x: hlo.narrow(x, 1, 0, length) / longer) * weights
