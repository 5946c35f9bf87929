"""Gaussian elimination: triangular systems, and the Cholesky and LU factorizations.

Pivots and `info` count from 1, as LAPACK's do.
"""

import torch

from lowering.stablehlo import hlo
from lowering.stablehlo.numerics import matrices
from lowering.stablehlo.numerics.matrices import COLUMNS, ROWS, column, coordinates, fold, row
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where


def solve_triangular(a: Tensor, b: Tensor, *, upper: bool, unit: bool = False) -> Tensor:
    """Reads one triangle of `a`, and not its diagonal if that is `unit`."""
    size = a.shape[ROWS]
    i, _ = coordinates(b)

    def substitute(step: Tensor, x: Tensor) -> list[Tensor]:
        k = size - 1 - step if upper else step
        factors = column(a, k)
        solved = row(x, k) if unit else row(x, k) / row(factors, k)
        is_pending = i < k if upper else i > k
        return [where(is_pending, x - factors * solved, where(i.eq(k), solved, x))]

    return matrices.repeat(size, [b], substitute)[0]


def cholesky(a: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factor and `info`. A matrix is left as it is from the first pivot that fails."""
    i, j = coordinates(a)

    def finish_column(k: Tensor, a: Tensor, info: Tensor) -> list[Tensor]:
        old = column(a, k)
        reduced = old - fold("add", where(j < k, a * row(a, k), 0), COLUMNS)
        pivot = row(reduced, k)
        root = pivot.apply("sqrt")
        divided = where(i > k, reduced / root, where(i.eq(k), root, 0))
        new = where(pivot > 0, divided, where(i.eq(k), pivot, old))
        a = hlo.dynamic_update_slice(a, where(info.eq(0), new, old), {COLUMNS: k})
        return [a, where(info.eq(0) & ~(pivot > 0), k + 1, info)]

    info = a.builder.full((a.shape[0], 1, 1), 0, torch.int64)
    factor, info = matrices.repeat(a.shape[ROWS], [matrices.lower_triangle(a), info], finish_column)
    return factor, info


def largest_from(values: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
    """The largest magnitude in a column from row `first` on, and the first row that has it."""
    i, _ = coordinates(values)
    magnitudes = where(i >= first, abs(values), -1)
    largest = fold("maximum", magnitudes, ROWS)
    fallback = first.minimum(values.shape[ROWS] - 1)
    return largest, matrices.first_row_where(magnitudes.eq(largest) & (i >= first), fallback)


def lu(a: Tensor) -> tuple[Tensor, Tensor]:
    """Both factors in one matrix, and the column of pivots."""
    i, j = coordinates(a)

    def eliminate(k: Tensor, a: Tensor, pivots: Tensor) -> list[Tensor]:
        _, chosen = largest_from(column(a, k), k)
        a = matrices.swap_rows(a, k, chosen)
        below = column(a, k)
        pivot = row(below, k)
        factors = where(pivot.eq(0), below, below / pivot)
        a = where((i > k) & (j >= k), where(j > k, a - factors * row(a, k), factors), a)
        return [a, hlo.dynamic_update_slice(pivots, chosen + 1, {ROWS: k})]

    steps = matrices.shorter_side(a)
    pivots = a.builder.full((a.shape[0], steps, 1), 0, torch.int64)
    factors, pivots = matrices.repeat(steps, [a, pivots], eliminate)
    return factors, pivots


def first_zero_pivot(factors: Tensor) -> Tensor:
    return matrices.first_row_where(matrices.diagonal(factors).eq(0), -1) + 1


def row_order(pivots: Tensor, rows: Size, *, inverse: bool = False) -> Tensor:
    """The column that lists where the pivots' swaps take each row from."""
    count, steps, _ = pivots.shape

    def swap(step: Tensor, order: Tensor) -> list[Tensor]:
        k = steps - 1 - step if inverse else step
        return [matrices.swap_rows(order, k, row(pivots, k) - 1)]

    unmoved = pivots.builder.iota(rows).broadcast((count, rows, 1), [ROWS])
    return matrices.repeat(steps, [unmoved], swap)[0]


def solve_lu(factors: Tensor, pivots: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
    order = row_order(pivots, b.shape[ROWS], inverse=transpose)
    if transpose:
        factors = matrices.transposed(factors)
        x = solve_triangular(factors, b, upper=False)
        return matrices.take_rows(solve_triangular(factors, x, upper=True, unit=True), order)
    x = solve_triangular(factors, matrices.take_rows(b, order), upper=False, unit=True)
    return solve_triangular(factors, x, upper=True)
