"""Reductions over consecutive runs of rows: `embedding_bag` and `segment_reduce`."""

import math
from collections.abc import Callable
from typing import Any

import torch

from lowering.importer.rules.indexing import checked
from lowering.importer.rules.scattering import COMBINERS
from lowering.stablehlo import hlo, prefixes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where

_BAG_MODES = ("sum", "mean", "max")


def _segment_of_each(op: Call, offsets: Tensor, length: Size) -> Tensor:
    """For each of `length` rows, the last of the offsets (on the last axis) that it has reached."""
    last = offsets.rank - 1
    earlier = (op.builder.iota(offsets.shape[last]) - 1).maximum(0)
    op.check(
        (offsets >= hlo.take(offsets, last, earlier).maximum(0)) & (offsets <= length),
        "offsets must not decrease, and must lie within the input",
    )
    starts = op.builder.full(offsets.resized(last, length), 0, torch.int64)
    one = op.builder.tensor(1, torch.int64)
    starts = hlo.scatter(starts, hlo.along(offsets, last), 0, one, "add")
    return prefixes.cumulative("add", starts, last) - 1


@rule("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    op: Call,
    table: Tensor,
    index: Tensor,
    offsets: Tensor,
    _scale_gradient: bool,
    mode: int,
    _sparse: bool,
    weights: Tensor | None,
    _includes_last: bool,
    padding: int,
) -> list[Tensor]:
    """The bags, then what a gradient would need: each index's bag, sizes, and the rows that won."""
    reduce, length, offsets = _BAG_MODES[mode], index.shape[0], offsets.to(torch.int64)
    op.check(offsets.eq(0) | (hlo.positions(offsets, 0) > 0), "the first offset must be 0")
    index = checked(op, index, table.shape[0], "the embedding table")
    owners = _segment_of_each(op, offsets, length)
    bags = owners if padding < 0 else where(index.eq(padding), -1, owners)

    def collect(values: Tensor, combiner: str) -> Tensor:
        # Only numbers of rows have a minimum taken.
        start = length if combiner == "minimum" else hlo.identity(combiner, values.dtype)
        totals = op.builder.full(op.shape[: values.rank], start, values.dtype)
        return hlo.scatter(totals, {0: bags}, 0, values, combiner, is_sorted=padding < 0)

    rows = hlo.take(table, 0, index).to(op.math_dtype)
    if weights is not None:
        rows = rows * weights.to(rows.dtype).broadcast(rows.shape, [0])
    counts = collect(op.builder.full(index.shape, 1, torch.int64), "add")
    if reduce == "max":
        op.require(op.shape[0] >= 1, "it needs at least one bag")
        own = owners.minimum(op.shape[0] - 1)
        # An empty bag chooses the row past the last, which is zeros.
        chosen = _rows_of_maxima(rows, lambda *how: hlo.take(collect(*how), 0, own))
        chosen = collect(chosen, "minimum")
        rows, index = (hlo.pad(x, 0, {0: (0, 1, 0)}) for x in (rows, index))
        result, winners = hlo.take_along(rows, 0, chosen), hlo.take(index, 0, chosen)
    else:
        result = collect(rows, "add")
        if reduce == "mean":
            divisors = counts.maximum(1).to(rows.dtype).broadcast(op.shape, [0])
            result, winners = result / divisors, counts
        else:
            counts = winners = op.builder.full(counts.shape, 0, counts.dtype)
    owners = hlo.narrow(owners, 0, 0, op.results[1].shape[0])
    counts = hlo.pad(counts, 0, {0: (0, op.results[2].shape[0] - op.shape[0], 0)})
    return [result, owners, counts, winners]


def _rows_of_maxima(rows: Tensor, over_own_bag: Callable[[Tensor, str], Tensor]) -> Tensor:
    """An element's row if it is a maximum of its bag, and otherwise the number of rows."""
    steps = hlo.positions(rows, 0)
    # Eager passes over a NaN, unless that is the first of its bag.
    is_first = steps.eq(over_own_bag(steps, "minimum"))
    for_nan = where(is_first, rows.builder.tensor(math.inf, rows.dtype), -math.inf)
    keys = where(rows.eq(rows), rows, for_nan)
    return where(keys.eq(over_own_bag(keys, "maximum")), steps, rows.shape[0])


@rule("segment_reduce")
def segment_reduce(
    op: Call,
    x: Tensor,
    reduce: str,
    lengths: Tensor | None,
    _indices: Any,
    offsets: Tensor,
    dim: int,
    unsafe: bool,
    initial: Any,
) -> Tensor:
    x, axis, combiner = x.to(op.math_dtype), x.axis(dim), COMBINERS[reduce]
    if lengths is not None:
        ends = prefixes.cumulative("add", lengths.to(torch.int64), axis)
        offsets = hlo.pad(ends, 0, {axis: (1, 0, 0)})
        if not unsafe:
            total = hlo.narrow(offsets, axis, op.shape[axis], 1)
            op.check(total.eq(x.shape[axis]), "the lengths must add up to the size of the axis")
    offsets = offsets.to(torch.int64)
    segments = _segment_of_each(op, offsets, x.shape[axis])
    start = op.builder.full(
        op.shape, hlo.identity(combiner, x.dtype) if initial is None else initial, x.dtype
    )
    result = hlo.scatter(start, hlo.along(segments, axis), 0, x, combiner)
    if reduce != "mean":
        return result
    counts = hlo.narrow(offsets, axis, 1, op.shape[axis]) - hlo.narrow(
        offsets, axis, 0, op.shape[axis]
    )
    counts = counts if initial is None else counts.maximum(1)
    return result / counts.to(x.dtype).broadcast(op.shape, range(axis + 1))
