"""Cuts a joint graph into forward and backward, and chooses how the saved tensors are stored."""

import collections
import itertools
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import CheckpointPolicy

from lowering.capture.composites import markers
from lowering.capture.graphs import editing
from lowering.integrations.dynamo import layout, nodes, tying

aten = torch.ops.aten

_SETTINGS = {
    # A product packs its factor in a pass of its own, which can as well compute it again.
    "ban_recompute_materialized_backward": False,
    "recompute_views": True,
}
_CONVOLUTIONS = (aten.conv1d, aten.conv2d, aten.conv3d, aten.convolution, aten.convolution_backward)
_PRODUCTS = (aten.convolution_backward, aten.mm, aten.bmm, aten.embedding_dense_backward)
_MOST_CUTS = 4  # Each costs a compile.
_SLACK_BYTES = 4 << 20


def cut(joint: fx.GraphModule, inputs: Any, **settings: Any) -> tuple[fx.GraphModule, ...]:
    saved_by_eager = _inputs_that_eager_saves(joint.graph)
    for node in filter(_enlarges, joint.graph.nodes):
        node.meta = {"recompute": CheckpointPolicy.PREFER_RECOMPUTE, "ac_graph_id": 0} | node.meta
    # Even in a checkpoint: a second draw would be slow, and be held just as long.
    draws = [*filter(nodes.is_random, joint.graph.nodes)]
    for node in draws:
        node.meta = node.meta | {"recompute": CheckpointPolicy.MUST_SAVE}
    # PyTorch's search for repeats knows only some random ops, and would merge the others.
    with config.patch(_SETTINGS | {"cse": not draws}):
        forward, backward = min_cut_rematerialization_partition(joint, inputs, **settings)
    backward.graph.eliminate_dead_code(_has_effect_in_backward)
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
            node.meta[layout.STORED] = taken[node.name].meta[layout.STORED] = _channels_last(node)
    output.args = ((*shown, *saved),)
    tying.add_rows_in_place(backward.graph)
    _cut_to_free_memory(backward.graph)
    return forward, backward


def _enlarges(node: fx.Node) -> bool:
    """Whether it is a resize that makes more pixels, or joins one. That costs little to repeat."""
    if node.target is aten.cat.default:
        return any(map(_enlarges, node.all_input_nodes))
    if not (str(node.target).startswith("aten.") and str(node.target).endswith(".vec")):
        return False
    return layout.count_bytes(node) > layout.count_bytes(node.all_input_nodes[0])


def _has_effect_in_backward(node: fx.Node) -> bool:
    """The cut leaves a copy there of each marker and draw of the forward that it could run."""
    is_forward = node.meta.get("partitioner_tag") != "is_backward"
    return node.is_impure() and not (
        is_forward and (markers.is_marker(node) or nodes.is_random(node))
    )


def _inputs_that_eager_saves(joint: fx.Graph) -> set[str]:
    """The caller may overwrite any other before the backward pass, which must not see that."""
    backward = [x for x in joint.nodes if x.meta.get("partitioner_tag") == "is_backward"]
    return {nodes.base_of(source).name for node in backward for source in node.all_input_nodes}


def _copy_of(node: fx.Node) -> fx.Node:
    first_op = next(x for x in node.graph.nodes if x.op != "placeholder")
    with node.graph.inserting_after(first_op.prev if node.op == "placeholder" else node):
        return editing.add_call(node, aten.clone.default, node)


def _cut_to_free_memory(backward: fx.Graph) -> None:
    """A call holds all its operands and results, so saved tensors can go only between calls."""
    body = [node for node in backward.nodes if node.op == "call_function"]
    results = {nodes.base_of(x) for x in backward.output_node().all_input_nodes}
    inputs = [x for x in backward.find_nodes(op="placeholder") if not x.name.startswith("primals")]
    last_users = {nodes.base_of(x): node for node in body for x in node.all_input_nodes}
    freed = collections.Counter[fx.Node | None]()
    for node in inputs:
        freed[last_users.get(node)] += layout.count_bytes(node)
    # Before each product: the bytes that are still saved, and those of the gradients so far.
    whole = freed.total()
    places: list[tuple[fx.Node, int, int]] = []
    saved, made = whole, 0
    for node in body:
        if not places or editing.packet(node) in _PRODUCTS:
            places.append((node, saved, made))
        saved -= freed[node]
        # A larger gradient could not take the place of any.
        if node in results and layout.count_bytes(node) <= whole:
            made += layout.count_bytes(node)
    places.append((backward.output_node(), saved, made))
    spans = list(itertools.pairwise(places))
    limit = max((start[1] + end[2] for start, end in spans), default=0)
    while True:
        limit += max(_SLACK_BYTES, limit // 32)
        cuts, held = list[fx.Node](), places[0][1]
        for (node, saved, _), (*_, made) in spans:
            if held + made > limit:
                cuts, held = [*cuts, node], saved
        if len(cuts) <= _MOST_CUTS:
            break
    for node in cuts:
        node.prev.meta = {**node.prev.meta, nodes.CUT: True}
    for node in _images(backward) - results if cuts else ():
        if node.op != "placeholder" and torch.is_tensor(nodes.fake_of(node)):
            node.meta = {**node.meta, layout.STORED: _channels_last(node)}


def _channels_last(node: fx.Node) -> layout.Order:
    rank = nodes.fake_of(node).dim()
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def _images(graph: fx.Graph) -> set[fx.Node]:
    """The tensors that compiled code is likely to have with their channels last."""
    images = set()
    for node in graph.nodes:
        follows = any(x in images and _rank(x) == _rank(node) for x in node.all_input_nodes)
        is_stated = layout.STORED in node.meta or editing.packet(node) in _CONVOLUTIONS
        if is_stated or (follows and not nodes.viewed(node)):
            images.add(node)
    return images


def _rank(node: fx.Node) -> int:
    ranks = [x.dim() for x in pytree.tree_leaves(nodes.fake_of(node)) if torch.is_tensor(x)]
    return max(ranks, default=0)
