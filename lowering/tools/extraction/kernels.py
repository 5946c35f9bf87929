"""Finds the smallest cut that compiles to a given kernel of the whole model."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

from torch_mlir import ir

from lowering.backends.interface import BackendCore
from lowering.errors import UnsupportedError
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.source import Source
from lowering.tools.explanation.findings import calls_by_node
from lowering.tools.explanation.locations import KernelCall, read_scheduled
from lowering.tools.extraction import selection
from lowering.tools.extraction.graph import Graph
from lowering.tools.extraction.selection import Cut
from lowering.tools.extraction.subprogram import Subprogram

_log = logging.getLogger(__name__)


def subprogram_with_kernel(
    graph: Graph,
    name: str,
    occurrence: int,
    backend: BackendCore,
    with_example: Callable[[Subprogram], ProgramData],
) -> Subprogram:
    """`name` is the kernel's name or its structure. An example's layout can change a kernel."""
    calls = _kernel_calls(graph.program, backend)
    positions = [i for i, call in enumerate(calls) if name in (call.kernel, call.structure)]
    if not positions:
        raise selection.unknown("kernel", "kernel", name, [call.kernel for call in calls])
    selection.check_occurrence(occurrence, len(positions), f"kernel '{name}'")
    position = positions[occurrence]
    # How ops fuse depends on their neighbours, so only the back end can confirm a cut.
    for cut in _widening(graph, _guesses(graph, calls, position)):
        try:
            subprogram = Subprogram(graph, cut)
        except UnsupportedError:
            continue
        own = _kernel_calls(with_example(subprogram), backend)
        if calls[position].structure in {x.structure for x in own}:
            return subprogram
        _log.info("that cut compiles to another kernel; taking in its neighbours")
    raise UnsupportedError(f"no subprogram of the program compiles to the kernel '{name}'")


def _guesses(graph: Graph, calls: Sequence[KernelCall], position: int) -> list[set[str]]:
    """The nodes from the kernel's last one back to what other kernels store, then all it names.

    Its names alone leave out the views that it reads through, and take in a node whose stored
    result it reads in another layout.
    """
    sources, call = graph.program.source_ops, calls[position]
    by_node = calls_by_node(sources, calls)
    named = [op for op in sources if position in by_node[op.node]]
    last_nodes = {other: op.node for op in sources for other in by_node[op.node]}
    stored = {node for other, node in last_nodes.items() if calls[other].function == "main"}
    nodes = {op.node for op in named if op is named[-1] or call.marks[0].node in op.nodes}
    for op in reversed(sources):
        if op.node in nodes and not op.op.startswith("aten.sym_size"):
            nodes |= set(op.inputs) - stored
    return [nodes, nodes | {op.node for op in named}]


def _kernel_calls(program: ProgramData, backend: BackendCore) -> list[KernelCall]:
    compilation = Compilation(Source(program), Options(backend=backend))
    return read_scheduled(compilation.text("scheduled")).calls


def _widening(graph: Graph, guesses: Sequence[set[str]]) -> Iterator[Cut]:
    """The guesses, then more and more of the nodes around them, and at last the whole program."""

    def candidates() -> Iterator[set[str]]:
        yield from guesses
        nodes, steps = guesses[-1], 1
        while steps < len(graph.ops):
            for is_backwards in (True, False):
                for _ in range(steps):
                    nodes = nodes | _neighbours(graph, selection.ops_of(graph, nodes), is_backwards)
                yield nodes
            steps *= 2

    tried: list[ir.Operation] = []
    for nodes in candidates():
        if (ops := selection.ops_of(graph, nodes)) != tried:
            tried = ops
            yield selection.around(graph, ops)
    yield dataclasses.replace(selection.around(graph, graph.ops), keeps_sizes=True)


def _neighbours(graph: Graph, ops: Sequence[ir.Operation], is_backwards: bool) -> set[str]:
    if is_backwards:
        found = [graph.producer(x) for op in ops for x in graph.reads[op] if graph.is_data(x)]
    else:
        results = [x for op in ops for x in op.results if graph.is_data(x)]
        found = [reader for x in results for reader in graph.readers[x]]
    return {node for op in found if op is not None for node in graph.holds[op]}
