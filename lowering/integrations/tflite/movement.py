"""Rules for the ops that move elements by fixed amounts, and what other rules use of those."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch

from lowering.integrations.tflite import nodes
from lowering.integrations.tflite.nodes import MAX_RANK, NO_ACTIVATION, Node
from lowering.integrations.tflite.rules import Call, rule
from lowering.integrations.tflite.values import Value, common_order, full, positions
from lowering.stablehlo import kinds

_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def along(parts: Sequence[Value], axis: int, write: Callable[..., Node]) -> Value:
    """`write(place, *nodes)` works along one axis, of nodes whose rank LiteRT takes."""
    order = common_order(parts)
    place, given = order.index(axis), [x.dense(order) for x in parts]
    before, after = given[0].shape[:place], given[0].shape[place + 1 :]
    if len(order) <= MAX_RANK:
        return Value.of(write(place, *given), order)
    flat = [nodes.reshape(x, [math.prod(before), x.shape[place], math.prod(after)]) for x in given]
    result = write(1, *flat)
    return Value.of(nodes.reshape(result, [*before, result.shape[1], *after]), order)


def _along_each(x: Value, settings: Mapping[int, object], write: Callable[..., Node]) -> Value:
    """`write(node, settings)` takes them by the node's axes, and all at once if its rank allows."""
    if settings and x.rank <= MAX_RANK:
        placed = {x.order.index(axis): one for axis, one in settings.items()}
        return Value.of(write(x.dense(x.order), placed), x.order).knowing(x.facts)
    for axis, one in settings.items():
        x = along([x], axis, lambda at, y, one=one: write(y, {at: one})).knowing(x.facts)
    return x


def cut(x: Value, ranges: Mapping[int, range]) -> Value:
    def write(node: Node, placed: Mapping[int, range]) -> Node:
        spans = [placed.get(axis, range(size)) for axis, size in enumerate(node.shape)]
        shape, starts = list(map(len, spans)), nodes.integers([span.start for span in spans])
        if all(span.step == 1 or len(span) == 1 for span in spans):
            return node.like("slice", starts, nodes.integers(shape), shape=shape)
        ends, steps = zip(*((span[-1] + 1, span.step) for span in spans), strict=True)
        bounds, masks = map(nodes.integers, (ends, steps)), dict.fromkeys(_MASKS, 0)
        return node.like("strided_slice", starts, *bounds, shape=shape, offset=False, **masks)

    return _along_each(x, {i: r for i, r in ranges.items() if len(r) != x.shape[i]}, write)


def pad(x: Value, filler: Value, edges: Mapping[int, tuple[int, int]]) -> Value:
    """A negative amount cuts elements off."""

    def write(node: Node, placed: Mapping[int, tuple[int, int]]) -> Node:
        amounts = [placed.get(axis, (0, 0)) for axis in range(len(node.shape))]
        shape = [size + sum(both) for size, both in zip(node.shape, amounts, strict=True)]
        if filler.number == 0 and x.dtype != torch.bool:
            return node.like("pad", nodes.integers(amounts), shape=shape)
        return node.like("padv2", nodes.integers(amounts), filler.dense(), shape=shape)

    added = {i: (max(low, 0), max(high, 0)) for i, (low, high) in edges.items()}
    x = _along_each(x, {i: both for i, both in added.items() if any(both)}, write)
    kept = {i: range(max(-a, 0), x.shape[i] - max(-b, 0)) for i, (a, b) in edges.items()}
    return cut(x, kept)


def spread(x: Value, filler: Value, gaps: Sequence[int]) -> Value:
    """With so many fillers between neighbours, for each axis."""
    for axis, gap in enumerate(gaps):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if gap and size > 1:
            apart = pad(x.reshape([*before, size, 1, *after]), filler, {axis + 1: (0, gap)})
            x = apart.reshape([*before, size * (gap + 1), *after])
            x = cut(x, {axis: range(x.shape[axis] - gap)})
    return x


