"""Ops that copy a view or a whole tensor, where PyTorch has no decomposition for export."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from lowering.capture.decompositions.registry import decomposition, shapes_for_dynamic_sizes

aten = torch.ops.aten

_VIEWS = {
    aten._lazy_clone.default: aten.alias.default,
    aten._reshape_copy.default: aten.reshape.default,
    aten.detach_copy.default: aten.alias.default,
    aten.narrow_copy.default: aten.narrow.default,
    aten.permute_copy.default: aten.permute.default,
    aten.select_copy.int: aten.select.int,
    aten.slice_copy.Tensor: aten.slice.Tensor,
    aten.split_copy.Tensor: aten.split.Tensor,
    aten.unbind_copy.int: aten.unbind.int,
    aten.view_copy.default: aten.reshape.default,
}


def _copy_of(view: Any) -> Any:
    def copy(*args: Any, **kwargs: Any) -> Any:
        views = view(*args, **kwargs)
        return pytree.tree_map(lambda x: x.clone(memory_format=torch.contiguous_format), views)

    return copy


for _copy, _view in _VIEWS.items():
    decomposition(_copy)(_copy_of(_view))
shapes_for_dynamic_sizes(aten.view_copy.default)(_copy_of(aten.reshape.default))


@decomposition(aten._chunk_cat.default)
@shapes_for_dynamic_sizes(aten._chunk_cat.default)
def join_chunks(tensors: Sequence[torch.Tensor], dim: int, count: int) -> torch.Tensor:
    """It always pads, where PyTorch would ask for each tensor whether it has to."""
    parts = []
    for x in tensors:
        torch._check(x.numel() > 0, lambda: "no tensor may be empty")
        axis, length = dim % x.ndim, (x.shape[dim] + count - 1) // count
        inner = math.prod(x.shape[axis + 1 :])
        rows = x.reshape(*x.shape[:axis], x.shape[axis] * inner)
        rows = torch.constant_pad_nd(rows, (0, (length * count - x.shape[axis]) * inner))
        parts.append(rows.unflatten(-1, (count, length * inner)))
    return torch.cat(parts, -1)
