"""Rules for reductions, over axes and over windows."""

import functools
import math
from collections.abc import Sequence

import torch

from lowering.integrations.tflite import elementwise, movement, nodes
from lowering.integrations.tflite.facts import Range
from lowering.integrations.tflite.nodes import MAX_RANK, NO_ACTIVATION, Node
from lowering.integrations.tflite.rules import Call, combiner_of, rule
from lowering.integrations.tflite.values import Value, full, where
from lowering.integrations.tflite.windows import CHANNELS_LAST, Window, padded, windows_of
from lowering.stablehlo import attributes, hlo
from lowering.stablehlo.registry import Refusal

_ON_NUMBERS = {"add": "sum", "maximum": "reduce_max", "minimum": "reduce_min"}
_ON_NUMBERS["multiply"] = "reduce_prod"
_ON_FLAGS = {
    **dict.fromkeys(("or", "add", "maximum"), "reduce_any"),
    **dict.fromkeys(("and", "multiply", "minimum"), "reduce_all"),
}


def _combiner(op: Call, x: Value) -> str:
    name = combiner_of(op.op)
    if name is None or name not in (_ON_FLAGS if x.dtype == torch.bool else _ON_NUMBERS):
        raise Refusal(
            "LiteRT reduces only by a sum, a product, an extreme, any or all",
            "write it with those",
        )
    return name


def _combine(op: Call, name: str, a: Value, b: Value) -> Value:
    function = (elementwise.EXACT | elementwise.ROUNDED)[name]
    return function(a, b).knowing(op.facts)


def reduce(name: str, x: Value, axes: Sequence[int]) -> Value:
    """Each of the axes stays, with one element."""
    kernel = (_ON_FLAGS if x.dtype == torch.bool else _ON_NUMBERS)[name]

    def write(places: Sequence[int], node: Node) -> Node:
        shape = [1 if place in places else size for place, size in enumerate(node.shape)]
        return node.like(kernel, nodes.integers(places), shape=shape, keep_dims=True)

    axes = [axis for axis in axes if x.shape[axis] != 1]
    if axes and x.rank <= MAX_RANK:
        return Value.of(write(sorted(map(x.order.index, axes)), x.dense(x.order)), x.order)
    for axis in axes:
        x = movement.along([x], axis, lambda place, node: write([place], node))
    return x


@rule("reduce")
def reduce_(op: Call, x: Value, start: Value, *_: Value) -> Value:
    name, axes = _combiner(op, x), list(op["dimensions"])
    if 0 in x.shape:
        return start.broadcast(op.shape)
    result = reduce(name, x, axes)
    if name in ("maximum", "minimum") and x.is_float and x.facts.range != Range.FINITE:
        result = where(reduce("or", x.ne(x), axes), math.nan, result)  # LiteRT's drop NaN.
    return _finish(op, name, result.reshape(op.shape), start)


def _finish(op: Call, name: str, result: Value, start: Value) -> Value:
    if start.number != hlo.identity(name, op.dtype):
        result = _combine(op, name, result.knowing(op.facts), start)
    return result.narrowed(op.dtype)


@rule("reduce_window")
def reduce_window(op: Call, x: Value, start: Value, *_: Value) -> Value:
    name = _combiner(op, x)
    if 0 in x.shape:
        return start.broadcast(op.shape)
    filler = full((), hlo.identity(name, op.dtype), x.dtype)
    if name in ("add", "multiply") and start.number != filler.number:
        raise Refusal("its windows start from another value than 0 or 1", "add that afterwards")
    gaps = [step - 1 for step in attributes.steps(op.op, "base_dilations", x.rank)]
    x = movement.spread(x, filler, gaps).knowing(x.facts)
    windows = windows_of(op.op, list(op["window_dimensions"]), "window_dilations")
    if pooled := _pool(name, x, filler, windows):
        return _finish(op, name, pooled, start)
    for axis, window in enumerate(windows):
        size = x.shape[axis]
        if window == Window(size, 1, 1, size - 1, 0):
            x = _running(op, name, x, axis, filler)
        else:
            x = movement.pad(x, filler, {axis: (window.low, window.high)}).knowing(op.facts)
            taps = [movement.cut(x, {axis: span}) for span in window.taps(size)]
            x = functools.reduce(functools.partial(_combine, op, name), taps)
    return _finish(op, name, x, start)


def _running(op: Call, name: str, x: Value, axis: int, filler: Value) -> Value:
    def cumsum(place: int, node: Node) -> Node:
        return node.like("cumsum", nodes.integers(place), exclusive=False, reverse=False)

    size = x.shape[axis]
    if name == "add" and x.dtype != torch.bool and size > 1:
        return movement.along([x], axis, cumsum)
    for span in (2**n for n in range((size - 1).bit_length())):
        x = _combine(op, name, movement.pad(x, filler, {axis: (span, -span)}), x)
    return x


def _pool(name: str, x: Value, filler: Value, windows: Sequence[Window]) -> Value | None:
    """With LiteRT's own pools, where they mean the same."""
    most = Range.FINITE if name == "maximum" else Range.NAN
    if not x.is_float or name not in ("add", "maximum") or x.facts.range > most or x.rank < 2:
        return None
    *outer, rows, columns = windows
    is_running = any(w.low >= w.size - 1 > 0 for w in (rows, columns))
    if any(w != Window(1) for w in outer) or rows.gap * columns.gap != 1 or is_running:
        return None
    if rows.size * columns.size == 1:
        return None
    image = x.reshape([math.prod(x.shape[:-3]), *(1, *x.shape)[-3:]])
    image, padding = padded(image, filler, [rows, columns], is_free=name == "maximum")
    node = image.dense(CHANNELS_LAST)
    counts = rows.count(x.shape[-2]), columns.count(x.shape[-1])
    pooled = node.like(
        "max_pool_2d" if name == "maximum" else "average_pool_2d",
        shape=(node.shape[0], *counts, node.shape[3]),
        filter_height=rows.size,
        filter_width=columns.size,
        stride_h=rows.stride,
        stride_w=columns.stride,
        padding=padding,
        **NO_ACTIVATION,
    )
    result = Value.of(pooled, CHANNELS_LAST).reshape([*x.shape[:-2], *counts])
    return result if name == "maximum" else result * (rows.size * columns.size)
