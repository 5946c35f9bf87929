"""Sliding windows as gathers, for those whose size or step is known only at run time."""

from typing import Any

from lowering.stablehlo import hlo
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where


def positions(
    builder: Builder, count: Size, size: Size, stride: Size, padding: Size, dilation: Size
) -> Tensor:
    """A row for each of `count` windows, with the places that it reads. Some may be outside."""
    starts = builder.iota(count) * stride - padding
    return starts.broadcast((count, size), [0]) + builder.iota(size) * dilation


def read(x: Tensor, axis: int, places: Tensor, outside: Any) -> Tensor:
    """`x` with the shape of `places` in place of `axis`."""
    size = x.shape[axis]
    padded = hlo.pad(x, outside, {axis: (0, 1, 0)})
    return hlo.take(padded, axis, where((places >= 0) & (places < size), places, size))
