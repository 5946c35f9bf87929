"""Finite differences along dimensions of dynamic size."""

from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import for_dynamic_sizes

aten = torch.ops.aten


@for_dynamic_sizes(aten.diff.default)
def diff(x: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Any:
    parts = [part for part in (prepend, x, append) if part is not None]
    if n < 1 or not x.ndim or any(part.ndim != x.ndim for part in parts):
        return NotImplemented
    x = torch.cat(parts, dim) if len(parts) > 1 else x
    for _ in range(n):
        later, earlier = aten.slice.Tensor(x, dim, 1), aten.slice.Tensor(x, dim, 0, -1)
        x = later ^ earlier if x.dtype == torch.bool else later - earlier
    return x


@for_dynamic_sizes(*(getattr(aten.gradient, name) for name in aten.gradient.overloads()))
def gradient(x: Tensor, *, spacing: Any = None, dim: Any = None, edge_order: int = 1) -> Any:
    dims = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    steps = spacing if isinstance(spacing, list | tuple) else [spacing] * len(dims)
    is_valid = len(steps) == len(dims) == len({axis % max(x.ndim, 1) for axis in dims})
    if not is_valid or edge_order not in (1, 2) or x.dtype == torch.uint8:
        return NotImplemented
    return [
        _slopes(x.movedim(axis, -1), 1 if step is None else step, edge_order).movedim(-1, axis)
        for axis, step in zip(dims, steps, strict=True)
    ]


def _slopes(y: Tensor, spacing: Any, edge_order: int) -> Tensor:
    """Those of a parabola through three neighbours. `spacing` is a step, or the coordinates."""
    size = y.shape[-1]
    torch._check(size > edge_order, lambda: "each dimension needs more than edge_order elements")
    before, middle, after = (y.narrow(-1, start, size - 2) for start in range(3))
    if isinstance(spacing, Tensor):
        torch._check(spacing.ndim == 1, lambda: "the coordinates must be one-dimensional")
        torch._check(spacing.shape[0] == size, lambda: "each element needs one coordinate")
        gaps = spacing.diff()
        a, b = gaps.narrow(0, 0, size - 2), gaps.narrow(0, 1, size - 2)
        inner = -b / (a * (a + b)) * before + (b - a) / (a * b) * middle + a / (b * (a + b)) * after
    else:
        inner = (after - before) / spacing / 2

    def edge(first: int, inwards: int) -> Tensor:
        places = [first + inwards * i for i in range(edge_order + 1)]
        values = [y.select(-1, place).unsqueeze(-1) for place in places]
        if isinstance(spacing, Tensor):
            a, *more = (gaps.narrow(0, place, 1) for place in places[:-1])
        else:
            a, *more = [spacing] * edge_order
        if not more:
            return (values[1] - values[0]) * inwards / a
        (b,) = more
        weights = -(2 * a + b) / (a * (a + b)), (a + b) / (a * b), -a / (b * (a + b))
        return (weights[0] * values[0] + weights[1] * values[1] + weights[2] * values[2]) * inwards

    return torch.cat([edge(0, 1), inner, edge(-1, -1)], -1)
