"""The gradients of pools, resizes and padding.

Each pixel gathers from the results that read it. So no two threads add to one element, and the
sums fuse with what follows.
"""

import functools
import itertools
import math
import operator
from typing import Any

import sympy
import torch

from lowering.importer.rules import resize, resize_filters
from lowering.importer.rules.pool_indices import add_at_maxima, spatial_rank
from lowering.importer.rules.pooling import MOST_TAPS_IN_TURN, Window, adaptive_windows, window_of
from lowering.importer.rules.resize_axes import Axis, Tap, choose
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where


def _readers(first: Tensor, count: Size) -> Tensor:
    """A row for each pixel, with `count` positions from its `first` on."""
    return first.broadcast((*first.shape, count), [0]) + first.builder.iota(count)


def _gathered(gradient: Tensor, axis: int, readers: Tensor, counts: Tensor, weights: Any) -> Tensor:
    """A weight of zero would not keep out a NaN, so `counts` says which readers do."""
    values = hlo.take(gradient, axis, readers.minimum(gradient.shape[axis] - 1))
    dims = [axis, axis + 1]
    terms = values if weights is None else values * weights.broadcast(values.shape, dims)
    counts = counts & (readers < gradient.shape[axis])
    return hlo.reduce("add", where(counts.broadcast(values.shape, dims), terms, 0), dims[1:])


def _first_window(pixels: Tensor, reach: Size, stride: Size, padding: Size) -> Tensor:
    return (pixels + (padding - reach + stride)).maximum(0) / stride


