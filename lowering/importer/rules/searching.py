"""Binary search in sorted rows, and histograms of equal bins."""

import math
from typing import Any

import torch

from lowering.importer import hlo, prefixes
from lowering.importer.registry import Call, math_dtype, rule
from lowering.importer.rules.indexing import elementwise_indices, flat
from lowering.importer.tensor import Tensor, where


@rule("searchsorted.Tensor", "searchsorted.Scalar")
def search(
    op: Call,
    rows: Tensor,
    values: Any,
    _int32: bool,
    right: bool,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    last, size = rows.rank - 1, rows.shape[-1]
    if sorter is not None:
        rows = hlo.gather(rows, elementwise_indices(op, rows, last, sorter), 0)
    dtype = torch.result_type(_stand_in(rows), _stand_in(values))
    rows, values = (op.builder.tensor(x, dtype).to(math_dtype(dtype)) for x in (rows, values))

    def halve(_power: Any, start: Tensor, end: Tensor) -> list[Tensor]:
        middle = (start + end) / 2
        at = middle.minimum(size - 1)
        probe = hlo.take_along(rows, last, at) if last else hlo.take(rows, 0, at)
        # As in eager, a comparison with NaN moves to the right.
        is_left = (probe > values if right or side == "right" else probe >= values) | start.eq(end)
        return [where(is_left, start, middle + 1), where(is_left, middle, end)]

    bounds = [op.builder.full(op.shape, bound, torch.int64) for bound in (0, size)]
    return prefixes.for_powers_of_two(size + 1, bounds, halve)[0]


def _stand_in(x: Any) -> Any:
    """Something that takes part in type promotion as `x` does."""
    if isinstance(x, Tensor):
        return torch.empty([0] * x.rank, dtype=x.dtype)
    if isinstance(x, bool | int | float):
        return x
    return 0 if x.is_integer else 0.0


@rule("bucketize.Tensor", "bucketize.Scalar")
def bucketize(op: Call, values: Any, boundaries: Tensor, int32: bool, right: bool) -> Tensor:
    return search(op, boundaries, values, int32, right)


@rule("histc")
def histogram(op: Call, x: Tensor, bins: Any, lowest: Any, highest: Any) -> Tensor:
    x = flat(x)
    low, high = (op.builder.tensor(bound, torch.float64) for bound in (lowest, highest))
    if lowest == highest and 0 not in x.shape:
        low, high = (hlo.reduce(name, x, [0]).to(torch.float64) for name in ("minimum", "maximum"))
    op.check((low > -math.inf) & (high < math.inf), "the range of the bins is not finite")
    op.check(low <= high, "max must be larger than min")
    margin = low.eq(high).to(torch.float64)
    low, high = (low - margin).to(x.dtype), (high + margin).to(x.dtype)
    chosen = ((x - low) * bins / (high - low)).to(torch.int64).minimum(bins - 1)
    chosen = where((x >= low) & (x <= high), chosen, -1)
    counts = op.builder.full(op.shape, 0, torch.int64)
    return hlo.scatter(counts, {0: chosen}, 0, op.builder.tensor(1, torch.int64), "add")
