"""Rules for matmuls and convolutions."""

import functools
import itertools
import math
from collections.abc import Sequence

import torch

from lowering.integrations.tflite import movement, nodes, quantization, reductions
from lowering.integrations.tflite.nodes import NO_ACTIVATION, Node, Steps
from lowering.integrations.tflite.rules import Call, rule
from lowering.integrations.tflite.values import Value, full, widened_bytes
from lowering.integrations.tflite.windows import CHANNELS_LAST, Window, padded, windows_of
from lowering.stablehlo import attributes, kinds
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.registry import Refusal


@rule("dot_general")
def dot(op: Call, a: Value, b: Value) -> Value:
    if 0 in a.shape:
        return full(op.shape, 0, op.dtype)
    numbers = stablehlo.DotDimensionNumbers(op["dot_dimension_numbers"])
    a = _as_rows(a, numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions)
    b = _as_rows(b, numbers.rhs_batching_dimensions, numbers.rhs_contracting_dimensions)
    if not a.is_float:
        product = _of_integers(a, b, all(map(_is_int8, op.op.operands)))
    elif a.shape[0] == 1 and (b.node.data is not None or b.facts.is_quantized_weight):
        product = _fully_connected(op, a.reshape(a.shape[1:]), b.reshape(b.shape[1:]))
    else:
        _note_floats(op, a, b)
        product = _matmul(a, b, torch.float32)
    return product.reshape(op.shape).narrowed(op.dtype)


def _as_rows(x: Value, batch: Sequence[int], summed: Sequence[int]) -> Value:
    """As `[batch, rows, terms]`."""
    free = [axis for axis in range(x.rank) if axis not in (*batch, *summed)]
    shape = [math.prod(x.shape[axis] for axis in axes) for axes in (batch, free, summed)]
    return x.transpose([*batch, *free, *summed]).reshape(shape)


def _is_int8(value: object) -> bool:
    kind, op = kinds.producer(value)
    is_same = kind in ("convert", "broadcast_in_dim", "reshape", "transpose")
    return attributes.dtype_of(value) == torch.int8 or (is_same and _is_int8(op.operands[0]))


def _matmul(a: Value, b: Value, dtype: torch.dtype) -> Value:
    """Both are `[batch, rows, terms]`."""
    is_turned = b.order.index(1) < b.order.index(2)
    factors = a.dense(), b.dense((0, 1, 2) if is_turned else (0, 2, 1))
    shape, turns = (*a.shape[:2], b.shape[1]), {"adj_x": False, "adj_y": is_turned}
    return Value.of(Node("batch_matmul", factors, shape, dtype, turns))


def _of_integers(a: Value, b: Value, are_int8: bool) -> Value:
    if are_int8 and a.shape[2] <= quantization.MOST_TERMS:
        rows, columns = (x.with_node(_as_int8(x.node)) for x in (a, b))
        return _matmul(rows, columns, torch.int32).to(a.dtype)
    if a.dtype == torch.bool:
        return _of_integers(a.to(torch.int32), b.to(torch.int32), False).to(torch.bool)
    shape = *a.shape[:2], *b.shape[1:]
    terms = a.broadcast(shape, [0, 1, 3]) * b.broadcast(shape, [0, 2, 3])
    return reductions.reduce("add", terms, [3]).reshape(shape[:3])


def _as_int8(x: Node) -> Node:
    if x.op in ("reshape", "transpose"):
        return x.changed(operands=(_as_int8(x.operands[0]), *x.operands[1:]), element=torch.int8)
    if (weight := widened_bytes(x)) and weight.element == Steps((1.0,)):
        return weight.changed(element=torch.int8)
    return nodes.cast(x, torch.int8)


def _note_floats(op: Call, *factors: Value) -> None:
    if any(x.facts.is_quantized_weight for x in factors):
        op.warn("multiplies floats, and dequantizes its weight when it runs")


