"""One axis of a resize: where its output elements lie in the input."""

import functools
import operator
from dataclasses import dataclass
from typing import Any

import torch

from lowering.importer.rules.indexing import require_elements
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.numerics.exact import multiply_add
from lowering.stablehlo.registry import Call
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where

# The index that one term of each output element reads, and its weight.
Tap = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Axis:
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
        centres, half = self.steps(dtype) + 0.5, self.builder.tensor(-0.5, dtype)
        # Eager's kernels fuse this multiply and add.
        return (
            centres * ratio + half if dtype == torch.float64 else multiply_add(centres, ratio, half)
        )

    def split(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """The element at or before each position, and the distance from it."""
        # Eager takes the floor in f32 even where it multiplies in f64.
        base = position.to(torch.float32).apply("floor").to(torch.int64).minimum(self.before - 1)
        return base, (position - base.to(position.dtype)).maximum(0).minimum(1)

    def clamp(self, index: Tensor) -> Tensor:
        return index.maximum(0).minimum(self.before - 1)

    def blend(self, x: Tensor, taps: list[Tap]) -> Tensor:
        shape = x.resized(self.index, self.after)
        terms = (
            hlo.take(x, self.index, index) * weight.broadcast(shape, [self.index])
            for index, weight in taps
        )
        return functools.reduce(operator.add, terms)


def axes_of(op: Call, x: Tensor, scales: tuple[Any, ...]) -> list[Axis]:
    """Last axis first. `.vec` overloads have one list of scales; the others, one scale an axis."""
    require_elements(op, x, range(1, x.rank))
    for size in op.shape[2:]:
        op.require(size >= 1, "its result must not be empty")
    listed = (scales[0] if op.name.endswith(".vec") else scales) or [None] * (x.rank - 2)
    return [
        Axis(op.builder, axis, x.shape[axis], op.shape[axis], listed[axis - 2] or None)
        for axis in reversed(range(2, x.rank))
    ]


def choose(condition: Any, a: Tensor, b: Tensor) -> Tensor:
    """Selects by a condition on sizes, at run time only where it must."""
    condition = sizes.of(condition)
    if isinstance(condition, bool) or a is b:
        return a if condition is True else b
    return where(a.builder.tensor(condition, torch.bool), a, b)


def overloads(*names: str) -> list[str]:
    return [f"{name}.{overload}" for name in names for overload in ("vec", "default")]
