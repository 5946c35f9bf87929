"""Binary search in sorted rows, and histograms of equal bins."""

import math
from typing import Any

import torch

from lowering.importer.rules.indexing import elementwise_indices, flat
from lowering.stablehlo import hlo, prefixes
from lowering.stablehlo.registry import Call, math_dtype, rule
from lowering.stablehlo.tensor import Tensor, where

# Up to this many, comparing with each costs less than a sort and a search.
_FEW_MEMBERS = 32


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
    if sorter is not None:
        rows = hlo.gather(rows, elementwise_indices(op, rows, rows.rank - 1, sorter), 0)
    return _bisect(*_comparable(op, rows, values), right=right or side == "right")


def _bisect(rows: Tensor, values: Tensor, *, right: bool) -> Tensor:
    """Where in its row each value would go: before the elements that equal it, or after them."""
    last, size = rows.rank - 1, rows.shape[-1]

    def halve(_power: Any, start: Tensor, end: Tensor) -> list[Tensor]:
        middle = (start + end) / 2
        at = middle.minimum(size - 1)
        probe = hlo.take_along(rows, last, at) if last else hlo.take(rows, 0, at)
        # As in eager, a comparison with NaN moves to the right.
        is_left = (probe > values if right else probe >= values) | start.eq(end)
        return [where(is_left, start, middle + 1), where(is_left, middle, end)]

    bounds = [rows.builder.full(values.shape, bound, torch.int64) for bound in (0, size)]
    return prefixes.for_powers_of_two(size + 1, bounds, halve)[0]


def _comparable(op: Call, *operands: Any) -> list[Tensor]:
    dtype = torch.result_type(*map(_stand_in, operands))
    return [op.builder.tensor(x, dtype).to(math_dtype(dtype)) for x in operands]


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


@rule("isin.Tensor_Tensor", "isin.Tensor_Scalar", "isin.Scalar_Tensor")
def is_member(op: Call, values: Any, members: Any, _unique: bool, invert: bool) -> Tensor:
    values, members = _comparable(op, values, members)
    members = flat(members)
    count = members.shape[0]
    if isinstance(count, int) and count <= _FEW_MEMBERS:
        pairs = values.broadcast((*values.shape, count), range(values.rank))
        found = hlo.reduce("or", pairs.eq(members), [values.rank])
    else:
        (members,) = hlo.sort([members], 0, hlo.is_less)
        # One more, for a value that is past them all. The search needs NaN out of the way.
        members = hlo.pad(members, 0, {0: (0, 1, 0)})
        is_float = members.dtype.is_floating_point
        keys = where(members.eq(members), members, math.inf) if is_float else members
        at = _bisect(hlo.narrow(keys, 0, 0, count), values, right=False)
        found = (at < count) & hlo.take(members, 0, at).eq(values)
    return ~found if invert else found


@rule("histc")
def histogram(op: Call, x: Tensor, bins: Any, lowest: Any, highest: Any) -> Tensor:
    x = flat(x)
    low, high = (op.builder.tensor(bound, torch.float64) for bound in (lowest, highest))
    if lowest == highest:
        is_empty = op.builder.tensor(x.shape[0], torch.int64).eq(0)
        low, high = (
            where(is_empty, low, hlo.reduce(name, x, [0]).to(torch.float64))
            for name in ("minimum", "maximum")
        )
    op.check((low > -math.inf) & (high < math.inf), "the range of the bins is not finite")
    op.check(low <= high, "max must be larger than min")
    margin = low.eq(high).to(torch.float64)
    low, high = (low - margin).to(x.dtype), (high + margin).to(x.dtype)
    chosen = ((x - low) * bins / (high - low)).to(torch.int64).minimum(bins - 1)
    chosen = where((x >= low) & (x <= high), chosen, -1)
    counts = op.builder.full(op.shape, 0, torch.int64)
    return hlo.scatter(counts, {0: chosen}, 0, op.builder.tensor(1, torch.int64), "add")
