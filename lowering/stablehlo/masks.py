"""Where a boolean mask is true. How many such places there are is known only at run time."""

import torch

from lowering.stablehlo import hlo, prefixes, sizes
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise


def _count(mask: Tensor) -> Size:
    total = sizes.product(mask.shape)
    count = hlo.reduce("add", mask.to(torch.int64), range(mask.rank))
    return mask.builder.size_from(count, 0, mask.builder.facts.upper_bound(total))


def true_positions(mask: Tensor, count: Size | None = None) -> Tensor:
    """The first `count` of them in row-major order, all by default, and -1 for each too few."""
    builder, mask = mask.builder, mask.to(torch.bool).reshape([sizes.product(mask.shape)])
    count = _count(mask) if count is None else count
    fits = builder.facts.holds(mask.shape[0] <= torch.iinfo(torch.int32).max)
    ones = mask.to(torch.int32 if fits else torch.int64)
    # False elements go to a spare slot, so that no branch depends on the data.
    slots = prefixes.cumulative("add", ones, 0) * ones
    missing = builder.full((count + 1,), -1, torch.int64)
    return hlo.narrow(hlo.scatter(missing, {0: slots}, 0, builder.iota(mask.shape[0])), 0, 1, count)


def unravel(positions: Tensor, shape: sizes.Shape) -> list[Tensor]:
    """The index along each axis, for positions in row-major order."""
    indices = []
    for size in reversed(shape[1:]):
        divisor = positions.builder.facts.maximum(size, 1)
        indices.append(elementwise("remainder", positions, divisor))
        positions = positions / divisor
    return [positions, *reversed(indices)] if shape else []


def coordinates(mask: Tensor) -> list[Tensor]:
    return unravel(true_positions(mask), mask.shape)
