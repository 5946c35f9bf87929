"""Histograms of any number of dimensions, by a binary search among each one's edges."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import (
    DECOMPOSITIONS,
    decomposition,
    shapes_for_dynamic_sizes,
)

aten = torch.ops.aten


@decomposition(aten._histogramdd_bin_edges.default)
def even_edges(
    points: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **_: Any
) -> list[Tensor]:
    edges = []
    for axis, count in enumerate(bins):
        if range is None:
            low, high = _extent(points[..., axis].double().flatten())
        else:
            bounds = range[2 * axis : 2 * axis + 2]
            low, high = (points.new_full((), bound, dtype=torch.float64) for bound in bounds)
        is_valid = low.isfinite() & high.isfinite() & (low <= high)
        aten._assert_async.msg(is_valid, "the range of the bins is not finite, or is reversed")
        margin = (low == high) / 2
        edges.append(torch.linspace(low - margin, high + margin, count + 1, dtype=points.dtype))
    return edges


def _extent(values: Tensor) -> tuple[Tensor, Tensor]:
    """From 0 to 1 if there are no values."""
    low = torch.constant_pad_nd(values, (0, 1), math.inf).amin()
    high = torch.constant_pad_nd(values, (0, 1), -math.inf).amax()
    return torch.where(low > high, 0, low), torch.where(low > high, 1, high)


@decomposition(aten._histogramdd_from_bin_tensors.default)
def count_between(
    points: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    columns = points.reshape(math.prod(points.shape[:-1]), len(edges)).unbind(1)
    if weight is not None:
        for size, expected in zip(weight.shape, points.shape[:-1], strict=False):
            torch._check(size == expected, lambda: "each point needs one weight")
    amounts = torch.ones_like(columns[0]) if weight is None else weight.flatten()
    places: list[Tensor | None] = []
    volumes = points.new_ones(())
    for values, own in zip(columns, edges, strict=True):
        amounts = torch.where((values >= own[0]) & (values <= own[-1]), amounts, 0)
        # The last bin holds its upper edge too.
        places.append((torch.searchsorted(own, values, right=True) - 1).clamp(0, own.shape[0] - 2))
        volumes = volumes.unsqueeze(-1) * own.diff()
    counts = aten.index_put(torch.zeros_like(volumes), places, amounts, True)
    return counts / counts.sum() / volumes if density else counts


@decomposition(aten._histogramdd_from_bin_cts.default)
def count_evenly(points: Tensor, bins: Sequence[int], *, range: Any = None, **how: Any) -> Tensor:
    return count_between(points, even_edges(points, bins, range=range), **how)


@decomposition(aten.histogram.bin_ct, aten.histogram.bins_tensor)
def histogram(x: Tensor, bins: Any = 100, *, range: Any = None, **how: Any) -> tuple[Tensor, ...]:
    points = x.unsqueeze(-1)
    edges = [bins.clone()] if isinstance(bins, Tensor) else even_edges(points, [bins], range=range)
    return count_between(points, edges, **how), *edges


for _op in [op for op in DECOMPOSITIONS if "histogram" in str(op)]:
    shapes_for_dynamic_sizes(_op)(DECOMPOSITIONS[_op])
