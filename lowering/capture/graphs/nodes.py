"""Reads the ATen calls of a graph."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import fx


def calls(module: torch.nn.Module) -> Iterator[fx.Node]:
    """Every ATen call, those under `no_grad` and `autocast` included."""
    for child in module.modules():
        if isinstance(child, fx.GraphModule):
            yield from (n for n in child.graph.nodes if isinstance(n.target, torch._ops.OpOverload))


def named_arguments(node: fx.Node) -> dict[str, Any]:
    target: Any = node.target
    schema = target._schema.arguments
    defaults = {argument.name: argument.default_value for argument in schema}
    return {**defaults, **dict(zip(defaults, node.args, strict=False)), **node.kwargs}
