"""The one op whose result's rank depends on sizes."""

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


for _squeeze in (torch.squeeze, torch.Tensor.squeeze, torch.Tensor.squeeze_):
    substitute(_squeeze)(_asking_first(_squeeze))
