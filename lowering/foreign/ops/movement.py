"""Ops that move elements to places which no data decides, and the slices that move."""

from collections.abc import Mapping, Sequence

import torch

from lowering.foreign import values
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import hlo, kinds, sizes
from lowering.stablehlo.inference.arithmetic import floor_divide
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor


@translates("get_dimension_size")
def dimension_size(op: Op, x: Value) -> Tensor:
    return op.builder.tensor(x.shape[op["dimension"].value], torch.int32)


@translates("reshape dynamic_reshape")
def reshape(op: Op, x: Value, *_: Tensor) -> Value:
    shape = op.shape_from(1)
    op.require_equal(sizes.product(x.shape), sizes.product(shape))
    return values.each(lambda part: part.reshape(shape), x)


@translates("broadcast_in_dim")
@translates(
    "dynamic_broadcast_in_dim",
    note="A dynamic size of 1 expands only if `known_expanding_dimensions` lists it.",
)
def broadcast(op: Op, x: Value, *_: Tensor) -> Value:
    shape, dims = op.shape_from(1), list(op["broadcast_dimensions"])
    ones = op.get("known_expanding_dimensions", [])
    kept = [1 if x.shape[i] == 1 or i in ones else shape[dim] for i, dim in enumerate(dims)]
    plainest = {
        dim: op.plainest([x.shape[i], kept[i]]) for i, dim in enumerate(dims) if kept[i] != 1
    }
    x = op.shaped(op.shaped(x, kept), [plainest.get(dim, 1) for dim in dims])
    shape = tuple(plainest.get(dim, size) for dim, size in enumerate(shape))
    return values.each(lambda part: part.broadcast(shape, dims), x)


@translates("transpose")
def transpose(op: Op, x: Value) -> Value:
    return x.transpose(list(op["permutation"]))


@translates("reverse")
def reverse(op: Op, x: Value) -> Value:
    return values.each(lambda part: hlo.reverse(part, op["dimensions"]), x)


@translates("concatenate")
def concatenate(op: Op, *parts: Value) -> Value:
    axis = op["dimension"].value
    shape = [op.plainest(column) for column in zip(*(x.shape for x in parts), strict=True)]
    fitted = [op.shaped(x, [*shape[:axis], x.shape[axis], *shape[axis + 1 :]]) for x in parts]
    filled = [x for x in fitted if x.shape[axis] != 0] or fitted[:1]
    if len(filled) == 1:
        return filled[0]
    return values.each(lambda *row: hlo.concatenate(row, axis), *filled)


def _bounds(op: Op, first: int, *names: str) -> list[Sequence[Size]]:
    """The lists that a static op has as attributes, and a dynamic one as operands from `first`."""
    return [
        op.get(name, None) or [] if len(op.operation.operands) == first else op.numbers(first + i)
        for i, name in enumerate(names)
    ]


def strided(x: Tensor, axis: int, start: Size | Tensor, count: Size, step: Size) -> Tensor:
    if isinstance(step, int) and not isinstance(start, Tensor):
        return hlo.narrow(x, axis, start, count, step)
    return hlo.take(x, axis, x.builder.iota(count) * step + start)


@translates("slice real_dynamic_slice")
def slice_(op: Op, x: Value, *_: Tensor) -> Value:
    bounds = _bounds(op, 1, "start_indices", "limit_indices", "strides")
    for axis, (start, limit, step) in enumerate(zip(*bounds, strict=True)):
        for condition in (start >= 0, limit - start >= 0, limit <= x.shape[axis], step >= 1):
            op.require(condition, "the slice must lie within its operand")
        count = floor_divide(sizes.of(limit - start + step - 1), step)
        x = values.rebuilt(x, [strided(y, axis, start, count, step) for y in values.leaves(x)])
    return x


def padded(
    op: Op, x: Value, filler: Value, amounts: Mapping[int, tuple[Size, Size, Size]]
) -> Value:
    for axis, (low, high, gap) in amounts.items():
        op.require(gap >= 0, "interior padding must not be negative")
        size = values.leaves(x)[0].shape[axis]
        op.checked([size + op.builder.facts.maximum(size - 1, 0) * gap + low + high])
    return values.each(lambda part, value: hlo.pad(part, value, amounts), x, filler)


@translates("pad dynamic_pad")
def pad(op: Op, x: Value, filler: Value, *_: Tensor) -> Value:
    return padded(op, x, filler, dict(enumerate(zip(*_bounds(op, 2, *kinds.PADDING), strict=True))))


def as_index(x: Tensor) -> Tensor:
    """A uint64 stays beyond every size, where a conversion would make it negative."""
    return x.minimum(2**62) if x.dtype == torch.uint64 else x


def require_window(op: Op, window: Sequence[Size], shape: Sequence[Size]) -> None:
    for length, size in zip(window, shape, strict=True):
        op.require(length <= size, "its window must fit in its operand")


@translates("dynamic_slice")
def read_block(op: Op, x: Value, *offsets: Tensor) -> Value:
    window, starts = list(op["slice_sizes"]), dict(enumerate(map(as_index, offsets)))
    require_window(op, window, x.shape)
    return values.each(lambda part: hlo.dynamic_slice(part, starts, window), x)


@translates("dynamic_update_slice")
def write_block(op: Op, x: Value, update: Value, *offsets: Tensor) -> Value:
    require_window(op, update.shape, x.shape)
    starts = dict(enumerate(map(as_index, offsets)))
    if not starts:
        return update
    return values.each(lambda old, new: hlo.dynamic_update_slice(old, new, starts), x, update)
