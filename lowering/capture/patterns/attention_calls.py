"""Spares a call of PyTorch's own attention a mask that is causal, and keys that are repeated."""

import math
from typing import Any

import torch
from torch import fx

from lowering.capture.graphs.nodes import named_arguments
from lowering.capture.patterns import axes, masks, reading
from lowering.capture.patterns.axes import Placed
from lowering.capture.patterns.reading import dtype, op, shape
from lowering.capture.patterns.writing import Found, Stretch, Writer

aten = torch.ops.aten

_HEADS = -3


def is_anchor(node: fx.Node) -> bool:
    return op(node) == "scaled_dot_product_attention" and reading.has_floats(node)


def find(stretch: Stretch, call: fx.Node) -> Found | None:
    writer, given = Writer(stretch, call), named_arguments(call)
    if not reading.has_floats(given["key"]):
        return None
    changes = _without_mask(writer, given) | _without_repeats(writer, given)
    if not changes:
        return None
    given |= changes
    operands = [given.pop(name) for name in ("query", "key", "value")]
    simpler = writer.call(call.target, *operands, sizes=shape(call), kind=dtype(call), **given)
    return Found.of(call, simpler, simpler)


def _without_mask(writer: Writer, given: dict[str, Any]) -> dict[str, Any]:
    mask = given["attn_mask"]
    if mask is None or given["is_causal"] or not reading.has_elements(mask):
        return {}
    if dtype(mask) == torch.bool:
        sides = (writer.scalar(score, torch.float32) for score in (0.0, -math.inf))
        mask = writer.pointwise(aten.where.self, mask, *sides)
    lengths = shape(given["query"])[-2], shape(given["key"])[-2]
    kind = masks.classify(writer.expand(mask, (*shape(mask)[:-2], *lengths)))
    return {"attn_mask": None, "is_causal": kind == "causal"} if kind in ("none", "causal") else {}


def _without_repeats(writer: Writer, given: dict[str, Any]) -> dict[str, Any]:
    tensors = [given[name] for name in ("query", "key", "value")]
    if len({shape(x)[:-2] for x in tensors}) > 1 or len(shape(tensors[0])) < 3:
        return {}
    found = {name: _grouped(given[name]) for name in ("key", "value")}
    (_, key_labels), (_, value_labels) = found.values()
    if key_labels[_HEADS] != value_labels[_HEADS] or found["key"][0].node is given["key"]:
        return {}
    return {"enable_gqa": True, **{name: writer.arrange(*x) for name, x in found.items()}}


def _grouped(x: fx.Node) -> tuple[Placed, axes.Labels]:
    """The tensor whose heads `x` has each several times in a row, and the labels to give it."""
    frame = axes.frame(shape(x))
    source = axes.unrepeated(Placed(x, frame))
    own, labels = axes.refined(source.labels, frame)
    stored = tuple(digit for digit in labels[_HEADS] if digit in axes.flat(own))
    if stored == labels[_HEADS] or stored != labels[_HEADS][: len(stored)]:
        return Placed(x, frame), frame
    return source, (*frame[:_HEADS], axes.merged(stored), *frame[_HEADS + 1 :])
