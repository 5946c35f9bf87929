"""Turns a write through `expand` or `unfold` into a `put_` on the tensor that they view.

Functionalization undoes these views as their gradients do. That zeroes the elements between the
windows, and adds up the copies of an expanded element.
"""

import itertools
from typing import Any

import torch
from torch import fx

from lowering.capture.functional import layouts
from lowering.capture.functional.writes import CASTS
from lowering.capture.graphs import editing
from lowering.capture.graphs.memory import memories, written_by
from lowering.errors import UnsupportedError
from lowering.program.origin import Origin

aten = torch.ops.aten

_UNDONE_WRONGLY = (
    aten.broadcast_tensors,
    aten.broadcast_to,
    aten.expand,
    aten.expand_as,
    aten.meshgrid,
    aten.unfold,
)
# Only these give the same result in whichever order they reach the copies of one element.
_UNIFORM = (aten.fill_, aten.zero_)
_FOR_ANY_STRIDES: dict[Any, Any] = {
    aten.view.default: aten.reshape.default,
    aten.view_as.default: aten.reshape_as.default,
}


def redirect(root: fx.GraphModule) -> None:
    for node in editing.all_nodes(root):
        for view in written_by(node):
            chain = _chain(view)
            kinds = [editing.packet(step) for step in chain]
            strided = (step for step in chain if editing.packet(step) is aten.as_strided)
            if any(map(_overlaps, strided)):
                raise _refusal(node, "an as_strided view whose elements overlap")
            wrong = [i for i, kind in enumerate(kinds) if i and kind in _UNDONE_WRONGLY]
            if wrong:
                _write_by_position(node, chain[wrong[0] - 1 :])


def _chain(view: fx.Node) -> list[fx.Node]:
    """The views that lead from the owner of the memory to `view`, both included."""
    memory, chain = memories(view), [view]
    while parent := next((x for x in chain[0].all_input_nodes if memory & memories(x)), None):
        chain.insert(0, parent)
    return chain


def _overlaps(view: fx.Node) -> bool:
    """False only if no two elements can be at one address."""
    fake, reach = view.meta["val"], 0
    steps, sizes = layouts.hints(fake.stride()), layouts.hints(fake.shape)
    if None in (*steps, *sizes):
        return True
    for step, size in sorted(zip(steps, sizes, strict=True)):
        if size > 1 and step <= reach:
            return True
        reach += step * (size - 1)
    return False


def _write_by_position(writer: fx.Node, chain: list[fx.Node]) -> None:
    """The same views of a tensor of positions say where each written element belongs."""
    base, view, graph, origin = chain[0], chain[-1], writer.graph, Origin.of(writer)
    if _overlaps(view) and editing.packet(writer) not in _UNIFORM:
        raise _refusal(writer, "a view whose elements overlap")
    sees_memory = any(editing.packet(step) is aten.as_strided for step in chain[1:])
    if sees_memory or view.meta["val"].dtype != base.meta["val"].dtype:
        raise _refusal(writer, "a reinterpretation of an expanded or unfolded tensor")

    def call(target: Any, *args: Any, **kwargs: Any) -> fx.Node:
        node = graph.call_function(target, args, kwargs)
        origin.stamp(node, writer)
        return node

    with graph.inserting_before(writer):
        positions = call(aten.arange.default, call(aten.sym_numel.default, base))
        positions = call(aten.view_as.default, positions, base)
        for parent, step in itertools.pairwise(chain):
            if step.target not in CASTS:
                target, viewed = _FOR_ANY_STRIDES.get(step.target, step.target), positions
                positions = call(target, *step.args, **step.kwargs)
                positions.replace_input_with(parent, viewed)
        copy = call(aten.clone.default, view, memory_format=torch.contiguous_format)
        copy.meta["val"] = view.meta["val"].clone()
    if isinstance(writer.meta.get("val"), torch.Tensor) and memories(writer) == memories(view):
        writer.replace_all_uses_with(view)
        writer.meta["val"] = copy.meta["val"]
    writer.replace_input_with(view, copy)
    with graph.inserting_after(writer):
        call(aten.put_.default, base, positions, copy)


def _refusal(writer: fx.Node, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"cannot lower {Origin.op_name(writer)}{Origin.of(writer).place}: it writes to {what}; "
        "write to a clone, or to the original tensor"
    )
