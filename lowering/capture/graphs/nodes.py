"""Reads the ATen calls of a graph."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx


def calls(module: torch.nn.Module) -> Iterator[fx.Node]:
    """Every ATen call, those under `no_grad` and `autocast` included."""
    for child in module.modules():
        if isinstance(child, fx.GraphModule):
            yield from (n for n in child.graph.nodes if isinstance(n.target, torch._ops.OpOverload))


def named_arguments(node: fx.Node) -> dict[str, Any]:
    return by_name(node.target, node.args, node.kwargs)


def by_name(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
