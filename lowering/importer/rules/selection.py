"""Ops whose result has a size, or is a Python number, that depends on the data."""

from typing import Any

import torch

from lowering.importer import limits
from lowering.importer.rules.indexing import flat, require_elements
from lowering.stablehlo import control, hlo, masks, prefixes, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, broadcast_shape, where


@rule("_local_scalar_dense")
def item(op: Call, x: Tensor) -> Tensor:
    return x.reshape(())


def _as_rows(op: Call, positions: Tensor, x: Tensor) -> Tensor:
    (count,) = positions.shape
    if not x.rank:
        return op.builder.full((count, 0), 0, torch.int64)
    return hlo.concatenate([i.reshape([count, 1]) for i in masks.unravel(positions, x.shape)], 1)


@rule("nonzero")
def nonzero(op: Call, x: Tensor) -> Tensor:
    return _as_rows(op, masks.true_positions(x), x)


@rule("nonzero_static")
def nonzero_static(op: Call, x: Tensor, size: Size, fill_value: int) -> Tensor:
    positions = masks.true_positions(x, size)
    return where((positions >= 0).reshape([size, 1]), _as_rows(op, positions, x), fill_value)


@rule("masked_select")
def masked_select(op: Call, x: Tensor, mask: Tensor) -> Tensor:
    shape = broadcast_shape([x.shape, mask.shape])
    positions = masks.true_positions(mask.broadcast(shape))
    return hlo.take(flat(x.broadcast(shape)), 0, positions)


@rule("repeat_interleave.Tensor")
def repeat_interleave(op: Call, repeats: Tensor, output_size: Size | None) -> Tensor:
    """Each position, as often as `repeats` says."""
    repeats = repeats.to(torch.int64)
    op.check(repeats >= 0, "a number of repeats is negative")
    limits.check_count(op, hlo.reduce("add", repeats.to(torch.float64), [0]))
    total = hlo.reduce("add", repeats, [0])
    if output_size is None:
        output_size = op.builder.size_from(total, 0, limits.LARGEST_SIZE)
    else:
        op.check(total.eq(output_size), "output_size is not the sum of the repeats")
    # An element's position is the number of runs that have ended by then.
    ends = prefixes.cumulative("add", repeats, 0)
    zeros = op.builder.full((output_size,), 0, torch.int64)
    ended = hlo.scatter(zeros, {0: ends}, 0, op.builder.tensor(1, torch.int64), "add")
    return prefixes.cumulative("add", ended, 0)


@rule("bincount")
def bincount(op: Call, x: Tensor, weights: Tensor | None, minlength: Size) -> Tensor:
    x = x.to(torch.int64)
    op.check(x >= 0, "a value is negative")
    largest = hlo.reduce("maximum", x, [0]).maximum(-1)
    limits.check_count(op, largest.to(torch.float64).maximum(minlength) + 1)
    size = op.builder.size_from((largest + 1).maximum(minlength), 0, limits.LARGEST_SIZE)
    amounts = op.builder.tensor(1 if weights is None else weights, op.dtype)
    return hlo.scatter(op.builder.full((size,), 0, op.dtype), {0: x}, 0, amounts, "add")


@rule("_unique")
def unique_with_inverse(op: Call, x: Tensor, *_: Any) -> list[Tensor]:
    return unique(op, x)


@rule("_unique2")
def unique(op: Call, x: Tensor, *_: Any) -> list[Tensor]:
    """Eager sorts whether or not it is asked to."""
    values, order = hlo.sort_with_positions(flat(x), 0)
    return _runs(op, values, 0, order)


@rule("unique_dim")
def unique_slices(op: Call, x: Tensor, dim: int, *_: Any) -> list[Tensor]:
    axis = x.axis(dim)
    order = _lexical_order(_rows(x, axis))
    return _runs(op, hlo.take(x, axis, order), axis, order)


@rule("unique_consecutive")
def unique_consecutive(op: Call, x: Tensor, _inverse: bool, _counts: bool, dim: int | None) -> Any:
    return _runs(op, flat(x), 0) if dim is None else _runs(op, x, x.axis(dim))


def _rows(x: Tensor, axis: int) -> Tensor:
    moved = x.transpose([axis, *(other for other in range(x.rank) if other != axis)])
    return moved.reshape([moved.shape[0], sizes.product(moved.shape[1:])])


def _lexical_order(rows: Tensor) -> Tensor:
    """Stable sorts by each column in turn, from the last to the first."""
    count, width = rows.shape
    order = rows.builder.iota(count)
    if 0 in rows.shape:
        return order

    def by_column(step: Tensor, order: Tensor) -> list[Tensor]:
        column = hlo.dynamic_slice(rows, {1: -step + (width - 1)}, (count, 1)).reshape([count])
        keys = hlo.take(column, 0, order)
        return hlo.sort([keys, order], 0, lambda a, b, *_: hlo.is_less(a, b))[1:]

    return control.for_loop(width, [order], by_column)[0]


def _runs(op: Call, x: Tensor, axis: int, order: Tensor | None = None) -> list[Tensor]:
    """The first of each run of equal slices, each slice's run, and the runs' lengths.

    `order` says where in the op's argument each slice of `x` was.
    """
    require_elements(op, x, (other for other in range(x.rank) if other != axis))
    builder, rows, length = op.builder, _rows(x, axis), x.shape[axis]
    positions = builder.iota(length)
    differs = rows.ne(hlo.take(rows, 0, (positions - 1).maximum(0)))
    is_first = hlo.reduce("or", differs, [1]) | positions.eq(0)
    firsts = masks.true_positions(is_first)
    runs = prefixes.cumulative("add", is_first.to(torch.int64), 0) - 1
    zeros, one = builder.full(firsts.shape, 0, torch.int64), builder.tensor(1, torch.int64)
    counts = hlo.scatter(zeros, {0: runs}, 0, one, "add")
    inverse = runs if order is None else hlo.scatter(positions, {0: order}, 0, runs)
    # A result that was not asked for is empty.
    extras = [
        builder.full(type_.shape, 0, torch.int64) if 0 in type_.shape else extra
        for extra, type_ in zip((inverse, counts), op.results[1:], strict=False)
    ]
    extras[0] = extras[0].reshape(op.results[1].shape)
    return [hlo.take(x, axis, firsts), *extras]
