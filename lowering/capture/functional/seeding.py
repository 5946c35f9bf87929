"""Gives a graph that draws random numbers the state of a generator."""

import dataclasses
from collections.abc import Iterator

import torch
from torch import fx
from torch.export import ExportedProgram

from lowering.capture.decompositions.random import DRAW, UNIFORM
from lowering.capture.functional.interface import Interface
from lowering.capture.graphs import editing
from lowering.capture.tracing import reseeding
from lowering.errors import UnsupportedError
from lowering.program import origin
from lowering.program.origin import Origin

STATE = ("random_seed", "random_calls")


def add_generator(
    module: fx.GraphModule, interface: Interface, traced: ExportedProgram
) -> Interface:
    draws, graph = list(_draws(module)), module.graph
    if not draws:
        return interface
    if places := reseeding.places(traced):
        raise UnsupportedError(
            f"the model sets PyTorch's generator{places[0]}, which a program does not draw from; "
            "set the state 'random_seed' and 'random_calls' before a call instead"
        )
    if taken := interface.weights.keys() & STATE:
        raise UnsupportedError(
            f"the model draws random numbers, whose generator's state has the name '{min(taken)}'; "
            "rename the model's own tensor"
        )
    seed, calls = (
        _add_state(graph, len(interface.weights) + i, x, draws[0]) for i, x in enumerate(STATE)
    )
    for stream, draw in enumerate(draws):
        state = (editing.passed_to(draw.graph, x) for x in (seed, calls))
        draw.target, draw.args = UNIFORM, (*state, stream, *draw.args)
    output = graph.output_node()
    with graph.inserting_before(output):
        counted = editing.add_call(calls, torch.ops.aten.add.Scalar, calls, 1)
    output.args = ((*output.args[0], seed, counted),)  # type: ignore[misc]
    zeros = {name: torch.zeros((), dtype=torch.int64) for name in STATE}
    return dataclasses.replace(
        interface, weights=interface.weights | zeros, state=(*interface.state, *STATE)
    )


def _draws(module: fx.GraphModule) -> Iterator[fx.Node]:
    """One in a loop is left for the importer to refuse: each iteration would draw the same."""
    for node in module.graph.nodes:
        if node.target is DRAW and node.users:
            yield node
        elif node.target is torch.ops.higher_order.cond:
            for branch in editing.subgraphs(node):
                yield from _draws(branch)


def _add_state(graph: fx.Graph, position: int, name: str, beside: fx.Node) -> fx.Node:
    with graph.inserting_before(list(graph.nodes)[position]):
        node = graph.placeholder(name)
    node.meta.update(
        {"val": beside.meta["val"].new_empty((), dtype=torch.int64), origin.KEY: Origin(name)}
    )
    return node
