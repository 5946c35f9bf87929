"""`x[...] = value` with tensors or masks as indices, and `masked_scatter`."""

import functools
from collections.abc import Iterator

import torch

from lowering.importer.rules.indexing import by_first_axis, checked_for, flat, position_of
from lowering.stablehlo import hlo, prefixes, sizes
from lowering.stablehlo.masks import true_positions, unravel
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, broadcast_shape, elementwise, where


@rule("index_put", "_unsafe_index_put")
def index_put(
    op: Call, x: Tensor, entries: list[Tensor | None], value: Tensor, accumulate: bool
) -> Tensor:
    given = dict(by_first_axis(entries))
    masks = {axis: entry for axis, entry in given.items() if entry.dtype == torch.bool}
    for axis, mask in masks.items():
        masks[axis] = mask.assume_shape(x.shape[axis : axis + mask.rank])
    indices = {
        axis: checked_for(op, entry, x, axis, wraps=True)
        for axis, entry in given.items()
        if axis not in masks
    }
    spans = [range(axis, axis + mask.rank) for axis, mask in masks.items()]
    axes = sorted([*indices, *(axis for span in spans for axis in span)])
    position = position_of(axes) if axes else min(given)
    batch_rank = max([int(bool(masks)), *(index.rank for index in indices.values())])
    value = _with_rank(value.to(x.dtype), x.rank - len(axes) + batch_rank)
    if masks:
        value_count = value.shape[position + batch_rank - 1]
        if len(given) == 1 and value_count == 1:
            return _select(x, masks[position], position, value, accumulate)
        index_count = broadcast_shape([(1,), *(index.shape for index in indices.values())])[-1]
        indices.update(_mask_indices(op, masks, index_count, value_count))
    return hlo.scatter(
        x, indices, position, value, "add" if accumulate else None, in_bounds=not masks
    )


def _with_rank(x: Tensor, rank: int) -> Tensor:
    """Adds or drops leading axes of size 1."""
    padded = (1,) * rank + x.shape
    return x.reshape(padded[len(padded) - rank :])


def _select(x: Tensor, mask: Tensor, axis: int, value: Tensor, accumulate: bool) -> Tensor:
    """A value that is the same for every true element needs no scatter."""
    value = value.reshape((*value.shape[:axis], *[1] * mask.rank, *value.shape[axis + 1 :]))
    value = value.broadcast(x.shape)
    is_new = mask.broadcast(x.shape, range(axis, axis + mask.rank))
    return where(is_new, elementwise("add", x, value) if accumulate else value, x)


def _mask_indices(
    op: Call, masks: dict[int, Tensor], index_count: Size, value_count: Size
) -> Iterator[tuple[int, Tensor]]:
    """The coordinates of each mask's true elements, as many as the other operands ask for.

    Where they all broadcast, there is room for every element, and the surplus is out of range.
    """
    length = index_count if index_count != 1 else value_count
    is_exact = length != 1
    if not is_exact:
        totals = (sizes.product(mask.shape) for mask in masks.values())
        length = functools.reduce(op.builder.facts.maximum, totals)
    counts = [_count(mask) for mask in masks.values()]
    writes = op.builder.tensor(index_count, torch.int64)
    for count in counts:
        writes = where(writes.eq(1), count, writes)
    rule_ = "shape mismatch: a mask's count of true elements must match the values and indices"
    if is_exact:
        op.check(writes.eq(length), rule_)
    slots = op.builder.iota(length)
    for (first, mask), count in zip(masks.items(), counts, strict=True):
        op.check(count.eq(writes) | count.eq(1), rule_)
        found = hlo.take(true_positions(mask, length), 0, where(count.eq(1), 0, slots))
        yield from enumerate(unravel(where(slots < writes, found, -1), mask.shape), first)


def _count(mask: Tensor) -> Tensor:
    return hlo.reduce("add", mask.to(torch.int64), range(mask.rank))


@rule("masked_scatter")
def masked_scatter(op: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask, source = mask.broadcast(op.shape), flat(source)
    op.check(_count(mask) <= source.shape[0], "the mask selects more elements than the source has")
    ranks = prefixes.cumulative("add", flat(mask).to(torch.int64), 0)
    # They count from 1, which leaves an element to read even if the source is empty.
    values = hlo.take(hlo.pad(source, 0, {0: (1, 0, 0)}), 0, ranks)
    return where(mask, values.reshape(op.shape), x)
