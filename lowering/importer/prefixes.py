"""Running totals: each element combined with all that come before it along an axis."""

from lowering.importer import hlo
from lowering.importer.tensor import Tensor


def cumulative(combiner: str, x: Tensor, axis: int) -> Tensor:
    size = x.shape[axis]
    if 0 in x.shape or size == 1:
        return x
    ones = [1] * (x.rank - axis)
    edges = [(size - 1, 0), *[(0, 0)] * len(ones[1:])]
    return hlo.reduce_window(combiner, x, x.shape, [size, *ones[1:]], ones, ones, edges)
