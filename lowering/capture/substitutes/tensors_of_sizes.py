"""Tensors that are made from lists of dynamic sizes, or of tensors that hold one number."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from lowering.capture.substitutes.registry import substitute


def _is_traced(data: Any) -> bool:
    """PyTorch would fix such a size, and read such a tensor's memory."""
    kinds = (Tensor, *torch.types.py_sym_types)
    return not isinstance(data, Tensor) and any(
        isinstance(leaf, kinds) for leaf in pytree.tree_leaves(data)
    )


def _stacked(data: Any, dtype: torch.dtype | None) -> Tensor:
    def convert(item: Any) -> Tensor:
        if isinstance(item, Tensor):
            return item.detach().reshape(()).to(dtype)
        if isinstance(item, list | tuple) and any(map(_holds_tensor, item)):
            return torch.stack(list(map(convert, item)))
        return torch._refs.tensor(item, dtype=dtype)

    dtype = dtype or torch._refs._infer_scalar_type(data)
    return convert(data)


def _holds_tensor(data: Any) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in pytree.tree_leaves(data))


@substitute(torch.tensor)
def tensor(data: Any, **options: Any) -> Tensor:
    if _is_traced(data):
        return _stacked(data, options.get("dtype"))
    return torch.tensor(data, **options)


@substitute(torch.as_tensor)
def as_tensor(data: Any, dtype: torch.dtype | None = None, device: Any = None) -> Tensor:
    return (
        _stacked(data, dtype)
        if _is_traced(data)
        else torch.as_tensor(data, dtype=dtype, device=device)
    )


@substitute(Tensor.new_tensor)
def new_tensor(like: Tensor, data: Any, **options: Any) -> Tensor:
    if _is_traced(data):
        return _stacked(data, options.get("dtype") or like.dtype)
    return like.new_tensor(data, **options)
