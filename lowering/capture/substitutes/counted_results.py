"""Ops for which a size decides the result's rank, or the number of results."""

from collections.abc import Callable
from typing import Any

import torch

from lowering.capture.substitutes.registry import substitute


def _asking_first(squeeze: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """PyTorch keeps a dynamic dimension without a guard. Here that is a branch of the model's."""

    def traced(input: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        named = [*args, *kwargs.values()]
        dims = torch.utils._pytree.tree_leaves(named) if named else range(input.dim())
        for size in (input.shape[dim] for dim in dims if input.dim()):
            if isinstance(size, torch.SymInt) and size.node.has_hint() and size == 1:
                torch._check(size == 1)
        return squeeze(input, *args, **kwargs)

    return traced


for _squeeze in (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_, torch.squeeze_copy):
    substitute(_squeeze)(_asking_first(_squeeze))


@substitute(torch.chunk, torch.Tensor.chunk)
def chunk(input: torch.Tensor, chunks: int, dim: int = 0) -> tuple[torch.Tensor, ...]:
    """A short tensor has fewer chunks. PyTorch would rule those sizes out, and not branch."""
    size = input.shape[dim] if input.dim() else 0
    if not (isinstance(size, torch.SymInt) and size.node.has_hint() and chunks > 0):
        return torch.chunk(input, chunks, dim)
    each, full = (size + chunks - 1) // chunks, chunks - 1
    while full and (full * each >= size) & (size > 0):
        full -= 1
    return tuple(input.split_with_sizes([*[each] * full, size - full * each], dim))
