"""Keeps eager's memory layout for the few ops that can see it, such as `as_strided`."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch._prims_common import is_contiguous_or_false

from lowering.capture.origin import Origin

aten = torch.ops.aten

_READS = (aten.as_strided, aten.as_strided_copy)
_SEE_LAYOUT = (*_READS, aten.as_strided_, aten.as_strided_scatter, aten.resize_, aten.resize_as_)


def memory_order(fake: torch.Tensor) -> list[int] | None:
    """The axes from outermost to innermost, or None if elements overlap or have gaps."""
    if is_contiguous_or_false(fake):
        return list(range(fake.ndim))
    shape, strides = (
        [n.node.hint if isinstance(n, torch.SymInt) else n for n in numbers]
        for numbers in (fake.shape, fake.stride())
    )
    if None in (*shape, *strides):
        return None
    order = sorted(range(fake.ndim), key=lambda axis: -strides[axis])
    like = torch.empty_strided(shape, strides, device="meta")
    return order if like.permute(order).is_contiguous() else None


def pin(graph: fx.Graph) -> None:
    """Makes such ops read the tensor that owns the memory, laid out as it is in eager.

    A decomposition may give its result other strides than the op that it replaces.
    """
    for node in filter(_sees_layout, list(graph.nodes)):
        view: Any = node.args[0]
        owner, offset = _owner(view), view.meta["val"].storage_offset()
        if owner is not view and node.target.overloadpacket in _READS and isinstance(offset, int):
            given = node.args[3] if len(node.args) > 3 else node.kwargs.get("storage_offset")
            node.args = (owner, *node.args[1:3], offset if given is None else given)
            node.kwargs = {}
        if _is_fresh(owner) and (order := memory_order(owner.meta["val"])) is not None:
            _lay_out(owner, order)


def inputs_seen(module: fx.GraphModule) -> Iterator[tuple[fx.Node, bool]]:
    """The placeholders whose strides reach such an op, and whether it sees their memory itself."""
    users = [node for node in module.graph.nodes if _sees_layout(node)]
    owners = {_owner(node.all_input_nodes[0]) for node in users}
    reached = {node.all_input_nodes[0] for node in users}
    for node in module.graph.find_nodes(op="get_attr"):
        inner = operator.attrgetter(node.target)(module)
        if isinstance(inner, fx.GraphModule) and any(inputs_seen(inner)):
            reached.update(node.users)
            owners.update(_owner(x) for user in node.users for x in user.all_input_nodes)
    for node in reversed(module.graph.nodes):
        if node in reached:
            reached.update(x for x in node.all_input_nodes if _storage(x) or x.op != "placeholder")
            if node.op == "placeholder":
                yield node, node in owners


def _sees_layout(node: fx.Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _SEE_LAYOUT


def _storage(node: fx.Node) -> set[int]:
    fakes = node.meta.get("val")
    listed = fakes if isinstance(fakes, list | tuple) else [fakes]
    return {x.untyped_storage()._cdata for x in listed if isinstance(x, torch.Tensor)}


def _owner(node: fx.Node) -> fx.Node:
    """The earliest tensor of the same dtype that `node` is a view of."""
    owner = node
    while node.all_input_nodes and _storage(node) & _storage(node.all_input_nodes[0]):
        node = node.all_input_nodes[0]
        if getattr(node.meta["val"], "dtype", None) == owner.meta["val"].dtype:
            owner = node
    return owner


def _is_fresh(node: fx.Node) -> bool:
    producer = node.all_input_nodes[0] if node.target is operator.getitem else node
    schema = getattr(producer.target, "_schema", None)
    return schema is not None and all(result.alias_info is None for result in schema.returns)


def _lay_out(node: fx.Node, order: list[int]) -> None:
    users, origin, last = list(node.users), Origin.of(node), node
    steps: list[tuple[Any, tuple[Any, ...], dict[str, Any]]] = [
        (aten.permute.default, (order,), {}),
        (aten.clone.default, (), {"memory_format": torch.contiguous_format}),
        (aten.permute.default, ([order.index(axis) for axis in range(len(order))],), {}),
    ]
    for target, args, kwargs in steps:
        fake = target(last.meta["val"], *args, **kwargs)
        with node.graph.inserting_after(last):
            last = node.graph.call_function(target, (last, *args), kwargs)
        last.meta["val"] = fake
        origin.stamp(last, node)
    for user in users:
        user.replace_input_with(node, last)
