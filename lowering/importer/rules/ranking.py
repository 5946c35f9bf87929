"""Sorting, and picking elements by rank. Equal elements keep their order; NaN is the largest."""

from collections.abc import Callable
from typing import Any

import torch

from lowering.importer.rules.indexing import at_least_1d, flat
from lowering.stablehlo import hlo, prefixes, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where

# Up to this `k` and this size, one pass over the axis for each result costs less than a sort.
_MOST_PASSES, _LONGEST_PASS = 8, 128
_OUT_OF_RANGE = "k is out of range for the size of the dimension"
_EMPTY = "it cannot pick from an empty dimension"


def _sorted(op: Call, x: Tensor, axis: int, descending: bool = False) -> list[Tensor]:
    return hlo.sort_with_positions(at_least_1d(x).to(op.math_dtype), axis, descending=descending)


def _shaped(op: Call, results: list[Tensor]) -> list[Tensor]:
    return [result.reshape(op.shape) for result in results[: len(op.results)]]


@rule("sort")
def sort(op: Call, x: Tensor, dim: int, descending: bool) -> list[Tensor]:
    return _shaped(op, _sorted(op, x, x.axis(dim), descending))


@rule("sort.stable")
def stable_sort(op: Call, x: Tensor, _stable: Any, dim: int, descending: bool) -> list[Tensor]:
    return sort(op, x, dim, descending)


@rule("topk")
def topk(op: Call, x: Tensor, k: Size, dim: int, largest: bool, *_: Any) -> list[Tensor]:
    if not x.rank:
        return sort(op, x, dim, largest)
    axis = x.axis(dim)
    op.require(k <= x.shape[axis], _OUT_OF_RANGE)
    if sizes.is_static((k, x.shape[axis])) and k <= _MOST_PASSES and x.shape[axis] <= _LONGEST_PASS:
        indices = _by_passes(x.to(op.math_dtype), axis, k, largest)
        return [hlo.take_along(x, axis, indices), indices]
    return [hlo.narrow(result, axis, 0, k) for result in _sorted(op, x, axis, largest)]


def _by_passes(x: Tensor, axis: int, k: int, largest: bool) -> Tensor:
    size, positions = x.shape[axis], hlo.positions(x, axis)
    combiner = "maximum" if largest else "minimum"
    is_number = x.eq(x)
    worst: Any = hlo.identity(combiner, x.dtype)
    if x.dtype == torch.int64:  # Its limits would not fit on a target with 32 bits.
        worst = _reduced("minimum" if largest else "maximum", x, axis)
    is_left = x.builder.full(x.shape, True, torch.bool)
    columns = []
    for _ in range(k):
        is_best = x.eq(_reduced(combiner, where(is_left & is_number, x, worst), axis))
        # One minimum chooses between the best number and NaN: the loser's position is offset.
        keys = where(is_best if largest else ~is_number, positions + size, positions)
        first = _reduced("minimum", where(is_left & (is_best | ~is_number), keys, 2 * size), axis)
        columns.append(where(first >= size, first - size, first))
        is_left = is_left & positions.ne(columns[-1])
    return hlo.concatenate(columns, axis)


def _reduced(combiner: str, x: Tensor, axis: int) -> Tensor:
    return hlo.restore(hlo.reduce(combiner, x, [axis]), x.resized(axis, 1), [axis])


@rule("kthvalue")
def kth_smallest(op: Call, x: Tensor, k: Size, dim: int, *_: Any) -> list[Tensor]:
    x, axis = at_least_1d(x), x.axis(dim)
    op.require(k >= 1, _OUT_OF_RANGE)
    op.require(k <= x.shape[axis], _OUT_OF_RANGE)
    return _shaped(op, [hlo.narrow(result, axis, k - 1, 1) for result in _sorted(op, x, axis)])


def _pick(op: Call, x: Tensor, axis: int, rank: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """The element of each sorted row at the position that `rank` finds in it, and its index."""
    results = _sorted(op, x, axis)
    op.require(results[0].shape[axis] >= 1, _EMPTY)
    chosen = rank(results[0])
    return _shaped(op, [hlo.take_along(result, axis, chosen) for result in results])


def _lower_middle(rows: Tensor, axis: int) -> Tensor:
    """Of the numbers in sorted rows."""
    return (_reduced("add", rows.eq(rows).to(torch.int64), axis) - 1).maximum(0) / 2


def _median(x: Tensor, axis: int) -> list[Tensor]:
    """The first NaN, if there is any. Reading one rank of a sort takes only a selection."""
    size = x.shape[axis]
    middle = sizes.floor_divide(size - 1, 2)
    value, position = (
        hlo.narrow(part, axis, middle, 1) for part in hlo.sort_with_positions(x, axis)
    )
    if not x.dtype.is_floating_point:
        return [value, position]
    first_nan = _reduced("minimum", where(x.ne(x), hlo.positions(x, axis), size), axis)
    has_nan = first_nan < size
    return [where(has_nan, torch.nan, value), where(has_nan, first_nan, position)]


@rule("median.dim")
def median(op: Call, x: Tensor, dim: int, *_: Any) -> list[Tensor]:
    x, axis = at_least_1d(x), x.axis(dim)
    op.require(x.shape[axis] >= 1, _EMPTY)
    return _shaped(op, _median(x.to(op.math_dtype), axis))


@rule("nanmedian.dim")
def median_of_numbers(op: Call, x: Tensor, dim: int, *_: Any) -> list[Tensor]:
    return _pick(op, x, x.axis(dim), lambda rows: _lower_middle(rows, x.axis(dim)))


@rule("median", "nanmedian")
def median_of_all(op: Call, x: Tensor) -> Tensor:
    row = flat(x).to(op.math_dtype)
    (size,), if_empty = row.shape, torch.tensor(torch.nan).to(op.dtype).item()
    row = hlo.pad(row, if_empty, {0: (0, op.builder.facts.maximum(1 - size, 0), 0)})
    if "nan" not in op.name:
        return _median(row, 0)[0].reshape(())
    (row,) = hlo.sort([row], 0, hlo.is_less)
    return hlo.take(row, 0, _lower_middle(row, 0)).reshape(())


@rule("mode")
def mode(op: Call, x: Tensor, dim: int, *_: Any) -> list[Tensor]:
    """The last occurrence of the smallest of the most frequent values."""
    axis = x.axis(dim)

    def end_of_longest_run(rows: Tensor) -> Tensor:
        size, positions = rows.shape[axis], hlo.positions(rows, axis)
        previous = hlo.take(rows, axis, (op.builder.iota(size) - 1).maximum(0))
        starts = prefixes.cumulative("maximum", where(rows.ne(previous), positions, 0), axis)
        lengths = positions - starts
        is_longest = lengths.eq(_reduced("maximum", lengths, axis))
        return _reduced("minimum", where(is_longest, positions, size), axis)

    return _pick(op, x, axis, end_of_longest_run)
