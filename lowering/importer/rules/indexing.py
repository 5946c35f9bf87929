"""Ops that read at positions held in tensors. Indices are checked at run time."""

from typing import Any

import torch

from lowering.importer import hlo
from lowering.importer.registry import Call, Refusal, rule
from lowering.importer.sizes import Size
from lowering.importer.tensor import Tensor, where

_MASKS = (torch.bool, torch.uint8)


def _checked(op: Call, index: Tensor, size: Size, what: str, *, wraps: bool = False) -> Tensor:
    """`index` as i64, counted from the start."""
    index = index.to(torch.int64)
    limit = size if isinstance(size, int) else "size"
    low = f"-{limit}" if wraps else 0
    op.check(
        (index >= (-size if wraps else 0)) & (index < size),
        f"index out of bounds for {what}; every index must be in [{low}, {limit})",
    )
    return where(index < 0, index + size, index) if wraps else index


@rule("embedding")
def embedding(op: Call, table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return hlo.take(table, 0, _checked(op, index, table.shape[0], "the embedding table"))


@rule("index_select")
def index_select(op: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x = x.reshape(x.shape or (1,))
    axis = x.axis(dim)
    index = _checked(op, index, x.shape[axis], f"dimension {axis}")
    return hlo.take(x, axis, index).reshape(op.shape)


@rule("gather")
def gather(op: Call, x: Tensor, dim: int, index: Tensor, *_: Any) -> Tensor:
    x, index = x.reshape(x.shape or (1,)), index.reshape(index.shape or (1,))
    axis = x.axis(dim)
    indices = {axis: _checked(op, index, x.shape[axis], f"dimension {axis}")}
    for other, size in enumerate(index.shape):
        if other != axis:
            op.builder.facts.require(size <= x.shape[other])
            indices[other] = op.builder.iota(size).broadcast(index.shape, [other])
    return hlo.gather(x, indices, 0).reshape(op.shape)


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(op: Call, x: Tensor, indices: list[Tensor | None]) -> Tensor:
    given = {axis: entry for axis, entry in enumerate(indices) if entry is not None}
    if any(entry.dtype in _MASKS for entry in given.values()):
        raise Refusal("a boolean mask makes its size depend on the data", "use torch.where")
    checked = {
        axis: _checked(op, entry, x.shape[axis], f"dimension {axis}", wraps=True)
        for axis, entry in given.items()
    }
    are_adjacent = max(given) - min(given) + 1 == len(given)
    return hlo.gather(x, checked, min(given) if are_adjacent else 0)


@rule("index_put")
def index_put(
    op: Call, x: Tensor, indices: list[Tensor | None], value: Tensor, accumulate: bool
) -> Tensor:
    """Only `x[mask] = number`, which needs no scatter."""
    given = [(axis, entry) for axis, entry in enumerate(indices) if entry is not None]
    first, mask = given[0]
    if len(given) > 1 or mask.dtype not in _MASKS or any(size != 1 for size in value.shape):
        raise Refusal("writing at tensor indices is not supported", "use slices or torch.where")
    mask = mask.to(torch.bool).broadcast(x.shape, range(first, first + mask.rank))
    value = value.reshape(()).to(x.dtype)
    return where(mask, x + value if accumulate else value, x)


@rule("unfold")
def unfold(op: Call, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    if not x.rank:
        return x.reshape(op.shape)
    axis = x.axis(dim)
    windows = (op.shape[axis], size)
    starts = (op.builder.iota(windows[0]) * step).broadcast(windows, [0])
    result = hlo.take(x, axis, starts + op.builder.iota(size))
    return result.transpose([*range(axis + 1), *range(axis + 2, result.rank), axis + 1])


@rule("diagonal")
def diagonal(op: Call, x: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    steps = op.builder.iota(op.shape[-1])
    indices = {x.axis(dim1): steps + max(-offset, 0), x.axis(dim2): steps + max(offset, 0)}
    return hlo.gather(x, indices, x.rank - 2)
