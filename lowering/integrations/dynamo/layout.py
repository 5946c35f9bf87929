"""Strides: compiled code knows only row-major tensors, and eager's may have any order."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from lowering.calling.sharing import span

Order = tuple[int, ...]  # Dimensions from the outermost in memory to the innermost.


def hints(sizes: Sequence[Any]) -> list[int]:
    """The example's sizes. One that depends on data has none, and counts as 2."""

    def hint(size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return int(size)
        expr, known = size.node.expr, size.node.shape_env.backed_var_to_val
        return int(expr.xreplace({symbol: known.get(symbol, 2) for symbol in expr.free_symbols}))

    return list(map(hint, sizes))


def order_of(fake: torch.Tensor) -> Order | None:
    """None if the tensor has gaps or overlaps. This adds no guard on a symbolic size."""
    sizes, strides = hints(fake.shape), hints(fake.stride())
    order = sorted(range(fake.dim()), key=lambda dim: (-strides[dim], sizes[dim] == 1))
    dense = _strides(sizes, order)
    is_dense = all(n == 1 or a == b for n, a, b in zip(sizes, strides, dense, strict=True))
    return tuple(order) if is_dense or 0 in sizes else None


def _telling_strides(tensor: torch.Tensor) -> list[int]:
    """The strides that are ever multiplied by an index above 0."""
    sizes, strides = hints(tensor.shape), hints(tensor.stride())
    return [] if 0 in sizes else [step for n, step in zip(sizes, strides, strict=True) if n > 1]


def prediction(fake: torch.Tensor) -> Callable[[torch.Tensor], bool]:
    """Tests a real tensor for the fake's strides. With sizes from data, only their order counts."""
    if free_unbacked_symbols(fake):
        order = order_of(fake)
        return lambda real: order is None or real.permute(order).is_contiguous()
    strides = _telling_strides(fake)
    return lambda real: _telling_strides(real) == strides


def restore(result: torch.Tensor, order: Order) -> torch.Tensor:
    """Undoes `permute(order)` with no copy. Autograd does not take the result for a view."""
    if not result.numel():  # Such a tensor is often made to be filled, and this one cannot grow.
        result = result.clone()
    if order == tuple(range(len(order))):
        return result
    return result.permute([order.index(dim) for dim in range(len(order))]).detach()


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
