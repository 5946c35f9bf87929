"""`topk`, without a sort. Of equal elements the first wins, and NaN is the largest."""

from typing import Any

import torch

from lowering.importer import hlo
from lowering.importer.registry import Call, math_dtype, rule
from lowering.importer.tensor import Tensor, where

# Up to this `k`, one pass over the axis for each result. Above it, all pairs are compared.
_MOST_PASSES = 64


@rule("topk")
def topk(op: Call, x: Tensor, k: Any, dim: int, largest: bool, *_: Any) -> list[Tensor]:
    if not x.rank:
        return [x, op.builder.tensor(0, torch.int64)]
    axis, last = x.axis(dim), x.rank - 1
    op.builder.facts.require(k <= x.shape[axis])
    order = [*range(axis), *range(axis + 1, x.rank), axis]
    rows = x.to(math_dtype(x.dtype)).transpose(order)
    by_passes = isinstance(k, int) and k <= _MOST_PASSES
    indices = (_by_passes if by_passes else _by_ranks)(rows, k, largest)
    outer = {i: op.builder.iota(rows.shape[i]).broadcast(indices.shape, [i]) for i in range(last)}
    values = hlo.gather(rows, {**outer, last: indices}, 0)
    back = [order.index(i) for i in range(x.rank)]
    return [values.transpose(back), indices.transpose(back)]


def _by_passes(rows: Tensor, k: int, largest: bool) -> Tensor:
    last, size = rows.rank - 1, rows.shape[-1]
    positions = rows.builder.iota(size).broadcast(rows.shape)
    combiner = "maximum" if largest else "minimum"
    is_number, worst = rows.eq(rows), hlo.identity(combiner, rows.dtype)
    is_left = rows.builder.full(rows.shape, True, torch.bool)
    columns = []
    for _ in range(k):
        best = hlo.reduce(combiner, where(is_left & is_number, rows, worst), [last])
        is_best = rows.eq(hlo.restore(best, rows.shape, [last]))
        # One minimum chooses between the best number and NaN: the loser's position is offset.
        keys = where(is_best if largest else ~is_number, positions + size, positions)
        keys = where(is_left & (is_best | ~is_number), keys, 2 * size)
        first = hlo.reduce("minimum", keys, [last])
        first = where(first >= size, first - size, first)
        is_left = is_left & positions.ne(hlo.restore(first, rows.shape, [last]))
        columns.append(hlo.restore(first, rows.resized(last, 1), [last]))
    return hlo.concatenate(columns, last)


def _by_ranks(rows: Tensor, k: Any, largest: bool) -> Tensor:
    builder, last, size = rows.builder, rows.rank - 1, rows.shape[-1]
    pairs = (*rows.shape, size)
    mine, other = hlo.restore(rows, pairs, [last + 1]), hlo.restore(rows, pairs, [last])
    high, low = (other, mine) if largest else (mine, other)
    beats = (high > low) | (high.ne(high) & low.eq(low))
    ties = mine.eq(other) | (mine.ne(mine) & other.ne(other))
    positions = builder.iota(size)
    is_earlier = positions.broadcast(pairs) < positions.broadcast(pairs, [last])
    ranks = hlo.reduce("add", (beats | (ties & is_earlier)).to(torch.int64), [last + 1])
    places = (*rows.shape[:-1], k, size)
    is_placed = hlo.restore(ranks, places, [last]).eq(builder.iota(k).broadcast(places, [last]))
    return hlo.reduce("maximum", where(is_placed, positions, 0), [last + 1])
