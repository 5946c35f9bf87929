"""Slices: reading them, writing into them, and joining them."""

from typing import Any

import torch

from lowering.importer import hlo, sizes
from lowering.importer.registry import Call, Refusal, rule
from lowering.importer.sizes import Facts, Size
from lowering.importer.tensor import Tensor, where

_END = torch.iinfo(torch.int64).max


def _from_start(facts: Facts, index: Size, size: Size) -> Size:
    """A position that may count from the end."""
    if facts.holds(index < 0):
        return sizes.of(index + size)
    facts.require(index >= 0)
    return index


def _span(x: Tensor, axis: int, start: Size, end: Size, step: Size) -> tuple[Size, Size]:
    """The first position and the length of a Python slice."""
    if not isinstance(step, int):
        raise Refusal("its step depends on a dynamic size", "use a fixed step")
    facts, size = x.builder.facts, x.shape[axis]

    def clamped(bound: Size) -> Size:
        return facts.minimum(facts.maximum(_from_start(facts, bound, size), 0), size)

    first = 0 if start is None else clamped(start)
    last = size if end is None or end == _END else clamped(end)
    return first, sizes.ceil_divide(facts.maximum(sizes.of(last - first), 0), step)


def _position(x: Tensor, axis: int, index: Size) -> Size:
    facts = x.builder.facts
    position = _from_start(facts, index, x.shape[axis])
    facts.require(position >= 0)
    facts.require(position < x.shape[axis])
    return position


@rule("slice.Tensor")
def slice_(op: Call, x: Tensor, dim: int, start: Size, end: Size, step: Size) -> Tensor:
    axis = x.axis(dim)
    first, length = _span(x, axis, start, end, step)
    op.builder.facts.require_equal(length, op.shape[axis])
    return hlo.narrow(x, axis, first, op.shape[axis], step)


@rule("select.int")
def select(op: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = x.axis(dim)
    return hlo.narrow(x, axis, _position(x, axis, index), 1).reshape(op.shape)


@rule("split.Tensor", "split_with_sizes")
def split(op: Call, x: Tensor, _sizes: Any, dim: int) -> list[Tensor]:
    axis, start, parts = x.axis(dim), 0, []
    for result in op.results:
        parts.append(hlo.narrow(x, axis, start, result.shape[axis]))
        start = sizes.of(start + result.shape[axis])
    op.builder.facts.require_equal(start, x.shape[axis])
    return parts


@rule("cat")
def concatenate(op: Call, parts: list[Tensor], dim: int) -> Tensor:
    # An empty 1-D tensor may be joined to one of any rank.
    filled = [part.to(op.dtype) for part in parts if 0 not in part.shape]
    return hlo.concatenate(filled, dim % len(op.shape))


@rule("slice_scatter")
def slice_scatter(
    op: Call, x: Tensor, update: Tensor, dim: int, start: Size, end: Size, step: Size
) -> Tensor:
    axis = x.axis(dim)
    first, length = _span(x, axis, start, end, step)
    op.builder.facts.require_equal(length, update.shape[axis])
    return _overwrite(x, update, axis, first, step)


@rule("select_scatter")
def select_scatter(op: Call, x: Tensor, update: Tensor, dim: int, index: Size) -> Tensor:
    axis = x.axis(dim)
    return _overwrite(x, update.reshape(x.resized(axis, 1)), axis, _position(x, axis, index), 1)


def _overwrite(x: Tensor, update: Tensor, axis: int, first: Size, step: int) -> Tensor:
    length, update = update.shape[axis], update.to(x.dtype)
    if length == 0:
        return x
    after = sizes.of(x.shape[axis] - first - (length - 1) * step - 1)
    if step == 1 and sizes.is_static((first, after)):
        head, tail = hlo.narrow(x, axis, 0, first), hlo.narrow(x, axis, first + length, after)
        return hlo.concatenate([head, update, tail], axis)
    amounts = (first, after, step - 1)
    is_new = hlo.pad(x.builder.full((length,), True, torch.bool), False, {0: amounts})
    return where(is_new.broadcast(x.shape, [axis]), hlo.pad(update, 0, {axis: amounts}), x)
