"""Reduces a graph that is functional already to the ops that have rules, one node at a time.

The graph itself stays as it is, so that any node can still run in eager.
"""

import contextlib
import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import has_free_symbols
from torch.utils import _pytree as pytree

from lowering.capture.composites import custom_ops, markers
from lowering.capture.composites.op_spans import enclose_op
from lowering.capture.composites.selection import Selection, is_mutable
from lowering.capture.functional.decompose import decompositions
from lowering.capture.gradients.ops import GRADIENTS
from lowering.capture.graphs import editing
from lowering.capture.patches import dynamic_sizes
from lowering.errors import ArgumentError
from lowering.program import contract
from lowering.program.origin import Origin

_BODY = "lowering_expansion"  # On a node: a graph from its `operands` to its results.
_SPAN = "lowering_span"  # The name of the composite that this graph is the body of.
_LIBRARIES = ("aten", "prims", "quantized_decomposed", "torchao")


class Unexpandable(Exception):
    pass


def operands(node: fx.Node) -> list[fx.Node]:
    """With repeats, so that an expansion stays right if two of them become one node."""
    return [x for x in pytree.tree_leaves((node.args, node.kwargs)) if isinstance(x, fx.Node)]


class Expander:
    """It may add guards on the graph's sizes, so it must run while their owner listens."""

    def __init__(self, selection: Selection, rules: Collection[str], mode: FakeTensorMode) -> None:
        self._selection, self._rules, self._mode = selection, rules, mode
        self._known: dict[str, fx.GraphModule] = {}

    @functools.cached_property
    def table(self) -> Mapping[Any, Callable[..., Any]]:
        return decompositions(keep=self._rules)

    def prepare(self, node: fx.Node) -> None:
        """Readies it for `copy_expanded`. A call without a rule is the importer's to refuse."""
        op: Any = node.target
        for subgraph in editing.subgraphs(node):
            for inner in subgraph.graph.nodes:
                self.prepare(inner)
        if not isinstance(op, torch._ops.OpOverload) or markers.is_marker(node):
            return
        if str(op) in self._rules:
            return
        requests = self._selection.match(node)
        body = next((request.body for request in requests if request.body), None)
        if op in GRADIENTS:
            node.meta.update({_BODY: self._trace(node, GRADIENTS[op].compute)})
            node.meta[_SPAN] = GRADIENTS[op].name
            return
        if body is not None or (op.namespace not in _LIBRARIES and op not in self.table):
            if not requests:  # Its author hid it from Dynamo, perhaps as it reads Python state.
                raise Unexpandable("a custom op is compiled only if the option 'preserve' names it")
            node.meta[_BODY] = self._trace(node, body or self._implementation(node))
        elif op in self.table:
            node.meta[_BODY] = self._trace(node, self.table[op])
        if requests:
            node.meta[_SPAN] = contract.valid_name(str(op))

    def _implementation(self, node: fx.Node) -> Callable[..., Any]:
        try:
            custom_ops.trace(node, None)
        except custom_ops.Untraceable as error:
            raise Unexpandable(str(error)) from error
        return custom_ops.implementation(node.target)

    def _trace(self, node: fx.Node, function: Callable[..., Any]) -> fx.GraphModule:
        if node.meta.get("unbacked_bindings"):
            raise Unexpandable("the size of its result depends on the data")
        fakes = [x.meta["val"] for x in operands(node)]
        key = repr((node.target, fx.map_arg((node.args, node.kwargs), _description)))
        if key in self._known and not has_free_symbols(fakes):
            return self._known[key]
        leaves, structure = pytree.tree_flatten((node.args, node.kwargs))

        def call(*values: Any) -> list[Any]:
            given = iter(values)
            filled = [next(given) if isinstance(x, fx.Node) else x for x in leaves]
            args, kwargs = _thawed(structure.unflatten(filled))
            if (results := function(*args, **kwargs)) is NotImplemented:
                raise Unexpandable("no rule lowers this op")
            return pytree.tree_leaves(results)

        try:
            traced = self._functional(call, fakes)
        except (ArgumentError, Unexpandable):
            raise
        except Exception as error:  # Whatever the reason, eager can still run the node.
            raise Unexpandable(f"it cannot be traced: {summary(error)}") from error
        self._known[key] = traced
        return traced

    def _functional(self, call: Callable[..., Any], fakes: list[Any]) -> fx.GraphModule:
        sizes = self._mode.shape_env
        with (
            self._mode,
            sizes.ignore_fresh_unbacked_symbols() if sizes else contextlib.nullcontext(),
            enable_python_dispatcher(),
            dynamic_sizes.fake_kernels(),
            torch.inference_mode(False),
            torch.no_grad(),
            torch._C._DisableAutocast(),
        ):
            fakes = pytree.tree_map_only(torch.Tensor, _fresh, fakes)
            traced = make_fx(call, dict(self.table), _allow_non_fake_inputs=True)(*fakes)
            if any(map(_writes, traced.graph.nodes)):
                functional = dispatch_functionalize(traced, FunctionalTensorMode())
                traced = make_fx(functional, dict(self.table))(*fakes)
        traced.graph.eliminate_dead_code()
        return traced