def _fully_connected(op: Call, x: Value, weight: Value) -> Value:
    shape, settings = (x.shape[0], weight.shape[0]), {"weights_format": "DEFAULT", **NO_ACTIVATION}
    operands = weight.dense(), nodes.nothing()
    node = x.dense().like(
        "fully_connected", *operands, shape=shape, keep_num_dims=False, **settings
    )
    if not (factors := quantization.Factors.of(node, channel_axis=0)):
        _note_floats(op, x, weight)
        return Value.of(node)
    rows, columns = (y.reshape([1, *y.shape]) for y in factors.whole_numbers())
    return factors.scaled(_matmul(rows, columns, torch.int32).reshape(shape))


@rule("convolution")
def convolution(op: Call, x: Value, weight: Value) -> Value:
    if 0 in x.shape:
        return full(op.shape, 0, op.dtype)
    n = stablehlo.ConvDimensionNumbers(op["dimension_numbers"])
    is_reversed = "window_reversal" in op.op.attributes and any(op["window_reversal"])
    if op["batch_group_count"].value != 1 or is_reversed:
        raise Refusal("LiteRT has no groups of the batch or reversed windows", "leave those out")
    x = x.transpose(
        [n.input_batch_dimension, n.input_feature_dimension, *n.input_spatial_dimensions]
    )
    features = n.kernel_output_feature_dimension, n.kernel_input_feature_dimension
    weight = weight.transpose([*features, *n.kernel_spatial_dimensions])
    windows = windows_of(op.op, weight.shape[2:], "rhs_dilation")
    spacing = attributes.steps(op.op, "lhs_dilation", len(windows))
    result = _convolve(op, x, weight, windows, spacing)
    order = [n.output_batch_dimension, n.output_feature_dimension, *n.output_spatial_dimensions]
    return result.transpose([order.index(axis) for axis in range(x.rank)]).narrowed(op.dtype)


def _convolve(
    op: Call, x: Value, weight: Value, windows: list[Window], spacing: list[int]
) -> Value:
    """In PyTorch's order of axes. The input is first spread out by `spacing`."""
    if len(windows) < 2:
        x, weight = (y.reshape([*y.shape[:2], 1, *y.shape[2:]]) for y in (x, weight))
        result = _convolve(op, x, weight, [Window(1), *windows], [1, *spacing])
        return result.reshape([*result.shape[:2], *result.shape[3:]])
    if max(spacing) > 1:
        is_plain = all(w.gap == w.stride == 1 and min(w.low, w.high) >= 0 for w in windows)
        has_a_kernel = x.is_float and x.rank == 4 and x.shape[1] == weight.shape[1] and is_plain
        if has_a_kernel and not weight.facts.is_quantized_weight:
            return _transposed(x, weight, windows, spacing)
        x = movement.spread(x, movement.zero_like(x), [0, 0, *(n - 1 for n in spacing)])
    if not x.is_float:
        x, _ = padded(x, movement.zero_like(x), windows, is_free=False)
        return _by_matmul(x, weight, windows, are_int8=False)
    return _planar(op, x, weight, windows) if x.rank == 4 else _by_planes(op, x, weight, windows)


def _planar(op: Call, x: Value, weight: Value, windows: list[Window]) -> Value:
    (rows, columns), outputs = windows, weight.shape[0]
    image, padding = padded(x, movement.zero_like(x), windows)
    settings = {
        **{"stride_h": rows.stride, "dilation_h_factor": rows.gap, "padding": padding},
        **{"stride_w": columns.stride, "dilation_w_factor": columns.gap, **NO_ACTIVATION},
    }
    is_depthwise = weight.shape[1] == 1 < x.shape[1]
    if is_depthwise:
        settings["depth_multiplier"] = outputs // x.shape[1]
    node = image.dense(CHANNELS_LAST).like(
        "depthwise_conv_2d" if is_depthwise else "conv_2d",
        weight.dense((1, 2, 3, 0) if is_depthwise else CHANNELS_LAST),
        nodes.constant(torch.zeros(outputs)),
        shape=(x.shape[0], rows.count(x.shape[2]), columns.count(x.shape[3]), outputs),
        **settings,
    )
    if not (factors := quantization.Factors.of(node, channel_axis=3 if is_depthwise else 0)):
        _note_floats(op, x, weight)
        return Value.of(node, CHANNELS_LAST)
    edges = [(w.low, w.high) if padding == "SAME" else (0, 0) for w in windows]
    steps, kernel = factors.whole_numbers([(0, 0), *edges, (0, 0)])
    kernel = kernel.transpose([3, 0, 1, 2] if is_depthwise else [0, 3, 1, 2])
    sums = _by_matmul(steps.transpose([0, 3, 1, 2]), kernel, windows, are_int8=True)
    return factors.scaled(sums.transpose(CHANNELS_LAST)).transpose([0, 3, 1, 2])


