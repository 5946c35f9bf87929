"""Tells, for each source op, what became of it."""

import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.composites import custom_ops, markers
from lowering.capture.composites.selection import Request, functional_form
from lowering.capture.graphs import editing
from lowering.program.contract import valid_name
from lowering.program.origin import Origin
from lowering.program.preserve import composite_of
from lowering.program.source_ops import CUSTOM_CALL, Outcome, SourceOp

_UNUSED = "it gives no tensor that the model's results need"


@dataclass(frozen=True)
class SourceNode:
    origin: Origin
    target: Any
    inputs: tuple[str, ...]


@dataclass
class Provenance:
    """What the importer did, by the name of the source node."""

    composites: dict[str, list[str]] = field(default_factory=dict)  # Outermost first.
    spans: dict[str, str] = field(default_factory=dict)  # The innermost one around the node.
    calls: list[tuple[Origin, str]] = field(default_factory=list)  # Of modules and functions.
    custom_calls: set[str] = field(default_factory=set)
    locations: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass
class Recognised:
    """What recognition did, by the name of the source node."""

    composites: dict[str, str] = field(default_factory=dict)  # For the last node of each.
    last_nodes: dict[str, str] = field(default_factory=dict)  # For each of its nodes.
    near_misses: dict[str, str] = field(default_factory=dict)

    def add(self, composite: str, last: str, parts: Collection[str]) -> None:
        for inner in self.composites.keys() & parts:
            del self.composites[inner]
        self.composites[last] = composite
        earlier = [node for node, own in self.last_nodes.items() if own in parts]
        self.last_nodes.update(dict.fromkeys((*parts, *earlier), last))

    def applied(self, op: SourceOp, provenance: Provenance) -> SourceOp:
        last = self.last_nodes.get(op.node, "")
        locations = provenance.locations.get(last, ())
        # A part of what an op was decomposed into may have been recognised, and not the rest.
        if not locations or (op.nodes and op.node != last):
            return replace(op, near_miss=self.near_misses.get(op.node, ""))
        name = self.composites[last]
        op = replace(op, outcome="recognised", composite=name, rule=name, part_of=last)
        return replace(op, into=(), nodes=locations)


def source_nodes(module: fx.GraphModule) -> list[SourceNode]:
    """Each higher-order op is followed by the ops of its subgraphs."""
    return list(_source_nodes(module, {}))


def _source_nodes(module: fx.GraphModule, outer: Mapping[str, str]) -> Iterator[SourceNode]:
    """`outer` has what a subgraph's placeholders are in the graph around it."""

    def name_of(node: fx.Node) -> str:
        return outer.get(_producer(node), _producer(node))

    for node in filter(_is_op, module.graph.nodes):
        leaves = pytree.tree_leaves(node.args)
        read = [name_of(x) for x in node.all_input_nodes if x.op != "get_attr"]
        yield SourceNode(Origin.of(node), node.target, tuple(dict.fromkeys(read)))
        for subgraph in editing.subgraphs(node):
            # Every such op passes its last operands on as its subgraphs' last arguments.
            arguments = [x.name for x in subgraph.graph.find_nodes(op="placeholder")]
            passed = dict.fromkeys(arguments, node.name)
            for name, x in zip(reversed(arguments), reversed(leaves), strict=False):
                if isinstance(x, fx.Node) and x.op != "get_attr":
                    passed[name] = name_of(x)
            yield from _source_nodes(subgraph, passed)


def _is_op(node: fx.Node) -> bool:
    is_structure = node.target in (operator.getitem, *editing.AUTOCAST_SWITCHES)
    return node.op == "call_function" and not (is_structure or markers.is_marker(node))


def _producer(node: fx.Node) -> str:
    return _producer(node.all_input_nodes[0]) if node.target is operator.getitem else node.name


