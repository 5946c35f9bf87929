"""Gives Dynamo's graph eager's strides where fake tensors get them wrong.

They decide whether a later `reshape` copies, and whether a `view` is allowed.
"""

import contextlib

import torch
from torch import fx

from lowering.capture.functional.real_strides import zeros_like
from lowering.integrations.dynamo import layout, nodes
from lowering.integrations.dynamo.nodes import example_of

_MODULES = ("torch", "torch._C._nn", "torch._C._fft", "torch._C._linalg", "torch.nn.functional")
# After these, the fake value of an earlier node no longer shows its strides.
_IN_PLACE_VIEWS = {"as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "t_", "transpose_"}
_IN_PLACE_VIEWS |= {"unsqueeze_", "swapaxes_", "swapdims_"}


def correct(module: fx.GraphModule) -> None:
    """Runs each of torch's functions that has an operand out of order, on zeros."""
    graph = module.graph
    if any(node.op == "call_method" and node.target in _IN_PLACE_VIEWS for node in graph.nodes):
        return
    orders: dict[fx.Node, layout.Order] = {}
    for node in list(graph.nodes):
        order = _real_order(node, orders) if _is_in_doubt(node, orders) else None
        if order is not None and order != layout.order_of(example_of(node)):
            orders[_lay_out(node, order)] = order
    if orders:
        module.recompile()


def _is_in_doubt(node: fx.Node, orders: dict[fx.Node, layout.Order]) -> bool:
    fake, is_torch = example_of(node), getattr(node.target, "__module__", None) in _MODULES
    if not (is_torch and nodes.is_dense_on_cpu(fake) and fake.dim() > 1 and fake._base is None):
        return False
    operands = [x for x in node.all_input_nodes if torch.is_tensor(example_of(x))]
    return all(nodes.is_dense_on_cpu(example_of(x)) for x in operands) and any(
        x in orders or not layout.is_plain(layout.order_of(example_of(x)) or (1,)) for x in operands
    )


def _real_order(node: fx.Node, orders: dict[fx.Node, layout.Order]) -> layout.Order | None:
    # Zeros may not suit it.
    with contextlib.suppress(Exception), torch.no_grad(), torch.random.fork_rng(devices=()):
        values = {x: zeros_like(example_of(x)) for x in node.all_input_nodes}
        values |= {x: layout.laid_out(values[x], orders[x]) for x in values if x in orders}
        result = nodes.evaluate(node, values)
        given = {x.untyped_storage().data_ptr() for x in values.values() if torch.is_tensor(x)}
        return None if result.untyped_storage().data_ptr() in given else layout.order_of(result)
    return None


def _lay_out(node: fx.Node, order: layout.Order) -> fx.Node:
    with node.graph.inserting_after(node):
        stated = node.graph.call_function(layout.laid_out, (node, order))
    stated.meta.update(node.meta)
    node.replace_all_uses_with(stated, lambda user: user is not stated)
    return stated
