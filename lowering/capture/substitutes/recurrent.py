"""Recurrent layers under autocast, which a decomposition no longer sees."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from lowering.capture.decompositions.recurrent import CELLS
from lowering.capture.substitutes.registry import substitute


def with_autocast_types(cell: str, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not torch.is_autocast_enabled("cpu") or args[0].dtype == torch.float64:
        return getattr(torch, cell)(*args, **kwargs)
    wide = pytree.tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, args)
    is_packed = isinstance(args[1], Tensor) and not args[1].is_floating_point()
    states = pytree.tree_leaves(args[1 + is_packed])
    # Autocast narrows only the products, so a state that each step mixes in keeps its type.
    narrow = torch.get_autocast_dtype("cpu")
    mixed = torch.promote_types(narrow, states[-1].dtype)
    if cell != "lstm":
        types = [mixed if cell == "gru" else narrow] * 2
    elif states[0].shape[-1] != states[1].shape[-1]:
        types = [narrow, narrow, mixed]
    else:
        types = [mixed if is_packed else narrow] * 3  # Eager has one kernel for a padded batch.
    return tuple(x.to(to) for x, to in zip(getattr(torch, cell)(*wide), types, strict=True))


for _cell in CELLS:
    substitute(getattr(torch, _cell))(functools.partial(with_autocast_types, _cell))
