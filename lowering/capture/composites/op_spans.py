"""Puts a span around each preserved op that has no rule, so that its body is what it becomes."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from lowering.capture.composites import custom_ops, markers
from lowering.capture.composites.markers import Span
from lowering.capture.composites.selection import Request, Selection, functional_form, is_mutable
from lowering.capture.gradients.ops import GRADIENTS
from lowering.capture.graphs import editing
from lowering.capture.graphs.nodes import named_arguments
from lowering.errors import ArgumentError
from lowering.program import contract
from lowering.program.origin import Origin

_VERSION = 1
# A schema spells a default dtype as its number in c10::ScalarType.
_DEFAULT_DTYPES = {3: torch.int32, 4: torch.int64, 5: torch.float16, 6: torch.float32}


def mark_ops(
    program: ExportedProgram, selection: Selection, rules: Collection[str], opaque: dict[str, str]
) -> None:
    """`opaque` has the source nodes that stay custom calls, with the reason. This adds to it."""
    pending = list(editing.all_nodes(program.graph_module))[::-1]
    while pending:
        node = pending.pop()
        if not isinstance(node.target, torch._ops.OpOverload) or markers.is_marker(node):
            continue
        requests, name = selection.match(node), Origin.of(node).node
        for request in requests:
            request.nodes += [name] * (name == node.name)
        body = next((request.body for request in requests if request.body), None)
        if str(functional_form(node.target)) in rules:
            if body is not None:
                raise ArgumentError(
                    f"argument 'preserve': {node.target} has a body already, and back ends rely "
                    "on its meaning; mark your own version with lowering.composite"
                )
        elif not (node.users or is_mutable(node.target)):
            continue
        elif gradient := GRADIENTS.get(node.target):
            traced = custom_ops.trace_below_autograd(node, gradient.compute)
            enclose_op(node, gradient.name)
            custom_ops.splice(program, node, traced, is_given=True)
        elif body is not None or custom_ops.is_custom(node.target):
            pending += reversed(_expand(program, node, body, requests, selection, opaque))
        elif requests:
            enclose_op(node, _name(node, requests))


def _expand(
    program: ExportedProgram,
    node: fx.Node,
    body: Any,
    requests: Sequence[Request],
    selection: Selection,
    opaque: dict[str, str],
) -> list[fx.Node]:
    """Replaces a call by its body, and returns the new nodes."""
    name = Origin.of(node).node
    if name in opaque and body is None:
        return []
    try:
        traced = custom_ops.trace(node, body)
    except custom_ops.Untraceable as error:
        if body is not None:
            raise ArgumentError(
                f"argument 'preserve': the body given for {node.target}{Origin.of(node).place} "
                f"cannot be used: {error}"
            ) from error
        opaque[name] = str(error)
        return []
    # A list that names the op decides on its own; any other keeps it, unless it is empty.
    if requests or (selection.requests and not selection.names(str(node.target))):
        enclose_op(node, contract.valid_name(str(node.target)))
    return custom_ops.splice(program, node, traced, is_given=body is not None)


def _name(node: fx.Node, requests: Sequence[Request]) -> str:
    is_named = any(str(node.target) in request.ops for request in requests)
    return contract.valid_name(str(node.target if is_named else functional_form(node.target)))


def enclose_op(node: fx.Node, name: str) -> fx.Node:
    tensors, numbers, attributes = [], [], {}
    for key, value in named_arguments(node).items():
        items = list(value) if isinstance(value, list | tuple) else [value]
        kinds = {type(item.meta.get("val")) for item in items if isinstance(item, fx.Node)}
        if any(issubclass(kind, torch.Tensor) for kind in kinds):
            tensors += [(key, item) for item in items if item is not None]
            attributes.update(contract.present_positions(key, items))
        elif kinds == {torch.SymInt} and not any(isinstance(item, float) for item in items):
            numbers += [(key, item) for item in items]
        elif not kinds:
            attributes.update(attribute_of(node.target, key, value))
    span = Span(name, _VERSION, "op", [key for key, _ in (*tensors, *numbers)], attributes)
    operands = [value for _, value in tensors], [value for _, value in numbers]
    results = _results(node)
    return markers.enclose(span, node, results[-1] if results else node, operands, results)


def attribute_of(op: Any, name: str, value: Any) -> dict[str, Any]:
    """A constant argument of `op` as no attribute or one."""
    if value is None or (name in contract.NO_MEANING and op.namespace == "aten"):
        return {}
    declared = next(str(a.real_type) for a in op._schema.arguments if a.name == name)
    if "float" in declared:
        value = [float(item) for item in value] if isinstance(value, list | tuple) else float(value)
    elif "ScalarType" in declared and isinstance(value, int):
        value = _DEFAULT_DTYPES.get(value, value)
    try:
        return {name: contract.plain(value)}
    except ValueError:  # A device, a layout or a complex number.
        return {name: str(value)}


def _results(node: fx.Node) -> list[fx.Node]:
    """Every tensor that the op returns, used or not."""
    fakes = node.meta.get("val")
    if not isinstance(fakes, list | tuple):
        return [node] if isinstance(fakes, torch.Tensor) else []
    results: list[fx.Node] = []
    for index, fake in enumerate(fakes):
        if isinstance(fake, torch.Tensor):
            with node.graph.inserting_after(results[-1] if results else node):
                results.append(node.graph.call_function(operator.getitem, (node, index)))
            Origin.of(node).stamp(results[-1], like=node)
            results[-1].meta["val"] = fake
    return results