def join(parts: Sequence[Value], axis: int) -> Value:
    def write(place: int, first: Node, *rest: Node) -> Node:
        shape = list(first.shape)
        shape[place] += sum(x.shape[place] for x in rest)
        return first.like("concatenation", *rest, shape=shape, axis=place, **NO_ACTIVATION)

    return parts[0] if len(parts) == 1 else along(parts, axis, write)


def flip(x: Value, axes: Sequence[int]) -> Value:
    for axis in axes:
        if x.shape[axis] > 1:
            x = along([x], axis, lambda place, node: nodes.reverse(node, place)).knowing(x.facts)
    return x


def take(x: Value, axis: int, index: Value) -> Value:
    """The index, whose entries are in range, takes the place of the axis."""

    def write(place: int, node: Node) -> Node:
        shape = [*node.shape[:place], flat.shape[0], *node.shape[place + 1 :]]
        source = nodes.before_moves(node)
        if source.op == "cast" and source.operands[0].element in nodes.HALVES:
            node = nodes.fenced(node)
        return node.like("gather", flat, shape=shape, axis=place, batch_dims=0)

    flat = nodes.reshape(index.dense(), [math.prod(index.shape)])
    taken = along([x], axis, write).knowing(x.facts)
    return taken.reshape([*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]])


@rule("reshape")
def reshape(op: Call, x: Value) -> Value:
    return x.reshape(op.shape)


@rule("transpose")
def transpose(op: Call, x: Value) -> Value:
    return x.transpose(list(op["permutation"]))


@rule("broadcast_in_dim")
def broadcast(op: Call, x: Value) -> Value:
    return x.broadcast(op.shape, op["broadcast_dimensions"])


@rule("optimization_barrier")
def barrier(_: Call, *operands: Value) -> Sequence[Value]:
    return operands


@rule("slice")
def slice_(op: Call, x: Value) -> Value:
    spans = map(range, op["start_indices"], op["limit_indices"], op["strides"])
    return cut(x, dict(enumerate(spans)))


@rule("pad")
def pad_(op: Call, x: Value, filler: Value) -> Value:
    if 0 in x.shape:
        return filler.broadcast(op.shape)
    lows, highs, gaps = (list(op[name]) for name in kinds.PADDING)
    return pad(spread(x, filler, gaps), filler, dict(enumerate(zip(lows, highs, strict=True))))


@rule("concatenate")
def concatenate(op: Call, *parts: Value) -> Value:
    return join([x for x in parts if 0 not in x.shape], op["dimension"].value)


@rule("reverse")
def reverse(op: Call, x: Value) -> Value:
    return flip(x, list(op["dimensions"]))


def clamped(index: Value, last: int) -> Value:
    """As int32. LiteRT would fail the call for an index that StableHLO clamps."""
    return index.maximum(0).minimum(min(last, torch.iinfo(index.dtype).max)).to(torch.int32)


@rule("dynamic_slice")
def dynamic_slice(op: Call, x: Value, *starts: Value) -> Value:
    """A gather, since a slice with computed bounds has a dynamic shape for LiteRT."""
    for axis, (start, size) in enumerate(zip(starts, op.shape, strict=True)):
        last = x.shape[axis] - size
        if start.number is not None or not last:
            first = min(max(start.number or 0, 0), last)
            x = cut(x, {axis: range(first, first + size)})
        else:
            x = take(x, axis, positions(size) + clamped(start, last))
    return x


def update(x: Value, new: Value, starts: Sequence[Value]) -> Value:
    if new.shape == x.shape:
        return new
    limits = [whole - part for whole, part in zip(x.shape, new.shape, strict=True)]
    first = join([clamped(*pair).reshape([1]) for pair in zip(starts, limits, strict=True)], 0)
    return Value.of(x.dense().like("dynamic_update_slice", new.dense(), first.dense()))


@rule("dynamic_update_slice")
def dynamic_update_slice(_: Call, x: Value, new: Value, *starts: Value) -> Value:
    return x if 0 in new.shape else update(x, new, starts)


def zero_like(x: Value) -> Value:
    return full((), 0, x.dtype)
