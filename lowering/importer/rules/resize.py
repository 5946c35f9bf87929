"""Nearest, linear and bicubic resize, by eager's index rules (see docs/composites.md)."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from lowering.importer import hlo, sizes
from lowering.importer.builder import Builder
from lowering.importer.registry import Call, Refusal, rule
from lowering.importer.sizes import Size
from lowering.importer.tensor import Tensor, where

# Up to this height + width, eager's 2-D nearest kernel works in f32 and knows 1x and 2x.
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
@rule(*_overloads(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3))))
def nearest(op: Call, x: Tensor, _size: Any, *scales: Any) -> Tensor:
    axes, is_exact = _axes(op, x, scales), "exact" in op.name
    dtype = torch.float64 if x.dtype == torch.float64 else torch.float32
    is_small = len(axes) == 2 and sizes.of(axes[0].after + axes[1].after <= _SMALL_OUTPUT)
    for axis in axes:
        if axis.scale is None and axis.before == axis.after:
            continue
        index = _nearest_index(axis, dtype, is_exact)
        if is_small is not False:
            small = (
                index if dtype == torch.float32 else _nearest_index(axis, torch.float32, is_exact)
            )
            if not is_exact and axis.scale not in (None, 1.0, 2.0):
                small = _choose(sympy.Eq(axis.after, 2 * axis.before), axis.steps() / 2, small)
                small = _choose(sympy.Eq(axis.after, axis.before), axis.steps(), small)
            index = _choose(is_small, small, index)
        x = hlo.take(x, axis.index, index)
    return x


def _nearest_index(axis: _Axis, dtype: torch.dtype, is_exact: bool) -> Tensor:
    steps = axis.steps(dtype) + 0.5 if is_exact else axis.steps(dtype)
    # Eager takes the floor in f32 even where it multiplies in f64.
    position = (steps * axis.ratio(dtype)).to(torch.float32)
    return position.to(torch.int64).minimum(axis.before - 1)


def _choose(condition: Any, a: Tensor, b: Tensor) -> Tensor:
    """Selects by a condition on sizes, at run time only where it must."""
    condition = sizes.of(condition)
    if isinstance(condition, bool) or a is b:
        return a if condition is True else b
    return where(a.builder.tensor(condition, torch.bool), a, b)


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
        if axis.scale is not None:
            position = _choose(sympy.Eq(axis.after, axis.before), axis.steps(x.dtype), position)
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
