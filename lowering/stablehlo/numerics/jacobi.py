"""Eigenvalues of symmetric matrices, and singular values, by Jacobi's rotations.

Round r of a sweep pairs row i with row (r - i) mod n, and rotates all of those pairs at once.
Sweeps go on until one finds nothing to rotate.
"""

import sys
from collections.abc import Callable, Sequence

import torch

from lowering.stablehlo import control, hlo
from lowering.stablehlo.numerics import householder, matrices
from lowering.stablehlo.numerics.matrices import COLUMNS, ROWS, coordinates, fold, transposed
from lowering.stablehlo.registry import Call
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where

_EPSILON = sys.float_info.epsilon
# A row with a smaller squared length is rounding noise, which need not become orthogonal.
_NEGLIGIBLE = 1e-40
_MOST_SWEEPS = 100

Rotation = Callable[[Tensor], Tensor]
# Takes a matrix and each row's partner. Gives the new matrix, the rotation, and the rows it moved.
Round = Callable[[Tensor, Tensor], tuple[Tensor, Rotation, Tensor]]


def _rotation(partner: Tensor, own: Tensor, shared: Tensor, is_due: Tensor) -> Rotation:
    """What diagonalises each pair's 2x2 matrix, which has `own` on its diagonal."""
    i, _ = coordinates(own)
    slope = (matrices.take_rows(own, partner) - own) / (shared * 2)
    tangent = 1 / (abs(slope) + (1 + slope * slope).apply("sqrt"))
    is_positive = (slope > 0) | (slope.eq(0) & (i < partner))
    tangent = where(is_due, where(is_positive, tangent, -tangent), 0)
    cosine = 1 / (1 + tangent * tangent).apply("sqrt")
    sine = tangent * cosine
    return lambda a: a * cosine - matrices.take_rows(a, partner) * sine


def _converge(op: Call, a: Tensor, play: Round, *, with_vectors: bool) -> list[Tensor]:
    """The matrix that needs no more rotations, then their product if that is wanted."""
    size = a.shape[ROWS]
    start = [a, matrices.identity(a, size, size)][: 1 + with_vectors]
    if 0 in a.shape:
        return start
    i, _ = coordinates(a)

    def one_round(r: Tensor, has_moved: Tensor, a: Tensor, *vectors: Tensor) -> list[Tensor]:
        a, rotate, is_due = play(a, where(r >= i, r - i, r - i + size))
        return [has_moved | hlo.reduce("or", is_due, range(3)), a, *map(rotate, vectors)]

    def sweep(count: Tensor, _: Tensor, *carried: Tensor) -> Sequence[Tensor]:
        unmoved = op.builder.tensor(False, torch.bool)
        return [count + 1, *control.for_loop(size, [unmoved, *carried], one_round)]

    _, has_moved, *results = control.while_loop(
        [op.builder.tensor(0, torch.int64), op.builder.tensor(True, torch.bool), *start],
        lambda count, has_moved, *_: has_moved & (count < _MOST_SWEEPS),
        sweep,
    )
    op.check(~has_moved, "the algorithm failed to converge")
    return results


def _scale_of_finite(op: Call, a: Tensor) -> Tensor:
    op.check(abs(a) <= sys.float_info.max, "the matrix must have only finite values")
    return matrices.scale_of(a)


def _sorted(values: Tensor, rows: Sequence[Tensor], *, descending: bool) -> list[Tensor]:
    values, order = hlo.sort_with_positions(values, ROWS, descending=descending)
    return [values, *(matrices.take_rows(a, order) for a in rows)]


def eigen(op: Call, a: Tensor, *, with_vectors: bool) -> list[Tensor]:
    """The ascending column of eigenvalues, then the eigenvectors as rows."""
    i, j = coordinates(a)

    def diagonalise(a: Tensor, partner: Tensor) -> tuple[Tensor, Rotation, Tensor]:
        shared = matrices.elements(a, partner.maximum(i), partner.minimum(i))
        own = matrices.diagonal(a)
        size = abs(own * matrices.take_rows(own, partner)).apply("sqrt").maximum(_EPSILON)
        is_due = partner.ne(i) & (abs(shared) > size * _EPSILON)
        rotate = _rotation(partner, own, shared, is_due)
        return where(is_due & j.eq(partner), 0, rotate(transposed(rotate(a)))), rotate, is_due

    scale = _scale_of_finite(op, a)
    a, *vectors = _converge(op, a / scale, diagonalise, with_vectors=with_vectors)
    return _sorted(matrices.diagonal(a) * scale, vectors, descending=False)


def singular(op: Call, a: Tensor, *, with_vectors: bool) -> list[Tensor]:
    """The descending column of singular values, then the left and the right vectors as rows.

    There is one of each for every row of `a`. The right vector of a value of 0 means nothing.
    """
    i, _ = coordinates(a)
    tolerance = op.builder.tensor(a.shape[COLUMNS], a.dtype).apply("sqrt") * _EPSILON

    def orthogonalise(a: Tensor, partner: Tensor) -> tuple[Tensor, Rotation, Tensor]:
        own = fold("add", a * a, COLUMNS)
        other = matrices.take_rows(own, partner)
        shared = fold("add", a * matrices.take_rows(a, partner), COLUMNS)
        # Both rows of a pair must see the very same number.
        shared = matrices.take_rows(shared, partner.minimum(i))
        is_skew = abs(shared) > (own * other).apply("sqrt") * tolerance
        is_due = partner.ne(i) & is_skew & (own.minimum(other) > _NEGLIGIBLE)
        rotate = _rotation(partner, own, shared, is_due)
        return rotate(a), rotate, is_due

    scale = _scale_of_finite(op, a)
    a, *left = _converge(op, a / scale, orthogonalise, with_vectors=with_vectors)
    lengths = fold("add", a * a, COLUMNS).apply("sqrt")
    rows = [*left, where(lengths > 0, a / lengths, 0)] if with_vectors else []
    return _sorted(lengths * scale, rows, descending=True)


def completed(rows: Tensor, count: Size) -> Tensor:
    """`count` orthonormal rows. They start with `rows`, as far as those are orthonormal."""
    packed, weights = householder.factor(transposed(rows))
    vectors = transposed(householder.columns(packed, weights, count))
    # A reflection may have turned a vector round.
    added = count - weights.shape[ROWS]
    is_turned = hlo.pad(matrices.diagonal(packed) < 0, False, {ROWS: (0, added, 0)})
    return where(is_turned, -vectors, vectors)
