"""Makes a graph show a write through every tensor that shares the memory in the example."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from lowering.calling import sharing
from lowering.calling.sharing import Sharing
from lowering.capture.graphs import constraints
from lowering.errors import UnsupportedError

aten = torch.ops.aten


def join_conflicts(
    order: Sharing, nodes: Sequence[fx.Node], tensors: Sequence[torch.Tensor]
) -> list[tuple[tuple[int, ...], Any]]:
    """Gives `Sharing.ties` for the groups that it joined."""
    groups: list[set[int]] = []
    for pair in order.conflicts(tensors):
        linked = [group for group in groups if group & {*pair}]
        groups = [group for group in groups if group not in linked] + [{*pair}.union(*linked)]
    ties = []
    for group in map(sorted, groups):
        members = [tensors[index] for index in group]
        _join([nodes[index] for index in group], members)
        reals = [torch.view_as_real(x) if x.is_complex() else x for x in members]
        ties.append((tuple(group), sharing.placement(reals)))
    return ties


def _join(nodes: list[fx.Node], tensors: list[torch.Tensor]) -> None:
    first, graph = nodes[0], nodes[0].graph
    if sharing.placement(tensors) is None:
        for node in nodes[1:]:
            node.replace_all_uses_with(first)
        return
    is_dynamic = any(constraints.dynamic_sizes(node.meta["val"]) for node in nodes)
    if is_dynamic or len({tensor.dtype for tensor in tensors}) > 1:
        raise UnsupportedError(
            f"{' and '.join(repr(node.name) for node in nodes)} overlap and the model writes to "
            "them, which needs static shapes and one dtype; pass one tensor and slice it inside"
        )
    lowest = min(tensor.data_ptr() for tensor in tensors)
    offsets = [(tensor.data_ptr() - lowest) // tensor.itemsize for tensor in tensors]
    size = max(at + sharing.span(tensor) for at, tensor in zip(offsets, tensors, strict=True))
    start = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(start):
        memory = graph.call_function(aten.new_zeros.default, (first, [size]))
    views = []
    for node, tensor, offset in zip(nodes, tensors, offsets, strict=True):
        with graph.inserting_before(start):
            layout = (list(tensor.shape), list(tensor.stride()), offset)
            view = graph.call_function(aten.as_strided.default, (memory, *layout))
            view.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(view, lambda user: user is not memory)
            graph.call_function(aten.copy_.default, (view, node))
        views.append(view)
    with graph.inserting_before(graph.output_node()):
        for node, view in zip(nodes, views, strict=True):
            graph.call_function(aten.copy_.default, (node, view))
