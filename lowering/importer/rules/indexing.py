"""Ops that read at positions held in tensors. Indices are checked at run time."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch

from lowering.stablehlo import hlo, kinds, masks, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where

_MASKS = (torch.bool, torch.uint8)


def checked(op: Call, index: Tensor, size: Size, what: str, *, wraps: bool = False) -> Tensor:
    """`index` as i64, counted from the start."""
    index = index.to(torch.int64)
    limit = size if isinstance(size, int) else "size"
    low = f"-{limit}" if wraps else 0
    op.check(
        (index >= (-size if wraps else 0)) & (index < size),
        f"index out of bounds for {what}; every index must be in [{low}, {limit})",
    )
    return where(index < 0, index + size, index) if wraps else index


def checked_for(op: Call, index: Tensor, x: Tensor, axis: int, *, wraps: bool = False) -> Tensor:
    return checked(op, index, x.shape[axis], f"dimension {axis}", wraps=wraps)


def require_elements(op: Call, x: Tensor, axes: Iterable[int]) -> None:
    """For an op that brings its own positions into range, which an empty axis does not have."""
    for axis in axes:
        op.require(x.shape[axis] >= 1, f"dimension {axis} of its input must not be empty")


def at_least_1d(x: Tensor) -> Tensor:
    return x.reshape(x.shape or (1,))


def flat(x: Tensor) -> Tensor:
    return x.reshape([sizes.product(x.shape)])


def elementwise_indices(op: Call, x: Tensor, axis: int, index: Tensor) -> dict[int, Tensor]:
    """What `index` means to `torch.gather` and `torch.scatter`."""
    for other, size in enumerate(index.shape):
        if other != axis:
            op.builder.facts.require(size <= x.shape[other])
    # Where an index was expanded to whole rows, it picks those.
    repeated = _repeated_axes(index)
    for last in range(index.rank - 1, axis, -1):
        size = index.shape[last]
        if last not in repeated or size != x.shape[last] or not op.builder.facts.holds(size >= 1):
            break
        index = hlo.narrow(index, last, 0, 1).reshape(index.shape[:last])
    return hlo.along(checked_for(op, index, x, axis), axis)


def _repeated_axes(x: Tensor) -> set[int]:
    kind, op = kinds.producer(x.value)
    if not kind.endswith("broadcast_in_dim"):
        return set()
    sources = zip(op.attributes["broadcast_dimensions"], op.operands[0].type.shape, strict=True)
    return set(range(x.rank)) - {axis for axis, size in sources if size != 1}


def position_of(axes: Collection[int]) -> int:
    """Where advanced indexing puts the indices' shape: in front, unless they are adjacent."""
    return min(axes) if max(axes) - min(axes) + 1 == len(axes) else 0


@rule("embedding")
def embedding(op: Call, table: Tensor, index: Tensor, *_: Any) -> Tensor:
    return hlo.take(table, 0, checked(op, index, table.shape[0], "the embedding table"))


@rule("index_select")
def index_select(op: Call, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x, axis = at_least_1d(x), x.axis(dim)
    return hlo.take(x, axis, checked_for(op, index, x, axis)).reshape(op.shape)


@rule("take")
def take(op: Call, x: Tensor, index: Tensor) -> Tensor:
    x = flat(x)
    return hlo.take(x, 0, checked(op, index, x.shape[0], "the flattened tensor", wraps=True))


@rule("gather")
def gather(op: Call, x: Tensor, dim: int, index: Tensor, *_: Any) -> Tensor:
    x = at_least_1d(x)
    indices = elementwise_indices(op, x, x.axis(dim), at_least_1d(index))
    return hlo.gather(x, indices, 0).reshape(op.shape)


def by_first_axis(entries: Sequence[Tensor | None]) -> Iterator[tuple[int, Tensor]]:
    """A mask indexes as many axes as it has."""
    axis = 0
    for entry in entries:
        is_mask = entry is not None and entry.dtype in _MASKS
        if entry is not None:
            yield axis, entry.to(torch.bool) if is_mask else entry
        axis += entry.rank if entry is not None and is_mask else 1


@rule("index.Tensor", "_unsafe_index.Tensor")
def index(op: Call, x: Tensor, entries: list[Tensor | None]) -> Tensor:
    indices: dict[int, Tensor] = {}
    for first, entry in by_first_axis(entries):
        if entry.dtype == torch.bool:
            mask = entry.assume_shape(x.shape[first : first + entry.rank])
            indices.update(enumerate(masks.coordinates(mask), first))
        else:
            indices[first] = checked_for(op, entry, x, first, wraps=True)
    return hlo.gather(x, indices, position_of(indices))
