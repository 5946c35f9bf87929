"""Replaces each repetition in a decomposed graph by a copy of the layer that it repeats."""

import dataclasses
from typing import Any

import torch
from torch import fx

from lowering.capture.graphs import editing
from lowering.capture.repeats import ops
from lowering.program import origin
from lowering.program.origin import Origin

_COPIES_OF_LITERALS = (torch.ops.aten.lift_fresh_copy.default, torch.ops.aten.clone.default)


@dataclasses.dataclass
class _Layer:
    path: str
    nodes: list[fx.Node] = dataclasses.field(default_factory=list)


def splice(module: fx.GraphModule) -> None:
    graph = module.graph
    found = [x for x in editing.all_nodes(module) if x.target in (ops.NOTE, ops.REPEAT)]
    if any(node.graph is not graph for node in found):
        raise ops.Unrepeatable("a layer is in a branch")
    layers = _find_layers(graph) if found else {}
    for node in found:
        if node.target is ops.REPEAT:
            _copy_layer(layers, node)
    for node in found:
        if node.target is ops.NOTE:
            graph.erase_node(node)


def _find_layers(graph: fx.Graph) -> dict[int, _Layer]:
    layers: dict[int, _Layer] = {}
    current = None
    for node in graph.nodes:
        tape, path, role = node.args[:3] if node.target is ops.NOTE else (0, "", "")
        if role == ops.BEGIN:
            current = layers[tape] = _Layer(path)
        elif role == ops.END:
            current = None
        elif current is not None:
            current.nodes.append(node)
    return layers


def _is_shared(node: fx.Node) -> bool:
    """Whether it is a size, or a number in the code that an op has made a tensor of."""
    is_literal = all(user.target in _COPIES_OF_LITERALS for user in node.users)
    is_literal &= node.op == "placeholder" and "lifted_tensor" in node.name
    return is_literal or isinstance(node.meta.get("val"), torch.types.py_sym_types)


def _copy_layer(layers: dict[int, _Layer], repetition: fx.Node) -> None:
    arguments: Any = repetition.args
    (tape, path, inputs, like), graph = arguments, repetition.graph
    layer, given = layers[tape], iter(inputs)
    copies: dict[fx.Node, fx.Node] = {}
    taken: dict[fx.Node, fx.Node] = {}

    def copy_of(node: fx.Node) -> fx.Node:
        if node not in copies and not _is_shared(node):
            raise ops.Unrepeatable(f"{layer.path} uses {node.name}, which is not among its inputs")
        return copies.get(node, node)

    for node in layer.nodes:
        if node.target is ops.NOTE:
            values: Any = node.args[3]
            for own, other in zip(values, given, strict=False):
                if taken.setdefault(own, other) is not other:
                    raise ops.Unrepeatable(f"two inputs of {layer.path} have become one")
                copies[own] = other
            continue
        with graph.inserting_before(repetition):
            copies[node] = graph.node_copy(node, copy_of)
        source = Origin.of(node)
        place = path + source.module.removeprefix(layer.path)
        copies[node].meta[origin.KEY] = dataclasses.replace(source, module=place)
    for item in list(repetition.users):
        item.replace_all_uses_with(copy_of(like[item.args[1]]))
        graph.erase_node(item)
    graph.erase_node(repetition)
