"""Takes torchao's weights apart, since a partition's operands must be plain tensors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx
from torch.nn import functional
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from lowering.integrations.dynamo import nodes

_LAYERS = (functional.linear, functional.conv2d, functional.embedding)
_WEIGHT = 1  # Its position among the arguments of each of those.


def take_apart(original: fx.Graph) -> tuple[fx.Graph, Callable[[Sequence[Any]], list[Any]]]:
    """A graph that also takes the parts of each weight, and a function that extends a call so."""
    if not any(map(_is_quantized, original.find_nodes(op="placeholder"))):
        return original, list
    graph = fx.Graph(original.owning_module)  # Dynamo goes on using its own.
    graph.output(graph.graph_copy(original, {}))
    placeholders = graph.find_nodes(op="placeholder")
    last, added = placeholders[-1], []
    for position, weight in enumerate(placeholders):
        layers = [user for user in weight.users if _is_layer_of(weight, user)]
        if not (layers and _is_quantized(weight)):
            continue
        example, parts = nodes.example_of(weight), []
        for name in example.__tensor_flatten__()[0]:
            with graph.inserting_after(last):
                last = graph.placeholder(f"{weight.name}_{name}")
            nodes.mark_weight(last, getattr(example, name))
            parts.append(last)
            added.append((position, name))
        for layer in layers:
            layer.target = _taking_parts(layer.target, example)
            layer.update_arg(_WEIGHT, parts)
    return graph, lambda args: [*args, *(getattr(args[index], name) for index, name in added)]


def _is_layer_of(weight: fx.Node, user: fx.Node) -> bool:
    return user.target in _LAYERS and user.args[_WEIGHT : _WEIGHT + 1] == (weight,)


def _is_quantized(weight: fx.Node) -> bool:
    """Another library's subclass may do more than compute, such as count its calls."""
    example: Any = nodes.example_of(weight)
    return (
        type(example).__module__.startswith("torchao.")
        and nodes.is_weight(weight)
        and not example.requires_grad
        and is_traceable_wrapper_subclass(example)
    )


def _taking_parts(layer: Any, example: Any) -> Callable[..., torch.Tensor]:
    kind, shape, strides = type(example), example.shape, example.stride()
    names, settings = example.__tensor_flatten__()

    @functools.wraps(layer)
    def call(x: torch.Tensor, parts: Sequence[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        named = dict(zip(names, parts, strict=True))
        return layer(x, kind.__tensor_unflatten__(named, settings, shape, strides), *args, **kwargs)

    return call
