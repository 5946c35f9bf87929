"""Cuts a joint graph into forward and backward, and chooses how the saved tensors are stored."""

from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils import _pytree as pytree

from lowering.capture.composites import markers
from lowering.capture.graphs import editing
from lowering.integrations.dynamo import layout, nodes

aten = torch.ops.aten

_SETTINGS = {
    # A product packs its factor in a pass of its own, which can as well compute it again.
    "ban_recompute_materialized_backward": False,
    "recompute_views": True,
}
_CONVOLUTIONS = (aten.conv1d, aten.conv2d, aten.conv3d, aten.convolution)


def cut(joint: fx.GraphModule, inputs: Any, **settings: Any) -> tuple[fx.GraphModule, ...]:
    saved_by_eager = _inputs_that_eager_saves(joint.graph)
    with config.patch(_SETTINGS):
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **settings)
    for node in filter(markers.is_marker, list(backward.graph.nodes)):
        backward.graph.erase_node(node)
    backward.graph.eliminate_dead_code()
    output: Any = forward.graph.output_node()
    count, images = settings["num_fwd_outputs"], _images(forward.graph)
    shown, saved = list(output.args[0][:count]), list(output.args[0][count:])
    taken = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    bases = [nodes.base_of(x) for x in (*shown, *saved) if isinstance(x, fx.Node)]
    for position, node in enumerate(saved):
        base = nodes.base_of(node)
        if base.op == "placeholder" and not nodes.is_number(node):
            if base.name not in saved_by_eager or nodes.is_overwritten(base):
                saved[position] = _copy_of(node)
        elif node in images and node is base and bases.count(node) == 1 and node.name in taken:
            order = (0, *range(2, nodes.fake_of(node).dim()), 1)
            node.meta[layout.STORED] = taken[node.name].meta[layout.STORED] = order
    output.args = ((*shown, *saved),)
    return forward, backward


def _inputs_that_eager_saves(joint: fx.Graph) -> set[str]:
    """The caller may overwrite any other before the backward pass, which must not see that."""
    backward = [x for x in joint.nodes if x.meta.get("partitioner_tag") == "is_backward"]
    return {nodes.base_of(source).name for node in backward for source in node.all_input_nodes}


def _copy_of(node: fx.Node) -> fx.Node:
    first_op = next(x for x in node.graph.nodes if x.op != "placeholder")
    with node.graph.inserting_after(first_op.prev if node.op == "placeholder" else node):
        return editing.add_call(node, aten.clone.default, node)


def _images(graph: fx.Graph) -> set[fx.Node]:
    """The tensors that compiled code is likely to have with their channels last."""
    images = set()
    for node in graph.nodes:
        follows = any(x in images and _ranks(x) == _ranks(node) for x in node.all_input_nodes)
        if editing.packet(node) in _CONVOLUTIONS or (follows and not nodes.viewed(node)):
            images.add(node)
    return images


def _ranks(node: fx.Node) -> set[int]:
    return {x.dim() for x in pytree.tree_leaves(nodes.fake_of(node)) if torch.is_tensor(x)}
