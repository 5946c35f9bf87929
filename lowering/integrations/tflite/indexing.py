"""Rules for gather, scatter and sort."""

import math
from collections.abc import Sequence

import torch

from lowering.integrations.tflite import control, elementwise, movement, nodes
from lowering.integrations.tflite.nodes import Node
from lowering.integrations.tflite.rules import Call, combiner_of, rule
from lowering.integrations.tflite.values import Value, constant, full, positions, where
from lowering.stablehlo import blocks
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.registry import Refusal

_WINDOWS = Refusal("LiteRT indexes single positions, and not windows", "index each position")


def _columns(starts: Value, axis: int) -> list[Value]:
    """The index for each indexed axis."""
    if axis == starts.rank:
        return [starts]
    batch = starts.shape[:axis] + starts.shape[axis + 1 :]
    spans = (range(i, i + 1) for i in range(starts.shape[axis]))
    return [movement.cut(starts, {axis: span}).reshape(batch) for span in spans]


def _flat_index(columns: Sequence[Value], sizes: Sequence[int]) -> Value:
    index = movement.clamped(columns[0], sizes[0] - 1)
    for column, size in zip(columns[1:], sizes[1:], strict=True):
        index = index * size + movement.clamped(column, size - 1)
    return index


def _to_front(x: Value, axes: Sequence[int]) -> tuple[Value, list[int]]:
    order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
    return x.transpose(order), order


def _undo(x: Value, order: Sequence[int]) -> Value:
    return x.transpose([list(order).index(axis) for axis in range(x.rank)])


@rule("gather")
def gather(op: Call, x: Value, starts: Value) -> Value:
    numbers = stablehlo.GatherDimensionNumbers(op["dimension_numbers"])
    axes = list(numbers.start_index_map)
    whole = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if list(op["slice_sizes"]) != whole or sorted(axes) != list(numbers.collapsed_slice_dims):
        raise _WINDOWS
    if 0 in x.shape:
        return full(op.shape, 0, x.dtype)
    index = _flat_index(_columns(starts, numbers.index_vector_dim), [x.shape[i] for i in axes])
    if len(axes) == 1:
        taken = movement.take(x, axes[0], index)
        picked, _ = _to_front(taken, range(axes[0], axes[0] + index.rank))
    else:
        x, _ = _to_front(x, axes)
        rows = x.reshape([math.prod(x.shape[: len(axes)]), *x.shape[len(axes) :]])
        picked = movement.take(rows, 0, index)
    batch = [axis for axis in range(len(op.shape)) if axis not in numbers.offset_dims]
    return _undo(picked, [*batch, *numbers.offset_dims])


@rule("scatter")
def scatter(op: Call, x: Value, starts: Value, updates: Value, *more: Value) -> Value:
    if more:
        raise Refusal("LiteRT scatters into one tensor at a time", "scatter each by itself")
    if 0 in updates.shape:
        return x
    numbers = stablehlo.ScatterDimensionNumbers(op["scatter_dimension_numbers"])
    axes, window = list(numbers.scattered_dims_to_operand_dims), numbers.update_window_dims
    x, order = _to_front(x, axes)
    sizes, rest = x.shape[: len(axes)], x.shape[len(axes) :]
    is_whole = tuple(updates.shape[axis] for axis in window) == rest
    if not is_whole or sorted(axes) != list(numbers.inserted_window_dims):
        raise _WINDOWS
    updates, _ = _to_front(updates, [axis for axis in range(updates.rank) if axis not in window])
    rows, width = math.prod(sizes), math.prod(rest)
    count = math.prod(updates.shape) // width
    columns = [c.reshape([count]) for c in _columns(starts, numbers.index_vector_dim)]
    # An update that is out of range goes to a spare row.
    index = _flat_index(columns, sizes)
    for column, size in zip(columns, sizes, strict=True):
        index = where((column < 0) | (column >= size), rows, index)
    flat = _combined(op, x.reshape([rows, width]), index, updates.reshape([count, width]))
    return _undo(flat.reshape(x.shape), order)


def _combined(op: Call, x: Value, index: Value, updates: Value) -> Value:
    (rows, width), count = x.shape, index.shape[0]
    block = op.op.regions[0].blocks[0]
    if list(blocks.split(block)[1].operands) == [block.arguments[1]]:
        operands = positions(count).dense(), index.dense(), nodes.integers(rows + 1)
        writers = Value.of(Node("unsorted_segment_max", operands, (rows + 1,), torch.int32))
        last = movement.cut(writers, {0: range(rows)})
        return where((last >= 0).reshape([rows, 1]), movement.take(updates, 0, last.maximum(0)), x)
    rounds_each_sum = x.is_float and op.dtype != x.dtype
    if combiner_of(op.op) == "add" and x.dtype != torch.bool and not rounds_each_sum:
        shape = rows + 1, width
        operands = index.reshape([count, 1]).dense(), updates.dense(), nodes.integers(shape)
        sums = Value.of(Node("scatter_nd", operands, shape, x.dtype)).knowing(updates.facts)
        return elementwise.add(x, movement.cut(sums, {0: range(rows)})).narrowed(op.dtype)

    def step(i: Value, so_far: Value) -> list[Value]:
        row = movement.take(index, 0, i)
        (new,) = op.region(0, movement.take(so_far, 0, row), movement.take(updates, 0, i))
        new = new.broadcast([1, width])
        return [movement.update(so_far, new, [row, movement.zero_like(row)]).knowing(op.facts)]

    (result,) = control.repeat(count, [movement.pad(x, movement.zero_like(x), {0: (0, 1)})], step)
    return movement.cut(result, {0: range(rows)})


@rule("sort")
def sort(op: Call, *operands: Value) -> Sequence[Value]:
    """A bitonic network, with a stage in each iteration. Positions break ties, so it is stable."""
    shape = operands[0].shape
    axis = op["dimension"].value % len(shape) if "dimension" in op.op.attributes else len(shape) - 1
    size = shape[axis]
    if size == 1:
        return operands
    widths = [2**n for n in range(1, (size - 1).bit_length() + 1)]
    masks = [m for w in widths for m in (w - 1, *(w >> n for n in range(2, w.bit_length())))]
    table, own = constant(torch.tensor(masks, dtype=torch.int32)), positions(size)

    def precedes(first: Sequence[Value], second: Sequence[Value]) -> Value:
        return op.region(0, *(x for pair in zip(first, second, strict=True) for x in pair))[0]

    def stage(i: Value, places: Value, *mine: Value) -> list[Value]:
        partner = elementwise.EXACT["xor"](own, movement.take(table, 0, i))
        partner = where(partner < size, partner, own)
        their_places, *theirs = (movement.take(x, axis, partner) for x in (places, *mine))
        goes_after = precedes(theirs, mine) | (~precedes(mine, theirs) & (their_places < places))
        swaps = goes_after.eq((own < partner).broadcast(shape, [axis]))
        pairs = zip((their_places, *theirs), (places, *mine), strict=True)
        return [where(swaps, other, x).knowing(x.facts) for other, x in pairs]

    return control.repeat(len(masks), [own.broadcast(shape, [axis]), *operands], stage)[1:]
