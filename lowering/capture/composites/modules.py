"""Puts a span around each call of a preserved module."""

import contextlib
import dataclasses
import json
import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch.export import ExportedProgram

from lowering.capture.composites import markers
from lowering.capture.composites.markers import Span
from lowering.capture.composites.selection import Request
from lowering.capture.graphs import editing
from lowering.capture.patches import hooks
from lowering.errors import ArgumentError
from lowering.program import contract
from lowering.program.origin import Origin

_VERSION = 1


def paths_of(model: Any) -> set[str]:
    """The paths of a model's modules, those that only a graph's nodes remember included."""
    if isinstance(model, ExportedProgram):
        return {entry.fqn for entry in model.module_call_graph} | paths_of(model.graph_module)
    if not isinstance(model, nn.Module):
        return set()
    paths = set()
    for path, module in model.named_modules(remove_duplicate=False):
        paths.add(path)
        if isinstance(module, fx.GraphModule):
            paths.update(path for node in module.graph.nodes for path, _ in _stack(node).values())
    return paths


@contextlib.contextmanager
def marking_calls(model: Any, requests: Sequence[Request]) -> Iterator[None]:
    """Marks the calls that this thread makes, where their arguments and results are known."""
    if not requests or isinstance(model, ExportedProgram):
        yield
        return
    named = model.named_modules(remove_duplicate=False) if isinstance(model, nn.Module) else ()
    # Export calls proxies of the modules, which share their attributes.
    attributes = {path: vars(module) for path, module in named}

    def wants(request: Request, module: nn.Module) -> bool:
        if isinstance(request.module, type):
            return isinstance(module, request.module)
        return attributes.get(str(request.module)) is vars(module)

    # Dynamo traces the calls in a branch or a loop's body, and could not follow this.
    @torch.compiler.assume_constant_result
    def settings_of(module: nn.Module) -> str:
        """As JSON, or `""` unless the module is preserved."""
        matched = [request for request in requests if wants(request, module)]
        for request in matched:
            request.is_matched = True
        names = {key: own for request in matched for key, own in request.attributes.items()}
        settings = {key: _setting(module, own) for key, own in names.items()}
        return json.dumps(contract.plain(settings)) if matched else ""

    def marked_call(call: Any, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if not (settings := settings_of(module)):
            return call(module, *args, **kwargs)
        name, parameters = _name(type(module).__name__), contract.Parameters.of(module.forward)
        spec = markers.begin_call(name, _VERSION, "module", parameters, args, kwargs, settings)
        return markers.end_call(spec, call(module, *args, **kwargs))

    with hooks.module_calls(marked_call):
        yield


def _setting(module: nn.Module, name: str) -> Any:
    try:
        value = operator.attrgetter(name)(module)
        return None if value is None else contract.plain(value)
    except (AttributeError, ValueError) as error:
        raise ArgumentError(
            f"argument 'preserve': '{name}' of {type(module).__name__} cannot be an attribute, "
            f"since {error}; name a bool, int, float, str or dtype, or a list or dict of them"
        ) from None


def mark_recorded_calls(program: ExportedProgram, requests: Sequence[Request]) -> None:
    """Marks the calls that were made before we saw the model, from what their nodes recall."""
    signature = program.graph_signature
    weights = {spec.arg.name for spec in signature.input_specs} - set(signature.user_inputs)
    if requests:
        _mark_recorded(program.graph, requests, weights, ())


def _mark_recorded(
    graph: fx.Graph, requests: Sequence[Request], weights: set[str], around: Collection[str]
) -> None:
    """`around` has the calls that hold the whole of this graph."""
    calls: dict[tuple[str, str, str], list[fx.Node]] = {}
    marked = set()
    for node in graph.nodes:
        if node.op == "call_function" and not _is_number(node):
            stack = [(key, *call) for key, call in _stack(node).items() if key not in around]
            for call in stack:
                calls.setdefault(call, []).append(node)
            if node.target is markers.BEGIN and Span.of(node).kind == "module":
                marked.update(stack[-1:])
            for subgraph in editing.subgraphs(node):
                _mark_recorded(subgraph.graph, requests, weights, {*around, *_stack(node)})
    wanted = [(request, _class_names(request.module)) for request in requests]
    for call, nodes in calls.items():
        _, path, kind = call
        matched = [r for r, classes in wanted if r.module == path or kind in classes]
        for request in matched:
            request.is_matched = True
        if matched and call not in marked:
            if any(request.attributes for request in matched):
                raise ArgumentError(
                    f"argument 'preserve': the module '{path}' has been traced already, and its "
                    "settings are gone; export the model itself, or leave out 'attributes'"
                )
            _enclose(nodes, path, _name(kind.rpartition(".")[2]), weights)


def _enclose(nodes: list[fx.Node], path: str, name: str, weights: set[str]) -> None:
    first, last = nodes[0], nodes[-1]
    read = dict.fromkeys(value for node in nodes for value in node.all_input_nodes)
    inputs = [
        value
        for value in read
        if value < first
        and value.name not in weights
        and isinstance(value.meta.get("val"), torch.Tensor)
    ]
    span = Span(name, _VERSION, "module", ["input"] * len(inputs), {})
    begin = markers.enclose(span, first, last, (inputs, []), [])
    origin = dataclasses.replace(Origin.of(first), node=begin.name, op="", module=path)
    origin.stamp(begin, like=first)


def _name(class_name: str) -> str:
    return contract.valid_name(f"module.{class_name}")


def _stack(node: fx.Node) -> dict[str, tuple[str, Any]]:
    return node.meta.get("nn_module_stack") or {}


def _is_number(node: fx.Node) -> bool:
    """Export moves size arithmetic out of the module that did it."""
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)


def _class_names(module: type | str | None) -> set[str]:
    """How export records a class and its subclasses."""
    if not isinstance(module, type):
        return set()
    own = f"{module.__module__}.{module.__qualname__}"
    return {own}.union(*map(_class_names, module.__subclasses__()))
