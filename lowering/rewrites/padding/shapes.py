"""The padded forms of the ops that make shapes or move elements."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from lowering.rewrites.padding.bounds import Integer, Interval
from lowering.rewrites.padding.padded import Length, Padded, Unbounded, aligned
from lowering.rewrites.padding.step import Step
from lowering.stablehlo import hlo, kinds
from lowering.stablehlo.attributes import dtype_of
from lowering.stablehlo.tensor import Tensor, elementwise, where


def get_dimension_size(step: Step) -> Padded:
    length = step.operand(0).length(step.op.attributes["dimension"].value)
    return Padded.whole(length.to(torch.int32))


def dynamic_iota(step: Step) -> Padded:
    length, size = step.size(*step.entries(0))
    return Padded(step.builder.iota(size, dtype_of(step.op.result)), (length,))


def dynamic_broadcast_in_dim(step: Step) -> Padded:
    x, dims = step.operand(0), step.integers("broadcast_dimensions")
    expanding = step.integers("known_expanding_dimensions")
    kept = {dim: axis for axis, dim in enumerate(dims) if axis not in expanding}
    sizes = [
        step.size(entry, x.shape[kept[dim]] if dim in kept else math.inf)
        for dim, entry in enumerate(step.entries(1))
    ]
    shape = [size for _, size in sizes]
    source = x.fitted([shape[dim] if dim in kept else 1 for dim in dims])
    return Padded(source.broadcast(shape, dims), tuple(length for length, _ in sizes))


def transpose(step: Step) -> Padded:
    x, order = step.operand(0), step.integers("permutation")
    return Padded(x.buffer.transpose(order), tuple(x.lengths[axis] for axis in order))


def dynamic_reshape(step: Step) -> Padded:
    x, entries = step.operand(0), step.entries(1)
    fixed = math.prod(n for n in map(step.number, entries) if isinstance(n, int))
    # Beside a second size from data, which may be 0, the number of elements bounds nothing.
    is_sole = sum(isinstance(step.number(entry), Tensor) for entry in entries) == 1
    most = math.prod(x.shape) // fixed if fixed and is_sole else math.inf
    sizes = [step.size(entry, most) for entry in entries]
    lengths, shape = tuple(length for length, _ in sizes), [size for _, size in sizes]
    if (rows := _rows(x.lengths)) and rows == _rows(lengths):
        flat = Padded.whole(x.buffer.reshape([rows, math.prod(x.shape) // rows]))
        return Padded(flat.fitted([rows, math.prod(shape) // rows]).reshape(shape), lengths)
    position = step.builder.full(tuple(shape), 0, torch.int64)
    for axis, length in enumerate(lengths):
        position = position * length + hlo.positions(position, axis)
    offset, stride = position * 0, 1
    for axis in reversed(range(x.buffer.rank)):
        length = x.length(axis).maximum(1)
        offset += elementwise("remainder", position, length) * stride
        position, stride = position / length, stride * x.shape[axis]
    return Padded(Padded.whole(x.buffer.reshape([stride])).take(0, offset), lengths)


def _rows(lengths: Sequence[Length]) -> int | None:
    """How many unbroken runs of real elements the buffer holds, if that is static."""
    padded = [axis for axis, length in enumerate(lengths) if isinstance(length, Tensor)]
    before: Any = lengths[: padded[0]] if padded else ()
    return math.prod(before) if len(padded) < 2 else None


def real_dynamic_slice(step: Step) -> Padded:
    x = step.operand(0)
    for axis, (start, limit, stride) in enumerate(zip(*map(step.entries, (1, 2, 3)), strict=True)):
        if not isinstance(stride, int):
            raise Unbounded("its step is known only at run time; make that a constant")
        if stride == 1:
            step.bounds.learn(limit, start, Interval(0, x.shape[axis]))
        low, high = step.bounds.of(limit, minus=start)
        first, size = step.number(start), -(-max(min(high, x.shape[axis]), 0) // stride)
        length: Length = size
        if low != high:
            span = step.builder.tensor(step.number(limit), torch.int64) - first
            length = span if stride == 1 else (span + stride - 1).maximum(0) / stride
        if isinstance(first, int) and (first, stride) == (0, 1):
            x = x.cut(axis, length, size)
        elif isinstance(first, int) and 0 <= first <= first + (size - 1) * stride < x.shape[axis]:
            x = x.along(axis, hlo.narrow(x.buffer, axis, first, size, stride), length)
        else:
            x = x.along(axis, x.take(axis, step.builder.iota(size) * stride + first), length)
    return x


def dynamic_slice(step: Step) -> Padded:
    (x, *starts), shape = step.operands, step.integers("slice_sizes")
    source = x.fitted(list(map(max, x.shape, shape)))
    return Padded.whole(step.copy([source, *(start.buffer for start in starts)])[0])


def dynamic_update_slice(step: Step) -> Padded:
    """Blends the update into a window of its buffer's size, which is moved back where it must."""
    x, update, *starts = step.operands
    update = Padded(update.fitted(list(map(min, x.shape, update.shape))), update.lengths)
    corner, is_new = {}, step.builder.full(update.shape, True, torch.bool)
    for axis, start in enumerate(start.buffer for start in starts):
        corner[axis] = start
        if isinstance(length := update.lengths[axis], Tensor):
            corner[axis] = start.minimum(x.shape[axis] - update.shape[axis])
            index = step.builder.iota(update.shape[axis]) - (start - corner[axis])
            is_new &= ((index >= 0) & (index < length)).broadcast(update.shape, [axis])
            update = Padded(update.take(axis, index), update.lengths)
    window = where(is_new, update.buffer, hlo.dynamic_slice(x.buffer, corner, update.shape))
    return Padded(hlo.dynamic_update_slice(x.buffer, window, corner), x.lengths)