@rule("avg_pool2d_backward", "avg_pool3d_backward")
def average_pool_gradient(
    op: Call,
    gradient: Tensor,
    _x: Tensor,
    size: list[Size],
    stride: list[Size],
    padding: list[Size],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    window = window_of(op, size, stride, padding, [1], ceil_mode)
    gradient = gradient.to(op.math_dtype)
    gradient = gradient / (divisor or window.count(gradient, op.shape, counts_padding))
    spans = zip(window.size, window.stride, window.padding, strict=True)
    for axis, (k, s, p) in enumerate(spans, gradient.rank - len(window.size)):
        pixels = op.builder.iota(op.shape[axis])
        readers = _readers(_first_window(pixels, k, s, p), sizes.ceil_divide(k, s))
        counts = readers * s - p <= pixels.broadcast(readers.shape, [0])
        gradient = _gathered(gradient, axis, readers, counts, None)
    return gradient


@rule("_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward")
def adaptive_average_pool_gradient(op: Call, gradient: Tensor, x: Tensor) -> Tensor:
    gradient = gradient.to(op.math_dtype)
    for axis in range(x.rank - spatial_rank(op), x.rank):
        before, after, pixels = x.shape[axis], gradient.shape[axis], op.builder.iota(x.shape[axis])
        lengths = adaptive_windows(x, axis, after)[2].to(gradient.dtype)
        readers = _readers(pixels * after / before, sizes.ceil_divide(after, before) + 1)
        counts = readers * before / after <= pixels.broadcast(readers.shape, [0])
        shares = gradient / lengths.broadcast(gradient.shape, [axis])
        gradient = _gathered(shares, axis, readers, counts, None)
    return gradient


@rule("max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward")
def max_pool_gradient(op: Call, gradient: Tensor, x: Tensor, *settings: Any) -> Tensor:
    *steps, indices = settings
    window: Window = window_of(op, *steps)
    reaches = [d * (k - 1) + 1 for k, d in zip(window.size, window.dilation, strict=True)]
    overlaps = [*map(sizes.ceil_divide, reaches, window.stride)]
    if not window.is_static() or math.prod(overlaps) > MOST_TAPS_IN_TURN:
        return add_at_maxima(op, gradient, indices)
    axes = range(x.rank - len(reaches), x.rank)
    plane = x.shape[axes[0] :]
    own = op.builder.iota(sizes.product(plane)).reshape(plane)
    spans = zip(axes, reaches, window.stride, window.padding, strict=True)
    firsts = {axis: _first_window(op.builder.iota(x.shape[axis]), *span) for axis, *span in spans}
    terms = []
    for offsets in itertools.product(*map(range, overlaps)):
        values, chosen, wanted = gradient.to(op.math_dtype), indices, own
        for axis, offset in zip(axes, offsets, strict=True):
            reader, last = firsts[axis] + offset, gradient.shape[axis] - 1
            values, chosen = (hlo.take(y, axis, reader.minimum(last)) for y in (values, chosen))
            wanted = where((reader <= last).broadcast(plane, [axis - axes[0]]), wanted, -1)
        terms.append(where(chosen.eq(wanted), values, 0))
    return functools.reduce(operator.add, terms)


def _axes(op: Call, gradient: Tensor, scales: tuple[Any, ...]) -> list[Axis]:
    return [
        Axis(op.builder, axis, op.shape[axis], gradient.shape[axis], scale or None)
        for axis, scale in enumerate(scales, 2)
    ]


def _count_readers(axis: Axis, taps: int, align_corners: bool) -> Size:
    """At least as many results as read one pixel."""
    facts = axis.builder.facts
    if align_corners:
        return sizes.ceil_divide(taps * axis.after, facts.maximum(axis.before - 1, 1)) + 1
    if isinstance(axis.scale, int | float):
        return math.ceil(taps * max(axis.scale, 1)) + 1
    # A scale known only at run time is below (after + 1) / before.
    return sizes.ceil_divide(taps * (axis.after + (axis.scale is not None)), axis.before) + 1


def _unblended(gradient: Tensor, axis: Axis, taps: list[Tap], align_corners: bool) -> Tensor:
    """No tap's index falls along the axis, so each pixel's readers are neighbours."""
    first = axis.builder.full((axis.before,), axis.after, torch.int64)
    for index, _ in taps:
        first = hlo.scatter(first, {0: index}, 0, axis.steps(), "minimum")
    readers = _readers(first, _count_readers(axis, len(taps), align_corners))
    pixels, at = hlo.positions(readers, 0), readers.minimum(axis.after - 1)
    hits = [(hlo.take(index, 0, at).eq(pixels), weight) for index, weight in taps]
    shares = [where(hit, hlo.take(w, 0, at), 0) for hit, w in hits if w is not None]
    counts = functools.reduce(operator.or_, (hit for hit, _ in hits))
    weights = functools.reduce(operator.add, shares) if shares else None
    return _gathered(gradient, axis.index, readers, counts, weights)


@rule(*(f"upsample_nearest{rank}d_backward" for rank in "123"))
@rule(*(f"_upsample_nearest_exact{rank}d_backward" for rank in "123"))
def nearest_gradient(op: Call, gradient: Tensor, _after: Any, _before: Any, *scales: Any) -> Tensor:
    gradient, is_exact = gradient.to(op.math_dtype), "exact" in op.name
    for axis in _axes(op, gradient, scales):
        index = resize.nearest_index(axis, torch.float32, is_exact)
        if not is_exact and axis.scale is not None:  # At any size, unlike the forward.
            index = choose(sympy.Eq(axis.after, 2 * axis.before), axis.steps() / 2, index)
            index = choose(sympy.Eq(axis.after, axis.before), axis.steps(), index)
        gradient = _unblended(gradient, axis, [(index, None)], False)  # type: ignore[list-item]
    return gradient


@rule(
    *(
        f"upsample_{kind}_backward"
        for kind in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")
    )
)
def interpolate_gradient(
    op: Call, gradient: Tensor, _after: Any, _before: Any, align_corners: bool, *scales: Any
) -> Tensor:
    gradient = gradient.to(op.math_dtype)
    find_taps = resize.cubic_taps if "cubic" in op.name else resize.linear_taps
    for axis in _axes(op, gradient, scales):
        taps = find_taps(axis, gradient.dtype, align_corners)
        gradient = _unblended(gradient, axis, taps, align_corners)
    return gradient


@rule(*(f"{name}_backward" for name in resize_filters.FILTERS))
def antialias_gradient(
    op: Call, gradient: Tensor, _after: Any, _before: Any, align_corners: bool, *scales: Any
) -> Tensor:
    gradient, name = gradient.to(op.math_dtype), op.name.split(".")[1].removesuffix("_backward")
    for axis in _axes(op, gradient, scales):
        index, inside, weights = resize_filters.filter_taps(
            axis, name, gradient.dtype, align_corners
        )
        zeros = op.builder.full(gradient.resized(axis.index, axis.before), 0, gradient.dtype)
        shape, dims = (
            hlo.indexed_shape(zeros, {axis.index: index}, axis.index),
            [axis.index, axis.index + 1],
        )
        terms = hlo.restore(gradient, shape, dims[1:]) * weights.broadcast(shape, dims)
        terms = where(inside.broadcast(shape, dims), terms, 0)
        gradient = hlo.scatter(zeros, {axis.index: index}, axis.index, terms, "add")
    return gradient


@rule("replication_pad1d_backward", "replication_pad2d_backward", "replication_pad3d_backward")
def replication_pad_gradient(op: Call, gradient: Tensor, x: Tensor, amounts: list[Size]) -> Tensor:
    gradient = gradient.to(op.math_dtype)
    for axis, low in zip(reversed(range(x.rank)), amounts[::2], strict=False):
        source = (op.builder.iota(gradient.shape[axis]) - low).maximum(0).minimum(x.shape[axis] - 1)
        zeros = op.builder.full(gradient.resized(axis, x.shape[axis]), 0, gradient.dtype)
        gradient = hlo.scatter(zeros, {axis: source}, axis, gradient, "add")
    return gradient