def describe(
    sources: Sequence[SourceNode],
    decomposed: fx.GraphModule,
    provenance: Provenance,
    decompositions: Mapping[Any, Callable[..., Any]],
    rules: Mapping[str, Callable[..., Any]],
) -> Iterator[SourceOp]:
    became: dict[str, dict[str, None]] = {}
    for part in editing.all_nodes(decomposed):
        if _is_op(part) and not _is_bookkeeping(part):
            became.setdefault(Origin.of(part).node, {})[Origin.op_name(part)] = None
    for node in sources:
        is_higher_order = isinstance(node.target, torch._ops.HigherOrderOperator)
        origin = node.origin
        own = origin.op if is_higher_order else str(functional_form(node.target))
        key = f"{own}.default" if is_higher_order else own
        into = tuple(became.get(origin.node, ()))
        locations = provenance.locations.get(origin.node, ())
        written = provenance.composites.get(origin.node, []) if locations else []
        composites = [composite_of(name)[0] for name in written]
        is_whole = into == (own,) and (key in rules or origin.node in provenance.custom_calls)
        outcome: Outcome = "lowered" if is_whole else "decomposed"
        if not locations:
            outcome, rule = "removed", ""
        elif is_whole and key not in rules:
            outcome, rule = "preserved", CUSTOM_CALL
        elif is_whole:
            rule = _function_name(rules[key])
        else:
            rule = _decomposition_name(node.target, decompositions)
        names = (own, origin.op, composite_of(own)[0])
        kept = [name for name in composites if name in map(valid_name, names)]
        if kept or (is_higher_order and composites):
            outcome, composites = "preserved", kept or composites
        yield SourceOp(
            origin.node,
            origin.op,
            origin.module,
            origin.file,
            origin.line,
            node.inputs,
            outcome,
            composite=composites[0] if composites else provenance.spans.get(origin.node),
            into=() if is_whole or not locations else into,
            rule=rule,
            nodes=locations,
            repeats=origin.repeats,
        )


def _is_bookkeeping(node: fx.Node) -> bool:
    is_size = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)
    return is_size or node.target is torch.ops.aten._assert_tensor_metadata.default


def _function_name(function: Any) -> str:
    name = getattr(function, "__qualname__", type(function).__name__).partition(".<locals>")[0]
    return f"{function.__module__}.{name}"


def _decomposition_name(target: Any, decompositions: Mapping[Any, Callable[..., Any]]) -> str:
    if custom_ops.is_custom(target):
        return "its traced body"
    op = functional_form(target)
    if hasattr(function := decompositions.get(op), "__qualname__"):
        return _function_name(function)
    if isinstance(op, torch._ops.OpOverload) and op._can_decompose():
        return "CompositeImplicitAutograd"
    return "functionalization"


def unhonoured(requests: Sequence[Request], ops: Sequence[SourceOp]) -> Iterator[str]:
    """A note on each call that was asked for by name and is not a composite."""
    by_node = {op.node: op for op in ops}
    for request in requests:
        for op in () if request.is_default else map(by_node.__getitem__, request.nodes):
            if op.outcome == "removed":
                reason = _UNUSED
            elif op.outcome == "lowered":
                reason = "it has no result, or works on complex tensors"
            elif op.outcome not in ("preserved", "recognised"):
                reason = f"PyTorch rewrites this call as {', '.join(op.into)}"
            else:
                continue
            yield f"preserve: {op.op}{_place(op)} was not preserved: {reason}"


def unused_calls(provenance: Provenance) -> list[str]:
    return [
        f"composite '{name}'{origin.place} was not preserved: {_UNUSED}"
        for origin, name in provenance.calls
        if not provenance.locations.get(origin.node)
    ]


def custom_calls(
    ops: Sequence[SourceOp], provenance: Provenance, reasons: Mapping[str, str]
) -> list[str]:
    return [
        f"{op.op}{_place(op)} has a {CUSTOM_CALL} for want of a body, since "
        f"{reasons.get(op.node, 'it calls a custom op').rstrip('.')}; to compile it, add "
        "lowering.Preserve(op, body=...) to preserve"
        for op in ops
        if op.node in provenance.custom_calls and op.outcome != "removed"
    ]


def _place(op: SourceOp) -> str:
    return Origin(op.node, op.op, op.module, op.file, op.line).place
