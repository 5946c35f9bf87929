"""Stacks of matrices, on which the factorizations work.

A stack has rank 3 and is float64 whatever the op's dtype, so that a result is rounded once. A
number for each matrix has shape (count, 1, 1), a row (count, 1, n) and a column (count, m, 1).
Loops keep their shapes, and mask the part of a matrix that a step leaves alone.
"""

from collections.abc import Callable, Sequence

import torch

from lowering.stablehlo import control, hlo, sizes
from lowering.stablehlo.registry import Call
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, where

ROWS, COLUMNS = 1, 2


def stack(x: Tensor, batch: Shape | None = None) -> Tensor:
    """`x` as a stack, once its leading axes are broadcast to `batch`."""
    batch, plane = x.shape[:-2] if batch is None else batch, x.shape[-2:]
    wide = x.to(torch.float64 if x.dtype.is_floating_point else torch.int64)
    return wide.broadcast((*batch, *plane)).reshape((sizes.product(batch), *plane))


def stack_columns(x: Tensor, batch: Shape | None = None) -> Tensor:
    """A stack of columns, from vectors."""
    return stack(x.reshape((*x.shape, 1)), batch)


def shaped(op: Call, *stacks: Tensor | None) -> list[Tensor]:
    """The op's results in eager's shapes. None stands for one that is empty or not used."""
    return [
        op.builder.full(result.shape, 0, result.dtype)
        if x is None or 0 in result.shape
        else x.reshape(result.shape)
        for x, result in zip(stacks, op.results, strict=True)
    ]


def transposed(a: Tensor, condition: bool = True) -> Tensor:
    return a.transpose([0, COLUMNS, ROWS]) if condition else a


def product(a: Tensor, b: Tensor) -> Tensor:
    return hlo.dot(a, b, (COLUMNS, ROWS), 1)


def shorter_side(a: Tensor) -> Size:
    return a.builder.facts.minimum(a.shape[ROWS], a.shape[COLUMNS])


def coordinates(a: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the column of each element, in shapes that broadcast."""
    _, m, n = a.shape
    return a.builder.iota(m).reshape((1, m, 1)), a.builder.iota(n).reshape((1, 1, n))


def identity(like: Tensor, rows: Size, columns: Size) -> Tensor:
    zeros = like.builder.full((like.shape[0], rows, columns), 0, like.dtype)
    i, j = coordinates(zeros)
    return where(i.eq(j), 1, zeros)


def lower_triangle(a: Tensor) -> Tensor:
    i, j = coordinates(a)
    return where(i >= j, a, 0)


def upper_triangle(a: Tensor) -> Tensor:
    i, j = coordinates(a)
    return where(i <= j, a, 0)


def mirrored(a: Tensor) -> Tensor:
    """The symmetric matrix that the lower triangle stands for."""
    i, j = coordinates(a)
    return where(i >= j, a, transposed(a))


def corner(a: Tensor, rows: Size, columns: Size) -> Tensor:
    return hlo.narrow(hlo.narrow(a, ROWS, 0, rows), COLUMNS, 0, columns)


def row(a: Tensor, k: Tensor) -> Tensor:
    return hlo.dynamic_slice(a, {ROWS: k}, a.resized(ROWS, 1))


def column(a: Tensor, k: Tensor) -> Tensor:
    return hlo.dynamic_slice(a, {COLUMNS: k}, a.resized(COLUMNS, 1))


def elements(a: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The elements at coordinates that broadcast, and may differ from matrix to matrix."""
    which = a.builder.iota(a.shape[0]).reshape((a.shape[0], 1, 1))
    return hlo.gather(a, {0: which, ROWS: rows, COLUMNS: columns}, 0)


def diagonal(a: Tensor) -> Tensor:
    """As a column."""
    steps = a.builder.iota(shorter_side(a)).reshape((1, shorter_side(a), 1))
    return elements(a, steps, steps)


def take_rows(a: Tensor, order: Tensor) -> Tensor:
    """The rows that the column `order` lists."""
    which = a.builder.iota(a.shape[0]).reshape((a.shape[0], 1))
    return hlo.gather(a, {0: which, ROWS: order.reshape(order.shape[:2])}, 0)


def swap_rows(a: Tensor, first: Tensor, second: Tensor) -> Tensor:
    i, _ = coordinates(a)
    return take_rows(a, where(i.eq(first), second, where(i.eq(second), first, i)))


def fold(combiner: str, a: Tensor, *axes: int) -> Tensor:
    """A reduction that keeps the rank."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(a.shape))
    return hlo.reduce(combiner, a, axes).reshape(shape)


def scale_of(a: Tensor) -> Tensor:
    """What to divide each matrix by, for squares neither to overflow nor to vanish."""
    largest = fold("maximum", abs(a), ROWS, COLUMNS)
    return where(largest > 0, largest, 1)


def first_row_where(condition: Tensor, default: Size | Tensor) -> Tensor:
    i, _ = coordinates(condition)
    count = condition.shape[ROWS]
    first = fold("minimum", where(condition, i, count), ROWS)
    return where(first < count, first, default)


def repeat(
    count: Size, carried: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
) -> list[Tensor]:
    """`control.for_loop`, or nothing if there are no steps or the first tensor is empty."""
    if count == 0 or 0 in carried[0].shape:
        return list(carried)
    return control.for_loop(count, carried, step)
