"""Exports a partition for one form of its operands, and finds the nodes that cannot be compiled."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import Dim, ExportedProgram

from lowering.capture.composites.selection import Selection
from lowering.capture.graphs import training
from lowering.capture.graphs.nodes import named_arguments
from lowering.capture.tracing.trace import quietly
from lowering.integrations.dynamo import arguments, layout, nodes
from lowering.integrations.dynamo.survey import (
    Placement,
    Refusal,
    Results,
    Survey,
    has_gradient,
    is_alias,
)

_SOURCE_KEY = "lowering_dynamo_node"
_LIBRARIES = ("aten", "prims", "quantized_decomposed", "torchao")


def weight_name(index: int) -> str:
    return f"weight_{index}"


class Trace:
    """There is a `program` unless tracing failed. `refused` or `error` then says why."""

    def __init__(
        self,
        body: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        signature: arguments.Arguments,
        operands: Sequence[Any],
    ) -> None:
        self.program: ExportedProgram | None = None
        self.results: Results | None = None
        self.error: Exception | None = None
        self.refused: dict[fx.Node, Refusal] = {}
        self.cuts: set[fx.Node] = set()
        self._placements: dict[fx.Node, Placement] = {}
        self._body, self._outputs = body, outputs
        self._signature, self._operands = signature, operands
        self._forms = signature.forms(operands)
        # Export would take two operands that share memory now to do so on every call.
        copies = {
            index: layout.copy_of(tensor).requires_grad_(tensor.requires_grad)
            for index, tensor in arguments.encode(self._forms, operands).items()
        }
        self.weights = {weight_name(i): copies.pop(i) for i in signature.weights}
        self._inputs = copies
        try:
            with quietly():
                self.program = self._export()
        except Exception as error:  # Whatever the reason, eager can still run these nodes.
            self.error = error

    def refuse_ops(self, ops: Sequence[tuple[str, str, str]]) -> None:
        """Takes the `ops` of an `UnsupportedError`."""
        assert self.program is not None
        exported = {node.name: node for node in self.program.graph.nodes}
        for name, op, reason in ops:
            if name in exported:
                self._refuse(exported[name], Refusal(reason, op))

    def refuse_stateful_ops(self, selection: Selection) -> None:
        assert self.program is not None
        for outer in self.program.graph.nodes:
            for node in (outer, *nodes.inner_nodes(outer)):
                if reason := _why_stateful(node, selection):
                    # An op in a loop or a branch takes the whole of that to eager.
                    blamed = node if _position(outer) is None else outer
                    self._refuse(blamed, Refusal(reason, str(node.target)))

    def refuse_mispredicted_op(self) -> None:
        """Runs the nodes in eager, since fake tensors get the strides of a few ops wrong.

        A difference counts if it reaches a result, or turns a view into a copy. They also lose
        the gradient of `scan`.
        """
        assert self.results is not None
        values, first = self._signature.scatter(self._operands), None
        last_users = {source: node for node in self._body for source in node.all_input_nodes}
        for node in self._body:
            values[node] = nodes.evaluate(node, values)
            expected = self._placements[node]
            if has_gradient(node, values) and not expected.has_gradient:
                self.refused[node] = Refusal("tracing loses its gradient")
                return
            aliases_otherwise = is_alias(node, values) != expected.is_alias
            if aliases_otherwise or not expected.has_strides_of(values):
                first = first or node
                if aliases_otherwise or node in self.results.computed:
                    self.refused[first] = Refusal("tracing does not predict its strides")
                    return
            for source in node.all_input_nodes:
                if last_users[source] is node:
                    del values[source]

    def _refuse(self, exported: fx.Node, refusal: Refusal) -> None:
        if (position := _position(exported)) is not None:
            self.refused[self._body[position]] = refusal

    def _export(self) -> ExportedProgram:
        module = torch.nn.Module()
        for name, weight in self.weights.items():
            module.register_parameter(name, torch.nn.Parameter(weight, weight.requires_grad))

        def forward(*inputs: torch.Tensor) -> list[Any]:
            fakes = {i: getattr(module, weight_name(i)) for i in self._signature.weights}
            return self._run(fakes | dict(zip(self._inputs, inputs, strict=True)))

        module.forward = forward
        shapes = tuple(
            dict.fromkeys(self._signature.dynamic_dims(i, self._forms[i], tensor), Dim.AUTO)
            for i, tensor in self._inputs.items()
        )
        dynamic = {"inputs": shapes} if any(shapes) else None
        return torch.export.export(module, tuple(self._inputs.values()), dynamic_shapes=dynamic)

    def _run(self, fakes: Mapping[int, torch.Tensor]) -> list[Any]:
        operands = arguments.decode(self._forms, self._operands, dict(fakes))
        outside = [fake for i, fake in fakes.items() if self._signature.comes_from_outside(i)]
        survey = Survey(self._signature.scatter(operands), outside)
        self.refused, self.cuts, self._placements = survey.refused, survey.cuts, survey.placements
        for position, node in enumerate(self._body):
            with fx.traceback.preserve_node_meta(), fx.traceback.annotate({_SOURCE_KEY: position}):
                try:
                    survey.run(node)
                except Exception as error:
                    self.refused[node] = Refusal(f"it cannot be traced: {summary(error)}")
                    raise
        self.results = survey.results(self._outputs)
        leaves = nodes.leaves([survey.values[node] for node in self.results.computed])
        return [
            leaf.permute(order) if order and order != tuple(sorted(order)) else leaf
            for leaf, order in zip(leaves, self.results.orders, strict=True)
        ]


def _position(exported: fx.Node) -> int | None:
    """That of the node of Dynamo's which made this one."""
    return exported.meta.get("custom", {}).get(_SOURCE_KEY)


def _why_stateful(node: fx.Node, selection: Selection) -> str | None:
    if not isinstance(node.target, torch._ops.OpOverload):
        return None
    if behaviour := training.training_behaviour(node):
        return behaviour
    if _always_draws(node):  # Even with its result unused, it moves the generator on.
        return "it is random"
    if node.target.namespace not in _LIBRARIES and not selection.names(str(node.target)):
        # Its author hid it from Dynamo, perhaps because it reads Python state.
        return "a custom op is compiled only if the option 'preserve' names it"
    return None


def _always_draws(node: fx.Node) -> bool:
    target: Any = node.target
    switches = named_arguments(node).keys() & {"train", "training", "dropout_p"}
    return torch.Tag.nondeterministic_seeded in target.tags and not switches


def summary(error: Exception) -> str:
    return " ".join(line.strip() for line in str(error).splitlines()[:2]) or type(error).__name__
