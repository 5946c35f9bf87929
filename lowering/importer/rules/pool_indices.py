"""Positions within a pooled plane: finding each maximum, and writing values back there.

Of equal maxima the first wins, or the last NaN.
"""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from lowering.importer.rules.indexing import checked
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, where


class Taps(NamedTuple):
    """A static window along one axis."""

    size: int
    stride: int
    dilation: int
    edges: tuple[int, int]


def indices_tap_by_tap(x: Tensor, shape: Shape, windows: Mapping[int, Taps]) -> Tensor:
    """As elementwise ops on a slice for each tap, which take one pass over `x`."""
    builder, lowest = x.builder, hlo.identity("maximum", x.dtype)
    steps = {axis: sizes.product(x.shape[axis + 1 :]) for axis in windows}
    corner = offset = builder.tensor(0, torch.int64)
    for axis, taps in windows.items():
        starts = builder.iota(shape[axis]) * taps.stride - taps.edges[0]
        corner = corner + (starts * steps[axis]).broadcast(shape, [axis])
        if taps.edges[0]:  # Padding never wins, so until a tap does, the first one inside leads.
            skipped = ((-starts).maximum(0) + (taps.dilation - 1)) / taps.dilation * taps.dilation
            offset = offset + (skipped * steps[axis]).broadcast(shape, [axis])

    padded = hlo.pad(x, lowest, {axis: (*taps.edges, 0) for axis, taps in windows.items()})
    best = builder.tensor(lowest, x.dtype)
    reaches = (range(0, t.size * t.dilation, t.dilation) for t in windows.values())
    for place in itertools.product(*reaches):
        values, distance = padded, 0
        for (axis, taps), start in zip(windows.items(), place, strict=True):
            values = hlo.narrow(values, axis, start, shape[axis], taps.stride)
            distance += start * steps[axis]
        wins = (values > best) | values.ne(values)
        best, offset = where(wins, values, best), where(wins, distance, offset)
    return corner + offset


def indices_of_maxima(x: Tensor, windows: Mapping[int, tuple[Tensor, Tensor]]) -> Tensor:
    """`windows` has, for each pooled axis, every window's positions and which of them count."""
    plane = x.shape[min(windows) :]
    count = sizes.product(plane)
    indices = x.builder.iota(count).reshape(plane).broadcast(x.shape)
    for axis in sorted(windows, reverse=True):
        positions, counts = windows[axis]
        positions = positions.maximum(0).minimum(x.shape[axis] - 1)
        values, candidates = hlo.take(x, axis, positions), hlo.take(indices, axis, positions)
        counts = counts.broadcast(values.shape, [axis, axis + 1])
        x, indices = _maxima(values, candidates, counts, axis + 1, count)
    return indices


def _maxima(values: Tensor, indices: Tensor, counts: Tensor, axis: int, end: Size) -> list[Tensor]:
    """Every index is less than `end`."""

    def reduce(combiner: str, is_included: Tensor, x: Tensor, otherwise: Any) -> Tensor:
        return hlo.reduce(combiner, where(is_included, x, otherwise), [axis])

    maxima = reduce("maximum", counts, values, hlo.identity("maximum", values.dtype))
    is_maximum = values.eq(hlo.restore(maxima, values.shape, [axis]))
    first = reduce("minimum", counts & is_maximum, indices, end)
    last_nan = reduce("maximum", counts & values.ne(values), indices, -1)
    return [maxima, where(last_nan >= 0, last_nan, first)]


def spatial_rank(op: Call) -> int:
    return int(op.name.partition("pool")[2][0])


def _planes(op: Call, shape: Shape) -> Shape:
    """`shape` as (planes, elements of each)."""
    split = len(shape) - spatial_rank(op)
    return sizes.product(shape[:split]), sizes.product(shape[split:])


def _spread(op: Call, values: Tensor, indices: Tensor, combiner: str | None) -> Tensor:
    before, after = _planes(op, values.shape), _planes(op, op.shape)
    indices = checked(op, indices, after[1], "the output plane").reshape(before)
    zeros = op.builder.full(after, 0, values.dtype)
    spread = hlo.scatter(zeros, hlo.along(indices, 1), 0, values.reshape(before), combiner)
    return spread.reshape(op.shape)


@rule("max_unpool2d", "max_unpool3d")
def max_unpool(op: Call, x: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return _spread(op, x, indices, None)


@rule(*(f"{kind}_max_pool{rank}d_backward" for kind in ("adaptive", "fractional") for rank in "23"))
def add_at_maxima(op: Call, gradient: Tensor, *settings: Any) -> Tensor:
    return _spread(op, gradient.to(op.math_dtype), settings[-1], "add")


@rule("fractional_max_pool2d", "fractional_max_pool3d")
def fractional_max_pool(
    op: Call, x: Tensor, window: list[int], _size: Any, samples: Tensor
) -> list[Tensor]:
    """`samples` has a number in [0, 1) for each plane and axis, which places its windows."""
    rank, builder = spatial_rank(op), op.builder
    planes, outputs = _planes(op, op.shape)
    samples = hlo.narrow(samples, 0, 0, x.shape[0] if x.rank > rank + 1 else 1)
    samples = samples.reshape((planes, rank))
    shape = (planes, *op.shape[-rank:], *window)
    indices = builder.full(shape, 0, torch.int64)
    for i, (size, count) in enumerate(zip(x.shape[-rank:], op.shape[-rank:], strict=True)):
        # In two dimensions, eager gives the first number to the width.
        sample = hlo.narrow(samples, 1, 1 - i if rank == 2 else i, 1)
        steps, last = builder.iota(count), size - window[i]
        spacing = builder.tensor(last, x.dtype) / builder.tensor(count - 1, x.dtype)
        starts = ((steps.to(x.dtype) + sample) * spacing).to(torch.int64)
        starts = where(steps < count - 1, starts - (sample * spacing).to(torch.int64), last)
        op.check((starts >= 0) & (starts <= last), "its samples must be in [0, 1)")
        starts = starts.broadcast(shape, [0, 1 + i])
        indices = indices * size + starts + hlo.positions(indices, 1 + rank + i)
    indices = indices.reshape((planes, outputs, sizes.product(window)))
    rows = x.to(op.math_dtype).reshape(_planes(op, x.shape))
    values = hlo.gather(rows, {0: hlo.positions(indices, 0), 1: indices}, 0)
    found = _maxima(values, indices, builder.tensor(True, torch.bool), 2, rows.shape[1])
    return [result.reshape(op.shape) for result in found]
