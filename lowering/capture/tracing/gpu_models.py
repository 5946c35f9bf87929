"""Export reads tensors on the CPU, so a model that is on a GPU is traced through a copy."""

import copy
from typing import Any

import torch
from torch.utils import _pytree as pytree

from lowering.calling.torch_tensors import CPU
from lowering.capture.patches.containers import seeing_into_caches
from lowering.capture.tracing.trace import as_module
from lowering.errors import ArgumentError
from lowering.program.source import Source


def on_cpu(source: Source) -> tuple[Source, int | None]:
    """The same model and example without tensors on a GPU, and the index of that GPU if any."""
    example = source.args, source.kwargs
    with seeing_into_caches():
        held, given = _held_by(source.model), pytree.tree_leaves(example)
    indices = sorted({index for x in (*held, *given) if (index := _gpu_of(x)) is not None})
    if not indices:
        return source, None
    if len(indices) > 1:
        raise ArgumentError(
            f"the model and its example are on cuda:{indices[0]} and cuda:{indices[1]}; compiled "
            "code runs on one GPU, so move them there"
        )
    copies = _copy_all([*held, *given])
    try:
        args, kwargs = copy.deepcopy(example, copies)
        model = copy.deepcopy(source.model, copies) if held else source.model
    except (TypeError, RuntimeError) as error:
        raise ArgumentError(
            f"a model on a GPU is traced through a copy, and this one cannot be copied ({error}); "
            "compile it while it and its example are on the CPU"
        ) from error
    return Source(model, args, kwargs, _resolve_shapes(source), source.shapes), indices[0]


def _gpu_of(value: Any) -> int | None:
    return value.get_device() if isinstance(value, torch.Tensor) and value.is_cuda else None


def _held_by(model: Any) -> list[Any]:
    owner = getattr(model, "__self__", model)
    if not isinstance(owner, torch.nn.Module):
        return []
    # Parameters and buffers are in dicts among a module's attributes.
    return [x for module in owner.modules() for x in pytree.tree_leaves(vars(module))]


def _copy_all(values: list[Any]) -> dict[int, Any]:
    """A memo for `copy.deepcopy`."""
    copies: dict[int, Any] = {}
    storages: dict[int, torch.UntypedStorage] = {}
    for value in values:
        if isinstance(value, torch.device):
            copies[id(value)] = CPU
        elif isinstance(value, torch.Tensor):
            copies[id(value)] = value if _gpu_of(value) is None else _copy(value, storages)
    return copies


def _copy(tensor: torch.Tensor, storages: dict[int, torch.UntypedStorage]) -> torch.Tensor:
    """Tensors that share memory still do, since a write to one shows in the others."""
    plain = tensor.detach()
    is_plain = type(plain) is torch.Tensor and plain.layout == torch.strided
    if is_plain and not (plain.is_conj() or plain.is_neg()):
        storage = plain.untyped_storage()
        if storage.data_ptr() not in storages:
            whole = plain.new_empty(0, dtype=torch.uint8).set_(storage)
            storages[storage.data_ptr()] = whole.to(CPU, copy=True).untyped_storage()
        copied = plain.new_empty(0, device=CPU).set_(
            storages[storage.data_ptr()], plain.storage_offset(), plain.shape, plain.stride()
        )
    else:
        copied = plain.to(CPU, copy=True)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(copied, tensor.requires_grad)
    return copied


def _resolve_shapes(source: Source) -> Any:
    """A `ShapesCollection` knows the example's tensors by their identity."""
    if not isinstance(source.dynamic_shapes, torch.export.ShapesCollection):
        return source.dynamic_shapes
    with seeing_into_caches():
        return source.dynamic_shapes.dynamic_shapes(
            as_module(source.model), source.args or (), source.kwargs
        )