def summary(error: Exception) -> str:
    return " ".join(line.strip() for line in str(error).splitlines()[:2]) or type(error).__name__


def _fresh(fake: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(fake.shape, fake.stride(), dtype=fake.dtype)


def _thawed(value: Any) -> Any:
    """FX's own lists and dicts are immutable."""
    if isinstance(value, dict):
        return {key: _thawed(item) for key, item in value.items()}
    return [*map(_thawed, value)] if isinstance(value, list | tuple) else value


def _description(node: fx.Node) -> Any:
    fake = node.meta["val"]
    return str((fake.shape, fake.stride(), fake.dtype) if torch.is_tensor(fake) else fake)


def _writes(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and is_mutable(node.target)


def copy_expanded(node: fx.Node, into: fx.GraphModule, values: dict[fx.Node, Any]) -> None:
    """Adds to `values` what stands for the node in `into`, where it has the node's origin."""
    origin = Origin.of(node)
    if node.target is operator.getitem and isinstance(source := values[node.args[0]], list):  # type: ignore[index]
        values[node] = source[node.args[1]]  # type: ignore[index]
    elif _BODY not in node.meta:
        values[node] = _copy(node, into, values, origin, node)
    else:
        given = [values[x] for x in operands(node)]
        body, graph = node.meta[_BODY], into.graph
        inner = dict(zip(body.graph.find_nodes(op="placeholder"), given, strict=True))
        whole = _copy(node, into, values, origin, node)
        # The results are the body's, between the markers that the op's own arguments describe.
        if _SPAN in node.meta:
            enclose_op(whole, node.meta[_SPAN])
        with graph.inserting_before(whole):
            for each in body.graph.nodes:
                if each.op not in ("placeholder", "output"):
                    inner[each] = _copy(each, into, inner, origin, node)
        results = list(fx.map_arg(body.graph.output_node().args[0], inner.__getitem__))
        values[node] = results if isinstance(node.meta["val"], list | tuple) else results[0]
        custom_ops.replace(whole, values[node])


def _copy(
    node: fx.Node,
    into: fx.GraphModule,
    values: Mapping[fx.Node, Any],
    origin: Origin,
    like: fx.Node,
) -> fx.Node:
    copied = into.graph.node_copy(node, values.__getitem__)
    origin.stamp(copied, like=like)
    copied.meta.pop("tensor_meta", None)
    if node.op == "get_attr":
        held = operator.attrgetter(str(node.target))(node.graph.owning_module)
        copied.target = copied.name
        setattr(into, copied.name, _expanded(held) if isinstance(held, fx.GraphModule) else held)
    return copied


def _expanded(module: fx.GraphModule) -> fx.GraphModule:
    copy, values = fx.GraphModule({}, fx.Graph()), dict[fx.Node, Any]()
    for node in module.graph.nodes:
        copy_expanded(node, copy, values)
    return copy