def concatenate(step: Step) -> Padded:
    axis = step.op.attributes["dimension"].value
    x, *rest = aligned(step.operands, but=axis)
    for part in rest:
        if isinstance(length := x.lengths[axis], int) and 0 < length == x.shape[axis]:
            joined = hlo.concatenate([x.buffer, part.buffer], axis)
        else:
            index = step.builder.iota(x.shape[axis] + part.shape[axis])
            later = part.take(axis, index - x.length(axis))
            is_early = (index < x.length(axis)).broadcast(later.shape, [axis])
            joined = where(is_early, x.fitted(later.shape), later)
        x = x.along(axis, joined, x.lengths[axis] + part.lengths[axis])
    return x


def reverse(step: Step) -> Padded:
    x = step.operand(0)
    for axis in step.integers("dimensions"):
        index = x.length(axis) - 1 - step.builder.iota(x.shape[axis])
        x = Padded(x.take(axis, index), x.lengths)
    return x


def pad(step: Step) -> Padded:
    return _pad(step, *map(step.integers, kinds.PADDING))


def dynamic_pad(step: Step) -> Padded:
    return _pad(step, *map(step.entries, (2, 3, 4)))


def _pad(step: Step, *amounts: Sequence[Integer]) -> Padded:
    x, value = step.operand(0), step.operand(1).buffer
    for axis, (low, high, gap) in enumerate(zip(*amounts, strict=True)):
        if (low, high, gap) == (0, 0, 0):
            continue
        most = step.bounds.of(low).high + step.bounds.of(high).high
        if math.isinf(most):
            raise Unbounded("nothing bounds what it adds; bound that with torch._check")
        size = most + x.shape[axis] + max(x.shape[axis] - 1, 0) * gap
        offset = step.builder.iota(size) - step.number(low)
        index = offset / (gap + 1)
        is_old = (offset >= 0) & (index < x.length(axis)) & offset.eq(index * (gap + 1))
        moved = x.take(axis, index)
        spread = x.length(axis) + (x.length(axis) - 1).maximum(0) * gap
        length = spread + step.number(low) + step.number(high)
        x = x.along(axis, where(is_old.broadcast(moved.shape, [axis]), moved, value), length)
    return x
