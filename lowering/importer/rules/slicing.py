"""Slices: reading them, writing into them, and joining them."""

from typing import Any

import sympy
import torch

from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where
from lowering.stablehlo.windows import Window

_END = torch.iinfo(torch.int64).max


def _from_start(op: Call, index: Size, size: Size) -> Size:
    """A position that may count from the end."""
    facts = op.builder.facts
    if facts.holds(index < 0):
        return sizes.of(index + size)
    if facts.depends_on_data(index) and not facts.holds(index >= 0):
        index = op.builder.named(index)
        return op.builder.named(sympy.Piecewise((index + size, index < 0), (index, True)))
    facts.require(index >= 0)
    return index


def _span(op: Call, size: Size, start: Size, end: Size, step: Size) -> tuple[Size, Size]:
    """The first position and the length of a Python slice."""
    facts = op.builder.facts
    op.require(step > 0, "the step of a slice must be positive")

    def clamped(bound: Size) -> Size:
        return facts.minimum(facts.maximum(_from_start(op, bound, size), 0), size)

    first = 0 if start is None else clamped(start)
    last = size if end is None or end == _END else clamped(end)
    return first, sizes.ceil_divide(facts.maximum(sizes.of(last - first), 0), step)


def _position(op: Call, x: Tensor, axis: int, index: Size) -> Size:
    size = x.shape[axis]
    limit = size if isinstance(size, int) else "size"
    problem = f"index out of bounds for dimension {axis}; it must be in [-{limit}, {limit})"
    op.require(index < size, problem)
    op.require(index >= -size, problem)
    return _from_start(op, index, size)


def _read(x: Tensor, axis: int, first: Size, length: Size, step: Size = 1) -> Tensor:
    if step == 1 and x.builder.facts.depends_on_data(first):
        return hlo.dynamic_slice(x, {axis: first}, x.resized(axis, length))
    return hlo.narrow(x, axis, first, length, step)


@rule("slice.Tensor")
def slice_(op: Call, x: Tensor, dim: int, start: Size, end: Size, step: Size) -> Tensor:
    axis, facts = x.axis(dim), op.builder.facts
    first, length = _span(op, x.shape[axis], start, end, step)
    # Export works the length out only where it can tell how the bounds are clamped.
    expected = op.shape[axis] if facts.knows(op.shape[axis]) else op.builder.named(length)
    is_from_data = any(map(facts.depends_on_data, (first, length, expected)))
    if length != expected and (is_from_data or isinstance(expected, int)):
        op.require(sympy.Eq(length, expected), f"the slice is out of bounds for dimension {axis}")
    view = _read(x, axis, first, expected, step)
    return Window(axis, first, False).note(view, x) if step == 1 else view


@rule("select.int")
def select(op: Call, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = x.axis(dim)
    window = Window(axis, _position(op, x, axis, index), True)
    return window.note(_read(x, axis, window.first, 1).reshape(op.shape), x)


@rule("split.Tensor", "split_with_sizes")
def split(op: Call, x: Tensor, _sizes: Any, dim: int) -> list[Tensor]:
    axis, start, parts = x.axis(dim), 0, []
    total = sum(result.shape[axis] for result in op.results)
    op.require(sympy.Eq(total, x.shape[axis]), f"the sizes do not add up to dimension {axis}")
    for result in op.results:
        parts.append(_read(x, axis, start, result.shape[axis]))
        start = sizes.of(start + result.shape[axis])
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
    if not isinstance(step, int):
        raise Refusal("its step is not fixed", "assign through a tensor of indices")
    first, length = _span(op, x.shape[axis], start, end, step)
    op.builder.facts.require_equal(length, update.shape[axis])
    if op.updates and step == 1:
        return Window(axis, first, False).write(x, update)
    return _overwrite(x, update, axis, first, step)


@rule("select_scatter")
def select_scatter(op: Call, x: Tensor, update: Tensor, dim: int, index: Size) -> Tensor:
    axis = x.axis(dim)
    position = _position(op, x, axis, index)
    if op.updates:
        return Window(axis, position, True).write(x, update)
    return _overwrite(x, update.reshape(x.resized(axis, 1)), axis, position, 1)


def _overwrite(x: Tensor, update: Tensor, axis: int, first: Size, step: int) -> Tensor:
    length, update = update.shape[axis], update.to(x.dtype)
    if length == 0:
        return x
    if any(map(x.builder.facts.depends_on_data, (first, length))):
        if step == 1:
            return hlo.dynamic_update_slice(x, update, {axis: first})
        return hlo.scatter(x, {axis: x.builder.iota(length) * step + first}, axis, update)
    span = length if step == 1 else x.builder.facts.maximum((length - 1) * step + 1, 0)
    after = sizes.of(x.shape[axis] - first - span)
    if step == 1 and sizes.is_static((first, after)):
        head, tail = hlo.narrow(x, axis, 0, first), hlo.narrow(x, axis, first + length, after)
        return hlo.concatenate([head, update, tail], axis)
    amounts = (first, after, step - 1)
    is_new = hlo.pad(x.builder.full((length,), True, torch.bool), False, {0: amounts})
    return where(is_new.broadcast(x.shape, [axis]), hlo.pad(update, 0, {axis: amounts}), x)
