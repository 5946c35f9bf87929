"""Strides: compiled code knows only row-major tensors, and eager's may have any order."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from lowering.integrations.dynamo import nodes

Order = tuple[int, ...]  # Dimensions from the outermost in memory to the innermost.

STORED = "lowering_order"  # On a node that only our own code reads: the order that suits it.


def hints(sizes: Sequence[Any]) -> list[int]:
    """The example's sizes. One that depends on data has none, and counts as 2."""

    def hint(size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return int(size)
        expr, known = size.node.expr, size.node.shape_env.backed_var_to_val
        return int(expr.xreplace({symbol: known.get(symbol, 2) for symbol in expr.free_symbols}))

    return list(map(hint, sizes))


def count_bytes(node: fx.Node) -> int:
    """Of its tensor in the example."""
    fake = nodes.fake_of(node)
    return math.prod(hints(fake.shape)) * fake.itemsize if torch.is_tensor(fake) else 0


def order_of(tensor: torch.Tensor) -> Order | None:
    """None if the tensor has gaps or overlaps. This adds no guard on a symbolic size."""
    sizes, strides = hints(tensor.shape), hints(tensor.stride())
    plain = tuple(range(tensor.dim()))
    by_stride = tuple(sorted(plain, key=lambda dim: (-strides[dim], sizes[dim] == 1)))
    for order in (plain, by_stride):
        dense = _strides(sizes, order)
        if 0 in sizes or all(
            n == 1 or a == b for n, a, b in zip(sizes, strides, dense, strict=True)
        ):
            return order
    return None


def stored_order(node: fx.Node) -> Order:
    """In which a partition takes or gives the node's tensor."""
    fake = nodes.fake_of(node)
    return node.meta.get(STORED) or order_of(fake) or tuple(range(fake.dim()))


def inverse(order: Order) -> Order:
    return tuple(order.index(dim) for dim in range(len(order)))


def is_plain(order: Order) -> bool:
    return order == tuple(range(len(order)))


def laid_out(tensor: torch.Tensor, order: Order) -> torch.Tensor:
    """The tensor itself if it is dense in this order, and else a copy that is."""
    stored = tensor.permute(order)
    return tensor if stored.is_contiguous() else stored.contiguous().permute(inverse(order))


def _strides(sizes: Sequence[int], order: Sequence[int]) -> list[int]:
    strides, step = [0] * len(sizes), 1
    for dim in reversed(order):
        strides[dim] = step
        step *= sizes[dim]
    return strides
