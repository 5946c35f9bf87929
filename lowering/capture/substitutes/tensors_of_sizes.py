"""Tensors that are made from Python numbers."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from lowering.capture.substitutes.registry import substitute


@substitute(torch.as_tensor)
def as_tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> torch.Tensor:
    """PyTorch keeps sizes dynamic in `torch.tensor`, and would fix them here."""
    if any(isinstance(leaf, torch.types.py_sym_types) for leaf in pytree.tree_leaves(data)):
        return torch._refs.tensor(data, dtype=dtype, device=device)
    return torch.as_tensor(data, dtype=dtype, device=device)


@substitute(torch.Tensor.new_tensor)
def new_tensor(like: torch.Tensor, data: Any, **options: Any) -> torch.Tensor:
    if any(isinstance(leaf, torch.types.py_sym_types) for leaf in pytree.tree_leaves(data)):
        return torch._refs.tensor(data, dtype=options.get("dtype") or like.dtype)
    return like.new_tensor(data, **options)
