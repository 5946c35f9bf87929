"""Decides which weights are packed ahead. The others are read in place, and need no watching."""

import math
from collections.abc import Sequence

import sympy
import torch
from torch import fx

from lowering.capture.graphs import editing
from lowering.integrations.dynamo import nodes

aten = torch.ops.aten

# Up to this many rows, a product takes no longer than reading its weight, as a hash must too.
_FEW_ROWS = 4
_CONVOLUTIONS = (aten.conv1d, aten.conv2d, aten.conv3d, aten.convolution)
_PRODUCTS = (aten.addmm, aten.baddbmm, aten.bmm, aten.linear, aten.matmul, aten.mm, aten._int_mm)
_ELSEWHERE = (
    aten.convolution_backward,
    aten._weight_int8pack_mm,
    aten._transformer_encoder_layer_fwd,
    aten._native_multi_head_attention,
    aten.lstm,
    aten.gru,
    aten.rnn_tanh,
    aten.rnn_relu,
)


def worth_packing(body: Sequence[fx.Node], given: Sequence[fx.Node]) -> list[fx.Node]:
    """Those of `given` from which alone a factor of a large enough product follows."""
    behind = {node: {node} for node in given if nodes.FROZEN in node.meta}
    packed: set[fx.Node] = set()
    for node in body:
        sources = node.all_input_nodes
        if all(source in behind for source in sources):
            behind[node] = set().union(*(behind[source] for source in sources))
        elif _has_many_rows(node):
            factors = (x for x in sources if x in behind and _is_matrix(x))
            packed.update(*(behind[factor] for factor in factors))
    return [node for node in given if node in packed]


def _is_matrix(node: fx.Node) -> bool:
    return torch.is_tensor(fake := nodes.fake_of(node)) and fake.dim() > 1


def _has_many_rows(node: fx.Node) -> bool:
    op = editing.packet(node)
    if op in _PRODUCTS:
        rows = math.prod(nodes.sizes_in(nodes.fake_of(node))[:-1], start=sympy.S.One)
        return bool(rows.free_symbols or rows > _FEW_ROWS)
    return op in (*_CONVOLUTIONS, *_ELSEWHERE) or bool(editing.subgraphs(node))
