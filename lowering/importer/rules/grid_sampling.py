"""`grid_sample`: interpolation at points that a tensor gives, in two or three dimensions."""

import functools
import itertools
import operator
from dataclasses import dataclass

import torch

from lowering.importer.rules.indexing import require_elements
from lowering.importer.rules.resize import cubic_weights
from lowering.importer.rules.resize_axes import Tap
from lowering.stablehlo import hlo
from lowering.stablehlo.numerics.exact import multiply_add
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


@dataclass(frozen=True)
class _Axis:
    size: Size
    padding: str
    align_corners: bool
    is_of_volume: bool  # Eager has another kernel for those.

    def taps(self, coordinate: Tensor, mode: str) -> list[Tap]:
        """For coordinates from -1 to 1. A tap's position is a whole number, maybe out of range."""
        if self.align_corners:
            position = (coordinate + 1) / 2 * (self.size - 1)
        elif mode == "nearest" and not self.is_of_volume:
            # Eager fuses this multiply and add, which decides the pixel beside a tie.
            size, one = (coordinate.builder.tensor(n, coordinate.dtype) for n in (self.size, -1))
            position = multiply_add(coordinate + 1, size, one) / 2
        else:
            position = ((coordinate + 1) * self.size - 1) / 2
        if mode != "bicubic":
            position = self._fold(position)
        if mode == "nearest":
            one = position.builder.tensor(1, position.dtype)
            return [(position.apply("round_nearest_even"), one)]
        base = position.apply("floor")
        if mode == "bilinear":
            return [(base, base + 1 - position), (base + 1, position - base)]
        weights = cubic_weights(position - base)
        return [(self._fold(base + offset), weight) for offset, weight in weights.items()]

    def _fold(self, position: Tensor) -> Tensor:
        """Brings a position inside, unless the padding is zeros."""
        if self.padding == "zeros":
            return position
        if self.padding == "reflection":
            edge, span = (0, self.size - 1) if self.align_corners else (-0.5, self.size)
            period = position.builder.tensor(2 * span, position.dtype)
            phase = elementwise("remainder", (position - edge).apply("abs"), period)
            position = phase.minimum(period - phase) + edge
        if self.is_of_volume:  # The two differ on where a NaN goes.
            return where(position < self.size - 1, position, self.size - 1).maximum(0)
        return where(position > 0, position, 0).minimum(self.size - 1)


@rule("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    op: Call, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool
) -> Tensor:
    x, grid, last = x.to(op.math_dtype), grid.to(op.math_dtype), grid.rank - 1
    require_elements(op, x, range(2, x.rank))
    points = grid.shape[:last]
    taps = []
    for axis in range(2, x.rank):
        # A point lists its coordinates from the last axis to the first.
        coordinate = hlo.narrow(grid, last, x.rank - 1 - axis, 1).reshape(points)
        sampler = _Axis(x.shape[axis], _PADDINGS[padding], align_corners, x.rank == 5)
        taps.append(sampler.taps(coordinate, _MODES[mode]))
    terms = (_weighted_pixels(x, corner) for corner in itertools.product(*taps))
    return functools.reduce(operator.add, terms).transpose([0, last, *range(1, last)])


def _weighted_pixels(x: Tensor, taps: tuple[Tap, ...]) -> Tensor:
    """What one tap of each axis adds to the result, with the channels last."""
    indices, inside = {0: hlo.positions(taps[0][0], 0)}, []
    for axis, (position, _) in enumerate(taps, 2):
        inside.append((position >= 0) & (position < x.shape[axis]))
        indices[axis] = where(inside[-1], position, 0).to(torch.int64)
    pixels = hlo.gather(x, indices, 0)
    is_inside = functools.reduce(operator.and_, inside)
    weight = functools.reduce(operator.mul, (weight for _, weight in taps))
    is_inside, weight = (y.broadcast(pixels.shape, range(y.rank)) for y in (is_inside, weight))
    return (
        where(is_inside, pixels * weight, 0)
        if x.rank == 5
        else where(is_inside, pixels, 0) * weight
    )
