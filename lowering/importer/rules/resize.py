"""Nearest, linear and bicubic resize, by eager's index rules (see docs/composites.md)."""

from typing import Any

import sympy
import torch

from lowering.capture.functional.layouts import hints
from lowering.capture.graphs.nearest import FEW_CHANNELS
from lowering.importer.rules import resize_filters
from lowering.importer.rules.resize_axes import Axis, Tap, axes_of, choose, overloads
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, where

# Up to this height + width, eager's 2-D nearest kernel works in f32 and knows 1x and 2x.
_SMALL_OUTPUT = 128
_CUBIC_A = -0.75


def is_channels_last_nearest(op: Call) -> bool:
    """Whether eager gives this call to the kernel for small outputs because of its strides."""
    if "upsample_nearest" not in op.name or len(op.shape) < 4:
        return False
    shape, strides = hints(op.example.shape), hints(op.example.stride())
    if None in (*shape, *strides):  # A size comes from the data.
        is_last = strides[1] == 1 and strides[-1] != 1
        return is_last and (shape[1] is None or shape[1] > FEW_CHANNELS)
    layout = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    like = torch.empty_strided(shape, strides, device="meta")
    return shape[1] > FEW_CHANNELS and like.is_contiguous(memory_format=layout)


@rule(*overloads("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"))
@rule(*overloads(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3))))
def nearest(op: Call, x: Tensor, _size: Any, *scales: Any) -> Tensor:
    axes, is_exact = axes_of(op, x, scales), "exact" in op.name
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    is_small = is_channels_last_nearest(op) or (
        len(axes) == 2 and sizes.of(axes[0].after + axes[1].after <= _SMALL_OUTPUT)
    )
    for axis in axes:
        if axis.scale is None and axis.before == axis.after:
            continue
        index = nearest_index(axis, dtype, is_exact)
        if is_small is not False:
            small = (
                index if dtype == torch.float32 else nearest_index(axis, torch.float32, is_exact)
            )
            if not is_exact and axis.scale not in (None, 1.0, 2.0):
                small = choose(sympy.Eq(axis.after, 2 * axis.before), axis.steps() / 2, small)
                small = choose(sympy.Eq(axis.after, axis.before), axis.steps(), small)
            index = choose(is_small, small, index)
        x = hlo.take(x, axis.index, index)
    return x


def nearest_index(axis: Axis, dtype: torch.dtype, is_exact: bool) -> Tensor:
    steps = axis.steps(dtype) + 0.5 if is_exact else axis.steps(dtype)
    # Eager takes the floor in f32 even where it multiplies in f64.
    position = (steps * axis.ratio(dtype)).to(torch.float32)
    return position.to(torch.int64).minimum(axis.before - 1)


def linear_taps(axis: Axis, dtype: torch.dtype, align_corners: bool) -> list[Tap]:
    position = axis.position(dtype, align_corners).maximum(0)
    if axis.scale is not None:
        position = choose(sympy.Eq(axis.after, axis.before), axis.steps(dtype), position)
    base, t = axis.split(position)
    return [(base, 1 - t), (axis.clamp(base + 1), t)]


def cubic_taps(axis: Axis, dtype: torch.dtype, align_corners: bool) -> list[Tap]:
    base, t = axis.split(axis.position(dtype, align_corners))
    return [(axis.clamp(base + offset), weight) for offset, weight in cubic_weights(t).items()]


def cubic_weights(t: Tensor) -> dict[int, Tensor]:
    """The weights of the four elements around a point that lies `t` past the one at offset 0."""
    near, far = resize_filters.cubic_near, resize_filters.cubic_far
    weights = (far(t + 1, _CUBIC_A), near(t, _CUBIC_A), near(1 - t, _CUBIC_A), far(2 - t, _CUBIC_A))
    return dict(enumerate(weights, -1))


@rule(*overloads("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"))
@rule(*overloads("upsample_bicubic2d"))
def interpolate(op: Call, x: Tensor, _size: Any, align_corners: bool, *scales: Any) -> Tensor:
    is_cubic = "cubic" in op.name
    find_taps = cubic_taps if is_cubic else linear_taps
    if x.dtype == torch.uint8:
        return resize_filters.where_sizes_change(
            x,
            axes_of(op, x, scales),
            lambda x, axis: _blend_bytes(x, axis, find_taps(axis, torch.float64, align_corners)),
        )
    x = x.to(op.math_dtype)
    for axis in axes_of(op, x, scales):
        if is_cubic or axis.before != axis.after:
            x = axis.blend(x, find_taps(axis, x.dtype, align_corners))
    return x


def _blend_bytes(x: Tensor, axis: Axis, taps: list[Tap]) -> Tensor:
    """At an edge, eager adds up the weights of one pixel before it rounds them."""
    indices, sums = [index for index, _ in taps], [taps[0][1]]
    for previous, (index, weight) in zip(indices, taps[1:], strict=False):
        sums.append(weight + where(index.eq(previous), sums[-1], 0))
    fixed = resize_filters.FixedPoint.holding(sums)
    merged = [
        where(index.eq(following), 0, weight)
        for index, following, weight in zip(indices, indices[1:], sums, strict=False)
    ]
    weights = map(fixed.encode, [*merged, sums[-1]])
    return fixed.to_bytes(axis.blend(x.to(torch.int32), list(zip(indices, weights, strict=True))))
