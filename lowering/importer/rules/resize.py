"""Nearest, linear and bicubic resize, by eager's index rules (see docs/composites.md)."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import torch

from lowering.importer import hlo
from lowering.importer.builder import Builder
from lowering.importer.registry import Call, Refusal, rule
from lowering.importer.sizes import Size, is_static
from lowering.importer.tensor import Tensor, where

# Eager's 2-D nearest kernel for outputs this small ignores the scale at 1x and 2x.
_SMALL_OUTPUT = 128
_CUBIC_A = -0.75


@dataclass(frozen=True)
class _Axis:
    builder: Builder
    index: int
    before: Size
    after: Size
    scale: Any

    def ratio(self, dtype: torch.dtype, align_corners: bool = False) -> Tensor:
        number = self.builder.tensor
        if align_corners:
            steps = number(self.after, dtype) - 1
            return where(steps > 0, (number(self.before, dtype) - 1) / steps, 0)
        if isinstance(self.scale, int | float):
            return number(1 / self.scale, dtype)
        if self.scale is not None:
            return (1 / number(self.scale, torch.float64)).to(dtype)
        return number(self.before, dtype) / number(self.after, dtype)

    def steps(self, dtype: torch.dtype = torch.int64) -> Tensor:
        return self.builder.iota(self.after).to(dtype)

    def grows_by(self, factor: int) -> Tensor:
        return self.builder.tensor(self.after, torch.int64).eq(self.before * factor)

    def position(self, dtype: torch.dtype, align_corners: bool) -> Tensor:
        ratio = self.ratio(dtype, align_corners)
        if align_corners:
            return self.steps(dtype) * ratio
        # Eager's kernels fuse this multiply and add; the product is exact in f64.
        centres = self.steps(torch.float64) + 0.5
        return (centres * ratio.to(torch.float64) - 0.5).to(dtype)

    def split(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The element at or before each position, and the distance from it."""
        base = position.apply("floor").to(torch.int64).minimum(self.before - 1)
        return base, (position - base.to(position.dtype)).maximum(0).minimum(1)

    def blend(self, x: Tensor, taps: list[tuple[Tensor, Tensor]]) -> Tensor:
        shape = x.resized(self.index, self.after)
        terms = (
            hlo.take(x, self.index, index) * weight.broadcast(shape, [self.index])
            for index, weight in taps
        )
        return functools.reduce(operator.add, terms)


def _axes(op: Call, x: Tensor, scales: tuple[Any, ...]) -> list[_Axis]:
    """Last axis first. `.vec` overloads have one list of scales; the others, one scale an axis."""
    listed = (scales[0] if op.name.endswith(".vec") else scales) or [None] * (x.rank - 2)
    return [
        _Axis(op.builder, axis, x.shape[axis], op.shape[axis], listed[axis - 2] or None)
        for axis in reversed(range(2, x.rank))
    ]


def _overloads(*names: str) -> list[str]:
    return [f"{name}.{overload}" for name in names for overload in ("vec", "default")]


@rule(*_overloads("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"))
def nearest(op: Call, x: Tensor, _size: Any, *scales: Any) -> Tensor:
    axes = _axes(op, x, scales)
    for axis in axes:
        if axis.scale is None and axis.before == axis.after:
            continue
        index = (axis.steps(torch.float32) * axis.ratio(torch.float32)).to(torch.int64)
        index = index.minimum(axis.before - 1)
        if len(axes) == 2 and axis.scale not in (None, 1.0, 2.0):
            index = _with_shortcut(axis, index, axes)
        x = hlo.take(x, axis.index, index)
    return x


def _with_shortcut(axis: _Axis, index: Tensor, axes: list[_Axis]) -> Tensor:
    height, width = (other.after for other in axes)
    if is_static((axis.before, height, width)):
        applies = height + width <= _SMALL_OUTPUT and axis.after in (axis.before, 2 * axis.before)
        return axis.steps() / (axis.after // axis.before) if applies else index
    is_small = axis.builder.tensor(height, torch.int64) + width <= _SMALL_OUTPUT
    index = where(is_small & axis.grows_by(2), axis.steps() / 2, index)
    return where(is_small & axis.grows_by(1), axis.steps(), index)


@rule(*_overloads(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3))))
def nearest_exact(op: Call, x: Tensor, _size: Any, *scales: Any) -> Tensor:
    for axis in _axes(op, x, scales):
        index = ((axis.steps(torch.float32) + 0.5) * axis.ratio(torch.float32)).to(torch.int64)
        x = hlo.take(x, axis.index, index.minimum(axis.before - 1))
    return x


def _as_float(op: Call, x: Tensor) -> Tensor:
    if not x.dtype.is_floating_point:
        raise Refusal(
            "eager interpolates integers in fixed point, which is not reproduced",
            "convert the input with .float() first",
        )
    return x.to(op.math_dtype)


@rule(*_overloads("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"))
def linear(op: Call, x: Tensor, _size: Any, align_corners: bool, *scales: Any) -> Tensor:
    x = _as_float(op, x)
    for axis in _axes(op, x, scales):
        if axis.before == axis.after:
            continue
        position = axis.position(x.dtype, align_corners).maximum(0)
        if axis.scale is not None and not is_static((axis.before, axis.after)):
            position = where(axis.grows_by(1), axis.steps(x.dtype), position)
        base, t = axis.split(position)
        x = axis.blend(x, [(base, 1 - t), ((base + 1).minimum(axis.before - 1), t)])
    return x


def _cubic_near(distance: Tensor) -> Tensor:
    return (distance * (_CUBIC_A + 2) - (_CUBIC_A + 3)) * distance * distance + 1


def _cubic_far(distance: Tensor) -> Tensor:
    quadratic = (distance * _CUBIC_A - 5 * _CUBIC_A) * distance + 8 * _CUBIC_A
    return quadratic * distance - 4 * _CUBIC_A


@rule(*_overloads("upsample_bicubic2d"))
def bicubic(op: Call, x: Tensor, _size: Any, align_corners: bool, *scales: Any) -> Tensor:
    x = _as_float(op, x)
    for axis in _axes(op, x, scales):
        base, t = axis.split(axis.position(x.dtype, align_corners))
        weights = (_cubic_far(t + 1), _cubic_near(t), _cubic_near(1 - t), _cubic_far(2 - t))
        indices = ((base + offset).maximum(0).minimum(axis.before - 1) for offset in range(-1, 3))
        x = axis.blend(x, list(zip(indices, weights, strict=True)))
    return x


@rule(*_overloads("_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa"))
def antialiased(op: Call, *_: Any) -> Tensor:
    raise Refusal("antialiased resize is not supported", "pass antialias=False")