def _by_matmul(x: Value, weight: Value, windows: list[Window], *, are_int8: bool) -> Value:
    """Of an input that is padded already. Each window becomes a row."""
    (batch, channels, *plane), (outputs, depth, *_) = x.shape, weight.shape
    groups, spatial = channels // depth, list(range(2, x.rank))
    windows = [window._replace(low=0, high=0) for window in windows]
    counts = list(map(Window.count, windows, plane))
    spans = itertools.product(*map(Window.taps, windows, plane))
    taps = [movement.cut(x, dict(enumerate(one, 2))).transpose([0, *spatial, 1]) for one in spans]
    rows = movement.join(
        [tap.reshape([batch * math.prod(counts), groups, depth]) for tap in taps], 2
    )
    columns = weight.transpose([0, *spatial, 1]).reshape([groups, outputs // groups, rows.shape[2]])
    rows = rows.transpose([1, 0, 2])
    sums = _matmul(rows, columns, torch.int32) if are_int8 else _of_integers(rows, columns, False)
    sums = sums.transpose([1, 0, 2]).reshape([batch, *counts, outputs])
    return sums.transpose([0, x.rank - 1, *range(1, x.rank - 1)])


def _by_planes(op: Call, x: Value, weight: Value, windows: list[Window]) -> Value:
    """A sum of convolutions with one axis less, in which that axis is part of the batch."""
    (first, *rest), (batch, channels, length, *plane) = windows, x.shape
    x = movement.pad(x, movement.zero_like(x), {2: (first.low, first.high)})
    swapped, count, parts = [0, 2, 1, *range(3, x.rank)], first.count(length), []
    for index, span in enumerate(first.taps(length)):
        planes = movement.cut(x, {2: span}).transpose(swapped)
        kernel = movement.cut(weight, {2: range(index, index + 1)})
        kernel = kernel.reshape([*weight.shape[:2], *weight.shape[3:]])
        planes = planes.reshape([batch * count, channels, *plane])
        parts.append(_convolve(op, planes, kernel, rest, [1] * len(rest)))
    total = functools.reduce(Value.__add__, parts)
    return total.reshape([batch, count, *total.shape[1:]]).transpose(swapped)


def _transposed(x: Value, weight: Value, windows: list[Window], spacing: list[int]) -> Value:
    """LiteRT's gives all that any window touches, which is then cut or padded."""
    whole = [(n - 1) * s + w.size for n, s, w in zip(x.shape[2:], spacing, windows, strict=True)]
    shape = x.shape[0], *whole, weight.shape[0]
    kernel = movement.flip(weight, [2, 3]).dense(CHANNELS_LAST)
    operands = nodes.integers(shape), kernel, x.dense(CHANNELS_LAST), nodes.nothing()
    settings = {"stride_h": spacing[0], "stride_w": spacing[1], "padding": "VALID", **NO_ACTIVATION}
    result = Value.of(Node("transpose_conv", operands, shape, x.dtype, settings), CHANNELS_LAST)
    edges = {i: (w.low - w.size + 1, w.high - w.size + 1) for i, w in enumerate(windows, 2)}
    return movement.pad(result, movement.zero_like(x), edges)
