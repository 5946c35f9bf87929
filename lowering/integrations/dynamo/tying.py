"""Adds an embedding's gradient into that of the layer which shares its table, row by row."""

from typing import Any

import torch
from torch import fx

from lowering.integrations.dynamo import nodes
from lowering.program.origin import Origin

aten = torch.ops.aten


def add_rows_in_place(backward: fx.Graph) -> None:
    """Autograd would fill a table with zeros for those rows, and make a third for the sum."""
    for rows in backward.find_nodes(
        op="call_function", target=aten.embedding_dense_backward.default
    ):
        total, *others = rows.users
        is_sum = total.target is aten.add.Tensor and len(total.all_input_nodes) == 2
        if others or not is_sum or total.kwargs or rows.args[-1]:
            continue
        (table,) = set(total.all_input_nodes) - {rows}
        if _type_of(table) != _type_of(rows) or nodes.fake_of(rows).dtype != torch.float32:
            continue
        _compute_just_before(table, total)
        with backward.inserting_before(total):
            total.replace_all_uses_with(_with_rows(table, rows))
        backward.erase_node(total)
        backward.erase_node(rows)


def _type_of(node: fx.Node) -> Any:
    fake = nodes.fake_of(node)
    return fake.dtype, nodes.sizes_in(fake)


def _compute_just_before(node: fx.Node, user: fx.Node) -> None:
    """So that one partition has both, which may then overwrite the table."""
    if len(node.users) == 1 and (nodes.viewed(node) or node.target is aten.mm.default):
        user.prepend(node)
        if source := nodes.viewed(node):
            _compute_just_before(source, node)


def _with_rows(table: fx.Node, rows: fx.Node) -> fx.Node:
    def call(op: Any, *args: Any) -> fx.Node:
        node = rows.graph.call_function(op, args)
        node.meta["val"] = op(*fx.map_arg(args, nodes.fake_of))
        Origin.of(rows).stamp(node, like=rows)
        return node

    gradient, indices, _, padding, _ = rows.args
    is_padding = call(aten.unsqueeze.default, call(aten.eq.Scalar, indices, padding), -1)
    values = call(aten.masked_fill.Scalar, gradient, is_padding, 0)
    return call(aten.index_put.default, table, [indices], values, True)
