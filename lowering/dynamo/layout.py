"""Strides: compiled code knows only row-major tensors, and eager's may have any order."""

from collections.abc import Sequence
from typing import Any

import torch

Order = tuple[int, ...]  # Dimensions from the outermost in memory to the innermost.


def hints(sizes: Sequence[Any]) -> list[int]:
    """The example's sizes. One that depends on data has none, and export refuses its op anyway."""
    known = [size.node.hint if isinstance(size, torch.SymInt) else size for size in sizes]
    return [2 if size is None else int(size) for size in known]


def order_of(fake: torch.Tensor) -> Order | None:
    """None if the tensor has gaps or overlaps. This adds no guard on a symbolic size."""
    sizes, strides = hints(fake.shape), hints(fake.stride())
    order = sorted(range(fake.dim()), key=lambda dim: (-strides[dim], sizes[dim] == 1))
    dense = _strides(sizes, order)
    is_dense = all(n == 1 or a == b for n, a, b in zip(sizes, strides, dense, strict=True))
    return tuple(order) if is_dense or 0 in sizes else None


def telling_strides(tensor: torch.Tensor) -> list[int]:
    """The strides that are ever multiplied by an index above 0."""
    sizes, strides = hints(tensor.shape), hints(tensor.stride())
    return [] if 0 in sizes else [step for n, step in zip(sizes, strides, strict=True) if n > 1]


def restore(result: torch.Tensor, order: Order) -> torch.Tensor:
    """Undoes `permute(order)` with no copy. Autograd does not take the result for a view."""
    if not result.numel():  # Such a tensor is often made to be filled, and this one cannot grow.
        result = result.clone()
    if order == tuple(range(len(order))):
        return result
    return result.permute([order.index(dim) for dim in range(len(order))]).detach()


def span(tensor: torch.Tensor) -> int:
    """The number of elements in memory from the tensor's first to its last."""
    if tensor.is_contiguous():
        return tensor.numel()
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """Keeps even gaps and overlaps, since strides decide whether `reshape` makes a view."""
    memory = tensor.detach().as_strided((span(tensor),), (1,)).clone()
    return memory.as_strided(tensor.shape, tensor.stride()).detach()


def _strides(sizes: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= sizes[dim]
    return strides
