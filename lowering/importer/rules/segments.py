"""Reductions over consecutive runs of rows: `embedding_bag` and `segment_reduce`."""

import math
from typing import Any

import torch

from lowering.importer import hlo, prefixes
from lowering.importer.registry import Call, rule
from lowering.importer.rules.indexing import checked
from lowering.importer.rules.scattering import COMBINERS
from lowering.importer.sizes import Size
from lowering.importer.tensor import Tensor, where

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
    op.check(hlo.narrow(offsets, 0, 0, 1).eq(0), "the first offset must be 0")
    index = checked(op, index, table.shape[0], "the embedding table")
    owners = _segment_of_each(op, offsets, length)
    bags = where(index.eq(padding), -1, owners)

    def collect(values: Tensor, combiner: str) -> Tensor:
        start = hlo.identity(combiner, values.dtype)
        totals = op.builder.full(op.shape[: values.rank], start, values.dtype)
        return hlo.scatter(totals, {0: bags}, 0, values, combiner)

    rows = hlo.take(table, 0, index).to(op.math_dtype)
    if weights is not None:
        rows = rows * weights.to(rows.dtype).broadcast(rows.shape, [0])
    counts = collect(op.builder.full(index.shape, 1, torch.int64), "add")
    divisors = counts.broadcast(op.shape, [0])
    if reduce == "max":
        # Eager passes over a NaN, unless that is the first of its bag.
        steps = hlo.positions(rows, 0)
        own = owners.minimum(op.shape[0] - 1)
        is_first = steps.eq(hlo.take(collect(steps, "minimum"), 0, own))
        keys = where(
            rows.eq(rows), rows, where(is_first, op.builder.tensor(math.inf, rows.dtype), -math.inf)
        )
        is_best = keys.eq(hlo.take(collect(keys, "maximum"), 0, own))
        chosen = collect(where(is_best, steps, length), "minimum").minimum(length - 1)
        result = where(divisors > 0, hlo.take_along(rows, 0, chosen), 0)
        winners = where(divisors > 0, hlo.take(index, 0, chosen), 0)
    else:
        result = collect(rows, "add")
        if reduce == "mean":
            result, winners = result / divisors.maximum(1).to(rows.dtype), counts
        else:
            counts = winners = op.builder.full(counts.shape, 0, counts.dtype)
    owners = hlo.narrow(owners, 0, 0, op.results[1].shape[0])
    counts = hlo.pad(counts, 0, {0: (0, op.results[2].shape[0] - op.shape[0], 0)})
    return [result, owners, counts, winners]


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
