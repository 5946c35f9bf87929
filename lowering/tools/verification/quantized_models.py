"""Cuts a model's graph at its quantized activations, so that no step spreads to the next layer."""

import dataclasses
import operator
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import fx

from lowering.tools.verification import comparison, eager, quantized_values
from lowering.tools.verification.comparison import Expected
from lowering.tools.verification.probes import BoundGraph, Probe


def maker(node: fx.Node) -> fx.Node:
    """The op that `node` is a result of."""
    return maker(node.all_input_nodes[0]) if node.target is operator.getitem else node


def role_of(node: fx.Node) -> quantized_values.Role | None:
    roles = quantized_values.roles(str(maker(node).target))
    position: Any = node.args[1] if node.target is operator.getitem else 0
    return roles[position] if roles else None


def with_eagers_values(graph: BoundGraph, tolerance: float | None) -> BoundGraph:
    """Weights are left alone: they are quantized from the same floats as in eager."""
    varying = set(graph.inputs)
    for node in graph.module.graph.nodes:
        if varying.intersection(node.all_input_nodes):
            varying.add(node)
    roles = {node: role for node in graph.steps() if node in varying and (role := role_of(node))}
    if not roles:
        return graph
    floats = {node: maker(node).all_input_nodes[0] for node in roles}
    found = _run(Probe(graph, {node: [node, floats[node]] for node in roles}), tolerance)
    given = {
        node: quantized_values.expectation(
            found[node.name].value, role, found[floats[node].name].tolerance
        )
        for node, role in roles.items()
    }
    return dataclasses.replace(graph, given=given)


def widened(
    graph: BoundGraph, expected: Mapping[str, Expected], state: Collection[torch.Tensor]
) -> dict[str, Expected]:
    """What to expect of the whole model, in which steps do spread.

    A value keeps its own tolerance unless the graph computes it too.
    """
    whole, last = dataclasses.replace(graph, given={}), graph.steps()[-1]
    written = [node for node, x in graph.weights.items() if any(x is tensor for tensor in state)]
    taps = {last: [*whole.cut(last), *graph.inputs, *written]}
    plain = _run(Probe(whole, taps))
    runs = [
        _run(_Dithering(whole, taps, graph.given, rng)) for rng in quantized_values.generators()
    ]

    def widen(value: Expected) -> Expected:
        twins = [name for name, x in plain.items() if not comparison.difference(x.value, value)]
        outcomes = [run[name].value for run in runs for name in twins]
        return quantized_values.widened(value, outcomes) if outcomes else value

    return {name: widen(value) for name, value in expected.items()}


def _run(probe: Probe, tolerance: float | None = None) -> dict[str, Expected]:
    return eager.expectations(lambda: probe([x.clone() for x in probe.example()]), tolerance)


class _Dithering(Probe):
    def __init__(
        self, graph: BoundGraph, taps: Any, limits: Mapping[fx.Node, Expected], rng: torch.Generator
    ) -> None:
        super().__init__(graph, taps)
        self._limits, self._rng = limits, rng

    def call(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        result = super().call(node, args, kwargs)
        if node in self._limits and role_of(node) == "steps":
            return quantized_values.dithered(result, self._limits[node].slack, self._rng)
        return result
