"""Export reads tensors on the CPU, so a model that is on a GPU is traced through a copy."""

import copy
import dataclasses
from typing import Any

import torch
from torch.utils import _pytree as pytree

from lowering.errors import ArgumentError
from lowering.stages import Source


def on_cpu(source: Source) -> tuple[Source, int | None]:
    """The same model and example without tensors on a GPU, and the index of that GPU if any."""
    held = [x for x in _held_by(source.model) if _gpu_of(x) is not None]
    given = [x for x in pytree.tree_leaves((source.args, source.kwargs)) if _gpu_of(x) is not None]
    indices = sorted({index for x in (*held, *given) if (index := _gpu_of(x)) is not None})
    if not indices:
        return source, None
    if len(indices) > 1:
        raise ArgumentError(
            f"the model and its example are on cuda:{indices[0]} and cuda:{indices[1]}; compiled "
            "code runs on one GPU, so move them there"
        )
    copies = {id(x): _copy(x) for x in (*held, *given)}
    args, kwargs = pytree.tree_map(lambda x: copies.get(id(x), x), (source.args, source.kwargs))
    model = copy.deepcopy(source.model, copies) if held else source.model
    return dataclasses.replace(source, model=model, args=args, kwargs=kwargs), indices[0]


def _gpu_of(value: Any) -> int | None:
    return value.get_device() if isinstance(value, torch.Tensor) and value.is_cuda else None


def _held_by(model: Any) -> list[Any]:
    if not isinstance(model, torch.nn.Module):
        return []
    # Parameters and buffers are in dicts among a module's attributes.
    return [x for module in model.modules() for x in pytree.tree_leaves(vars(module))]


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    copied = tensor.detach().to("cpu", copy=True)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(copied, tensor.requires_grad)
    return copied
