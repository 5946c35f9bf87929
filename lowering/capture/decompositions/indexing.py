"""Rare ops that make or use indices."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition, for_dynamic_sizes

aten = torch.ops.aten

for _op in (aten.tril_indices.default, aten.triu_indices.default):
    decomposition(_op)(torch._decomp.decomposition_table[_op])


@decomposition(aten.embedding_renorm.default)
def renormalize_rows(table: Tensor, index: Tensor, limit: float, order: float) -> Tensor:
    index = index.flatten()
    return table.index_put([index], table[index].renorm(order, 0, limit))


def triangle_indices(is_lower: bool, row: Any, col: Any, offset: Any = 0, **options: Any) -> Tensor:
    """`tril_indices` or `triu_indices`, for dynamic sizes."""

    def up_to(n: Any) -> Any:
        return torch.sym_max(n, 0) * (torch.sym_max(n, 0) + 1) // 2

    last = offset if is_lower else offset - 1  # The last diagonal of the lower part.
    lower = up_to(row + last) - up_to(last) - up_to(row + last - col) + up_to(last - col)
    is_below = torch.arange(col) - torch.arange(row).unsqueeze(1) <= last
    mask, count = (is_below, lower) if is_lower else (~is_below, row * col - lower)
    places = torch.nonzero_static(mask, size=torch.sym_max(count, 0))
    return places.T.contiguous().to(options.get("dtype") or torch.int64)


@for_dynamic_sizes(aten.take_along_dim.default)
def take_along(x: Tensor, index: Tensor, dim: int | None = None) -> Any:
    if index.dtype != torch.int64 or (dim is not None and not 0 < x.ndim == index.ndim):
        return NotImplemented
    if dim is None:
        return x.flatten().gather(0, index.flatten())
    x, index = x.movedim(dim, -1), index.movedim(dim, -1)
    others = torch.broadcast_shapes(x.shape[:-1], index.shape[:-1])
    index = (index % x.shape[-1]).expand(*others, -1)
    return x.expand(*others, -1).gather(-1, index).movedim(-1, dim).contiguous()


@for_dynamic_sizes(aten.combinations.default)
def combinations(x: Tensor, r: int = 2, with_replacement: bool = False) -> Any:
    if x.ndim != 1 or r < 1:
        return NotImplemented
    size = x.shape[0]
    steps = torch.arange(size)
    follows = steps.unsqueeze(1) < steps + int(with_replacement)
    is_chosen, count = torch.ones_like(steps, dtype=torch.bool), size
    for chosen in range(1, r):
        is_chosen = is_chosen.unsqueeze(-1) & follows
        left = size + chosen if with_replacement else torch.sym_max(size - chosen, 0)
        count = count * left // (chosen + 1)
    return x[torch.nonzero_static(is_chosen, size=count)]


@for_dynamic_sizes(aten.fill_diagonal_.default)
def fill_diagonal(x: Tensor, value: Any, wrap: bool = False) -> Any:
    if x.ndim != 2 or wrap:
        return NotImplemented
    x.diagonal().fill_(value)
    return x


@decomposition(aten._unsafe_masked_index.default)
def masked_index(x: Tensor, mask: Tensor, indices: Sequence[Tensor | None], fill: Any) -> Tensor:
    """One more element along each axis leaves something to read where that axis is empty."""
    places = list(indices)
    for axis, index in enumerate(indices):
        if index is not None:
            size = x.shape[axis]
            index = index.clamp(-size, size - 1)
            places[axis] = torch.where(index < 0, index + size, index)
            x = torch.constant_pad_nd(x, [0, 0] * (x.ndim - 1 - axis) + [0, 1], fill)
    return aten.index.Tensor(x, places).masked_fill(~mask, fill)
