"""The LDL factorization of a symmetric matrix, with Bunch and Kaufman's pivoting.

The layout is that of LAPACK's `sytrf`. D has blocks of one or two rows, and both pivots of a
two-row block are negative. A swap does not reach back into the columns that are finished.
"""

import math

import torch

from lowering.stablehlo import prefixes
from lowering.stablehlo.numerics import elimination, matrices
from lowering.stablehlo.numerics.matrices import ROWS, column, coordinates, row, transposed
from lowering.stablehlo.tensor import Tensor, where

# Of all thresholds, this one lets the elements grow least.
_THRESHOLD = (1 + math.sqrt(17)) / 8


def _choose_pivot(a: Tensor, k: Tensor) -> tuple[Tensor, Tensor]:
    """The row to bring into the block that starts at `k`, and whether the block has two rows."""
    i, _ = coordinates(a)
    own = row(column(a, k), k).apply("abs")
    below, rival = elimination.largest_from(column(a, k), k + 1)
    others = where(i.eq(rival), 0, matrices.elements(a, i, rival))
    across, _ = elimination.largest_from(others, k)
    moves = (own < below * _THRESHOLD) & (own < below * _THRESHOLD * (below / across))
    is_small = matrices.elements(a, rival, rival).apply("abs") < across * _THRESHOLD
    return where(moves, rival, k), moves & is_small


def ldl(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The factors, the column of pivots and `info`, from the lower triangle."""
    count, size, _ = a.shape
    i, j = coordinates(a)

    def eliminate(k: Tensor, a: Tensor, pivots: Tensor, info: Tensor) -> list[Tensor]:
        chosen, is_pair = _choose_pivot(a, k)
        last = where(is_pair, k + 1, k)
        swapped = matrices.swap_rows(transposed(matrices.swap_rows(a, last, chosen)), last, chosen)
        first, second = column(swapped, k), matrices.elements(swapped, i, last)
        p, q, r = row(first, k), row(second, k), matrices.take_rows(second, last)
        single = where(p.eq(0), first, first / p)
        left = where(is_pair, _solve_pair(p, q, r, first, second), single)
        right = where(is_pair, _solve_pair(r, q, p, second, first), 0)
        rest = swapped - left * transposed(first) - right * transposed(second)
        new = where(i > last, where(j > last, rest, where(j.eq(k), left, right)), swapped)
        # The second row of a block was dealt with by the step before.
        is_due = row(pivots, k).eq(0)
        is_set = is_due & (i >= k) & (i <= last)
        return [
            matrices.mirrored(where(is_due & (j >= k), new, a)),
            where(is_set, where(is_pair, -(chosen + 1), chosen + 1), pivots),
            where(is_due & info.eq(0) & ~is_pair & ~(abs(p) > 0), k + 1, info),
        ]

    zeros = [a.builder.full((count, rows, 1), 0, torch.int64) for rows in (size, 1)]
    factors, pivots, info = matrices.repeat(size, [matrices.mirrored(a), *zeros], eliminate)
    return matrices.lower_triangle(factors), pivots, info


def _solve_pair(own: Tensor, shared: Tensor, other: Tensor, b: Tensor, b_other: Tensor) -> Tensor:
    """The first unknown of the system [[own, shared], [shared, other]] x = [b, b_other]."""
    ratio = other / shared
    return (ratio * b - b_other) / (ratio * own - shared)


def solve_ldl(factors: Tensor, pivots: Tensor, b: Tensor) -> Tensor:
    size = factors.shape[ROWS]
    i, j = coordinates(factors)
    is_paired = pivots < 0
    is_odd = (prefixes.cumulative("add", is_paired.to(torch.int64), ROWS) & 1).eq(1)
    partner = where(is_paired, where(is_odd, i + 1, i - 1), i).minimum(size - 1)
    start, end = partner.minimum(i), partner.maximum(i)
    swaps = where(i < end, i + 1, abs(pivots))

    def swap_finished_columns(k: Tensor, lower: Tensor) -> list[Tensor]:
        return [where(j < row(start, k), matrices.swap_rows(lower, k, row(swaps, k) - 1), lower)]

    [lower] = matrices.repeat(size, [where(j < start, factors, 0)], swap_finished_columns)
    x = matrices.take_rows(b, elimination.row_order(swaps, size))
    x = elimination.solve_triangular(lower, x, upper=False, unit=True)
    own, shared = matrices.diagonal(factors), matrices.elements(factors, end, start)
    other, x_other = (matrices.take_rows(values, partner) for values in (own, x))
    x = where(is_paired, _solve_pair(own, shared, other, x, x_other), x / own)
    x = elimination.solve_triangular(transposed(lower), x, upper=True, unit=True)
    return matrices.take_rows(x, elimination.row_order(swaps, size, inverse=True))
