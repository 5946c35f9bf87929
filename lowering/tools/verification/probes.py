"""Modules that run an exported graph, and return values from inside it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind

from lowering.capture.graphs import editing
from lowering.tools.verification.comparison import Expected

# Right after each of these nodes, the values to copy out.
Taps = Mapping[fx.Node, Sequence[fx.Node]]


@dataclass(frozen=True)
class BoundGraph:
    """A graph with a value for each placeholder."""

    module: fx.GraphModule
    weights: Mapping[fx.Node, Any]  # And whatever else is fixed at export.
    inputs: Mapping[fx.Node, torch.Tensor]
    # These are computed only to be compared. Their users read the value that is given.
    given: Mapping[fx.Node, Expected] = field(default_factory=dict)

    @classmethod
    def of_program(cls, program: ExportedProgram, tensors: Sequence[torch.Tensor]) -> "BoundGraph":
        flat = editing.flat_copy(program)
        stored, remaining = {**flat.state_dict, **flat.constants}, iter(tensors)
        weights, inputs = {}, {}
        placeholders = flat.graph.find_nodes(op="placeholder")
        for spec, node in zip(flat.graph_signature.input_specs, placeholders, strict=True):
            if spec.kind != InputKind.USER_INPUT:
                weights[node] = stored[spec.target or ""]
            elif _is_tensor(node):
                inputs[node] = next(remaining)
            elif isinstance(node.meta.get("val"), torch.SymInt):
                weights[node] = int(next(remaining))
            else:
                weights[node] = node.meta.get("val")
        return cls(flat.graph_module, weights, inputs)

    @classmethod
    def of_body(cls, body: fx.GraphModule, operands: Sequence[Any]) -> "BoundGraph":
        given = dict(zip(body.graph.find_nodes(op="placeholder"), operands, strict=True))
        inputs = {node: x.clone() for node, x in given.items() if isinstance(x, torch.Tensor)}
        return cls(body, {node: x for node, x in given.items() if node not in inputs}, inputs)

    def steps(self) -> list[fx.Node]:
        """The nodes that give a tensor on which the model's results or writes may depend."""
        live: dict[fx.Node, None] = {}
        for node in reversed(self.module.graph.nodes):
            if node.is_impure() or any(user in live for user in node.users):
                live[node] = None
        return [node for node in reversed(live) if node.op == "call_function" and _is_tensor(node)]

    def cut(self, step: fx.Node) -> list[fx.Node]:
        """The values through which the steps up to this one affect the rest."""
        return [
            node
            for node in self.steps()
            if node <= step
            and (node in self.given or node.is_impure() or any(user > step for user in node.users))
        ]


class Probe(torch.nn.Module):
    """Takes its `example`, and returns a copy of each tapped value under its node's name.

    Weights stay weights and dynamic sizes stay dynamic, so that it compiles as the model does.
    """

    def __init__(self, graph: BoundGraph, taps: Taps) -> None:
        super().__init__()
        self.training = False
        self._graph, self._taps = graph, taps
        for node, value in graph.weights.items():
            if isinstance(value, torch.Tensor):
                self.register_buffer(f"weight_{node.name}", value.detach())

    def example(self) -> list[torch.Tensor]:
        """The graph's inputs, then its given values. Dynamic ones are flat, to need no symbols."""
        given = [
            expected.value if _is_static(node) else expected.value.flatten()
            for node, expected in self._graph.given.items()
        ]
        return [*self._graph.inputs.values(), *given]

    def dynamic_shapes(self) -> Any:
        def dims(node: fx.Node) -> Any:
            sizes = getattr(node.meta.get("val"), "shape", ())
            return {dim: Dim.AUTO for dim, n in enumerate(sizes) if isinstance(n, torch.SymInt)}

        return ([*map(dims, self._graph.inputs), *[None] * len(self._graph.given)],)

    def forward(self, inputs: list[torch.Tensor]) -> dict[str, torch.Tensor]:
        graph = self._graph
        copies: dict[str, torch.Tensor] = {}
        values: dict[fx.Node, Any] = dict(zip((*graph.inputs, *graph.given), inputs, strict=True))
        own: dict[fx.Node, torch.Tensor] = {}
        values |= {n: self._buffers.get(f"weight_{n.name}", x) for n, x in graph.weights.items()}
        for node in graph.module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(graph.module)
            elif node.op == "call_function":
                args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
                result = self.call(node, args, kwargs)
                if node in graph.given:
                    own[node], result = result, _laid_out_like(result, values[node], node)
                values[node] = result
            copies |= {x.name: own.get(x, values[x]).clone() for x in self._taps.get(node, ())}
        return copies

    def call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        function: Any = node.target
        return function(*args, **kwargs)


class BodyRecorder(Probe):
    """Records the first and last calls that one control-flow op makes to its bodies."""

    def __init__(self, graph: BoundGraph, control: fx.Node, count: int) -> None:
        super().__init__(graph, {})
        self._control, self._count = control, count
        self._calls: dict[fx.GraphModule, list[BoundGraph]] = {}

    def bodies(self) -> list[BoundGraph]:
        return [call for calls in self._calls.values() for call in calls]

    def call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if node is self._control:
            args = [self._recording(x) if isinstance(x, fx.GraphModule) else x for x in args]
        return super().call(node, args, kwargs)

    def _recording(self, body: fx.GraphModule) -> Callable[..., Any]:
        def run(*operands: Any) -> Any:
            calls = self._calls.setdefault(body, [])
            calls[self._count - 1 :] = [BoundGraph.of_body(body, operands)]
            return body(*operands)

        return run


def _laid_out_like(like: torch.Tensor, given: torch.Tensor, node: fx.Node) -> torch.Tensor:
    if not _is_static(node):
        torch._check(like.numel() <= len(given))
        given = given[: like.numel()].view(like.shape)
    return torch.zeros_like(like).copy_(given)


def _is_static(node: fx.Node) -> bool:
    return not any(isinstance(size, torch.SymInt) for size in node.meta["val"].shape)


def _is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)
