"""Antialiased resize, and the fixed point in which eager resizes bytes."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from lowering.importer.rules.resize_axes import Axis, axes_of, choose, overloads
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

_MOST_FRACTION_BITS = 22
_KEYS_A = -0.5
_LANCZOS_RADIUS = 3


def cubic_near(distance: Tensor, a: float) -> Tensor:
    return (distance * (a + 2) - (a + 3)) * distance * distance + 1


def cubic_far(distance: Tensor, a: float) -> Tensor:
    return ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a


def _cubic(distance: Tensor) -> Tensor:
    return where(distance < 1, cubic_near(distance, _KEYS_A), cubic_far(distance, _KEYS_A))


def _sinc(x: Tensor) -> Tensor:
    return where(x.eq(0), 1, (x * math.pi).apply("sine") / (x * math.pi))


# A filter's radius, and its weight at a distance within that.
FILTERS: dict[str, tuple[int, Callable[[Tensor], Tensor]]] = {
    "_upsample_bilinear2d_aa": (1, lambda distance: 1 - distance),
    "_upsample_bicubic2d_aa": (2, _cubic),
    "_upsample_lanczos2d_aa": (_LANCZOS_RADIUS, lambda d: _sinc(d) * _sinc(d / _LANCZOS_RADIUS)),
}


@dataclass(frozen=True)
class FixedPoint:
    """Weights as 16-bit integers, in units of 2 ** -bits."""

    bits: Tensor

    @classmethod
    def holding(cls, weights: Sequence[Tensor]) -> "FixedPoint":
        """The finest format in which all of `weights` fit."""
        maxima = (hlo.reduce("maximum", table, range(table.rank)) for table in weights)
        largest = functools.reduce(lambda a, b: a.maximum(b), maxima)
        units = elementwise("shift_left", 2, largest.builder.iota(_MOST_FRACTION_BITS, torch.int32))
        fits = units.to(largest.dtype) * largest + 0.5 < 2**15
        return cls(hlo.reduce("add", fits.to(torch.int32), [0]))

    def encode(self, weights: Tensor) -> Tensor:
        scaled = weights * elementwise("shift_left", 1, self.bits).to(weights.dtype)
        return where(scaled < 0, scaled - 0.5, scaled + 0.5).to(torch.int32)

    def to_bytes(self, total: Tensor) -> Tensor:
        half = elementwise("shift_left", 1, self.bits - 1)
        rounded = elementwise("shift_right_arithmetic", total + half, self.bits)
        return rounded.maximum(0).minimum(255).to(torch.uint8)


def where_sizes_change(
    x: Tensor, axes: Sequence[Axis], resize: Callable[[Tensor, Axis], Tensor]
) -> Tensor:
    """Eager's separable kernels skip an axis whose size stays, whatever its scale."""
    for axis in axes:
        if axis.before == axis.after:
            continue
        resized = resize(x, axis)
        stays = sizes.of(sympy.Eq(axis.after, axis.before))
        if stays is not False:
            resized = choose(stays, hlo.take(x, axis.index, axis.clamp(axis.steps())), resized)
        x = resized
    return x


def _count_taps(axis: Axis, radius: int, align_corners: bool) -> Size:
    """At least as many as any output element reads."""
    if isinstance(axis.scale, int | float) and not align_corners:
        stretch = math.ceil(1 / axis.scale)
    else:
        # A scale known only at run time is at least after / before.
        steps = axis.builder.facts.maximum(axis.after - 1, 1) if align_corners else axis.after
        stretch = sizes.ceil_divide(axis.before, steps)
    return sizes.of(2 * radius * stretch + 1)


def filter_taps(axis: Axis, name: str, dtype: torch.dtype, align_corners: bool) -> list[Tensor]:
    """Tables by output element and tap: the index, whether it counts, and the weight."""
    radius, weigh = FILTERS[name]
    ratio = axis.ratio(dtype, align_corners)
    # Shrinking stretches the filter, so that it covers every input element.
    stretch = ratio.maximum(1)
    centre = (axis.steps(dtype) + 0.5) * ratio
    first = (centre - stretch * radius + 0.5).to(torch.int64).maximum(0)
    end = (centre + stretch * radius + 0.5).to(torch.int64).minimum(axis.before)

    table = (axis.after, _count_taps(axis, radius, align_corners))
    index = first.broadcast(table, [0]) + axis.builder.iota(table[1])
    inside = index < end.broadcast(table, [0])
    distance = ((index.to(dtype) - centre.broadcast(table, [0]) + 0.5) * (1 / stretch)).apply("abs")
    weights = where(inside & (distance < radius), weigh(distance), 0)
    total = hlo.reduce("add", weights, [1])
    return [axis.clamp(index), inside, weights / where(total.eq(0), 1, total).broadcast(table, [0])]


def _filter_axis(x: Tensor, axis: Axis, name: str, align_corners: bool) -> Tensor:
    dtype = torch.float64 if x.dtype == torch.uint8 else x.dtype
    index, inside, weights = filter_taps(axis, name, dtype, align_corners)
    values = hlo.take(x, axis.index, index)
    dims = [axis.index, axis.index + 1]
    if x.dtype == torch.uint8:
        fixed = FixedPoint.holding([weights])
        terms = values.to(torch.int32) * fixed.encode(weights).broadcast(values.shape, dims)
        return fixed.to_bytes(hlo.reduce("add", terms, dims[1:]))
    # A weight of zero would not keep a NaN beyond the filter out.
    terms = values * weights.broadcast(values.shape, dims)
    return hlo.reduce("add", where(inside.broadcast(values.shape, dims), terms, 0), dims[1:])


@rule(*overloads(*FILTERS))
def antialias(op: Call, x: Tensor, _size: Any, align_corners: bool, *scales: Any) -> Tensor:
    name = op.name.split(".")[1]
    return where_sizes_change(
        x.to(op.math_dtype),
        axes_of(op, x, scales),
        lambda x, axis: _filter_axis(x, axis, name, align_corners),
    )
