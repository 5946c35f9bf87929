"""Tells whether what is added to attention's scores may be minus infinity.

A learned bias is part of the scores, which are taken to be far from overflow. An input or a buffer
may be a mask.
"""

import math
from typing import Any

import torch
from torch import fx

from lowering.capture.patterns import axes, reading
from lowering.capture.patterns.reading import argument, dtype, is_tensor, op

PARAMETER = "lowering_parameter"  # On its placeholder: the tensor.

Bounds = tuple[float, float]

_SMALL = 100
_ANY = -math.inf, math.inf
_PRODUCTS = ("matmul", "bmm", "mm", "linear", "addmm", "convolution", "conv1d", "conv2d")
_SQUASHING = ("sigmoid", "tanh", "sin", "cos", "softmax")
# Each element is one of an operand's, or 0.
_CHOOSING = (
    *("expand", "repeat", "slice", "select", "cat", "tril", "triu", "getitem", "split"),
    *("flip", "roll"),
    *("index", "index_select", "gather", "embedding", "slice_scatter", "select_scatter", "copy"),
    *("where", "masked_fill", "maximum", "minimum", "constant_pad_nd"),
)
_AVERAGING = ("upsample_bilinear2d", "upsample_bicubic2d", "upsample_linear1d", "mean", "sum")


def may_be_minus_infinity(node: fx.Node) -> bool:
    return _bounds(node)[0] == -math.inf


def is_like_scores(node: fx.Node) -> bool:
    """Whether it is learned or small, where a mask is large enough to round the scores away."""
    low, high = _bounds(node)
    return -math.inf < low == -high or max(-low, high) <= _SMALL


def _moderate(kind: torch.dtype) -> Bounds:
    most = 1e2 if kind == torch.float16 else 1e12
    return -most, most


def _of(value: Any) -> Bounds:
    if isinstance(value, fx.Node):
        is_size = isinstance(value.meta.get("val"), torch.SymInt)
        return _moderate(torch.int64) if is_size else _bounds(value) if is_tensor(value) else _ANY
    return value, value


@reading.remembered
def _bounds(node: fx.Node) -> Bounds:
    kind = dtype(node)
    if (constant := reading.scalar(node)) is not None:
        return constant, constant
    if kind == torch.bool or op(node) in _SQUASHING:
        return (0 if kind == torch.bool else -1), 1
    if not kind.is_floating_point or op(node) in _PRODUCTS:
        return _moderate(kind)
    if PARAMETER in node.meta:
        return _moderate(kind) if (node.meta[PARAMETER].abs() < _moderate(kind)[1]).all() else _ANY
    low, high = _unrounded(node, op(node))
    if math.isnan(low) or math.isnan(high):
        return _ANY
    return reading.rounded(low, kind), reading.rounded(high, kind)


def _unrounded(node: fx.Node, name: str | None) -> Bounds:
    if axes.is_view(node) or reading.is_cast(node):
        return _of(node.args[0])
    if name in _CHOOSING or name in _AVERAGING:
        is_filled = name in ("masked_fill", "constant_pad_nd")
        values = [x for x in node.all_input_nodes if not is_tensor(x) or dtype(x).is_floating_point]
        parts = [_of(x) for x in values if not isinstance(x.meta.get("val"), torch.SymInt)]
        parts += [(0, 0), _of(argument(node, 2, "value", 0) if is_filled else 0)]
        low, high = min(low for low, _ in parts), max(high for _, high in parts)
        reach = 4 * max(-low, high)
        return (-reach, reach) if name in _AVERAGING else (low, high)
    if name in ("neg", "abs"):
        low, high = _of(node.args[0])
        return (-high, -low) if name == "neg" else (0, max(-low, high))
    if name not in ("add", "sub", "rsub", "mul", "div") or argument(node, 2, "alpha", 1) != 1:
        return _ANY
    first, second = map(_of, node.args[:2][:: -1 if name == "rsub" else 1])
    if name == "div" and second[0] <= 0 <= second[1]:
        return _ANY
    combine = {"add": float.__add__, "mul": float.__mul__, "div": float.__truediv__}
    corners = [combine.get(name, float.__sub__)(float(a), float(b)) for a in first for b in second]
    return _ANY if any(map(math.isnan, corners)) else (min(corners), max(corners))
