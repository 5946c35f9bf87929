"""From the user's choice to the ops and values that it means."""

import difflib
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from torch_mlir import ir

from lowering.errors import ArgumentError
from lowering.program.source_ops import SourceOp, recognitions
from lowering.rewrites.programs import composites_named
from lowering.stablehlo import blocks, kinds
from lowering.support.notices import warn
from lowering.tools.extraction.graph import Graph

_NAMES_SUGGESTED = 5
_WITHOUT_RECOGNITION = "to cut through it, export with that name left out of preserve"
_IDENTITIES = ("alias", "clone", "contiguous", "detach", "dropout", "feature_dropout")


@dataclass(frozen=True)
class Cut:
    ops: Collection[ir.Operation]  # The subprogram computes these where it needs them.
    outputs: Sequence[ir.Value]
    inputs: Sequence[ir.Value] | None = None  # None takes whatever enters.
    is_whole: bool = False  # Whether the checks of all the ops come along, needed or not.
    keeps_sizes: bool = False  # Whether sizes are computed exactly as in the model.


def between(graph: Graph, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> Cut:
    lists = {"inputs": inputs or (), "outputs": outputs or ()}
    # Opening a composite replaces its results, so no value is kept until all are in sight.
    for argument, names in lists.items():
        for name in names:
            _find_values(graph, argument, name)
    starts, ends = (
        [value for name in names for value in _find_values(graph, argument, name)]
        for argument, names in lists.items()
    )
    if inputs is None:
        return Cut(set(graph.ops), ends)
    for value in starts:
        if starts.count(value) > 1:
            raise ArgumentError(f"argument 'inputs': '{graph.name_of(value)}' is given twice")
    reached, ops = set(starts), set()
    for op in graph.ops:
        if op.name != "stablehlo.get_dimension_size" and not reached.isdisjoint(graph.reads[op]):
            ops.add(op)
            reached.update(op.results)
    if outputs is None and not (ends := [x for x in graph.results if x in reached]):
        raise ArgumentError("argument 'inputs': no result of the program depends on these values")
    # An output that no input leads to lacks the model's own inputs.
    apart = set(ends) - reached
    # A step within a node, such as a broadcast, has no name by which it could be given.
    unnamed = graph.from_data - reached - _named_values(graph)
    steps: set[ir.Value] = set()
    for op in reversed(graph.ops):
        if not apart.isdisjoint(op.results):
            apart.update(filter(graph.is_data, graph.reads[op]))
        elif op not in ops and steps.isdisjoint(op.results):
            continue
        ops.add(op)
        steps |= unnamed.intersection(filter(graph.is_data, graph.reads[op]))
    return Cut(ops, ends, starts)


def of_module(graph: Graph, path: str, occurrence: int | None) -> Cut:
    def is_inside(op: SourceOp) -> bool:
        return not path or f"{op.module}.".startswith(f"{path}.")

    sources = graph.program.source_ops
    if not any(map(is_inside, sources)):
        paths = {
            x for op in sources for x in itertools.accumulate(op.module.split("."), "{}.{}".format)
        }
        raise unknown("module", "module", path, paths - {""})
    runs = itertools.groupby((op for op in sources if op.nodes), is_inside)
    calls = [call for is_call, run in runs if is_call for call in _calls(path, run)]
    if occurrence is not None and calls:
        check_occurrence(occurrence, len(calls), f"module '{path}'")
        calls = [calls[occurrence]]
    nodes = _with_whole_composites(sources, set().union(*calls), path)
    ops = ops_of(graph, nodes)
    for op in ops:
        if not graph.holds[op] <= nodes:
            raise _inside_control_flow(graph, "module", path, op)
    cut = around(graph, ops)
    if not cut.outputs:
        raise ArgumentError(
            f"argument 'module': '{path}' computes nothing that the program's results need"
        )
    return cut


def of_composite(graph: Graph, entry: object, occurrence: int) -> Cut:
    def uses() -> Iterator[tuple[ir.Operation, ir.Operation]]:
        return ((op, x) for op in graph.ops for x in graph.inside(op) if x.name == kinds.COMPOSITE)

    present = {blocks.name_of(use) for _, use in uses()}
    name, names = composites_named(entry, present, "composite")
    if not names:
        raise unknown("composite", "composite", name, present)
    while True:
        found = [(op, use) for op, use in uses() if blocks.name_of(use) in names]
        check_occurrence(occurrence, len(found), f"composite '{name}'")
        op, use = found[occurrence]
        if op == use:
            return Cut({op}, list(op.results), is_whole=True)
        if op.name != kinds.COMPOSITE:
            raise _inside_control_flow(graph, "composite", name, op)
        occurrence -= blocks.name_of(op) in names
        graph.open({op})


def ops_of(graph: Graph, nodes: set[str]) -> list[ir.Operation]:
    """Opens the composites that also hold other nodes. A loop or a branch stays whole."""
    while True:
        ops = [op for op in graph.ops if graph.holds[op] & nodes]
        mixed = {op for op in ops if op.name == kinds.COMPOSITE and not graph.holds[op] <= nodes}
        if not mixed:
            return ops
        graph.open(mixed)


def around(graph: Graph, ops: Sequence[ir.Operation]) -> Cut:
    """Returns the values that leave `ops`."""
    inside, results = set(ops), set(graph.results)
    named = _named_values(graph)
    leaving = [
        value
        for op in ops
        for value in op.results
        if value in results or not inside.issuperset(graph.readers[value])
    ]
    outputs = [x for x in leaving if graph.is_data(x) or x in named or x in results]
    return Cut(inside, outputs, is_whole=True)


def check_occurrence(occurrence: int, count: int, subject: str) -> None:
    if occurrence >= count:
        raise ArgumentError(
            f"argument 'occurrence': {subject} occurs {count} time{'s' * (count != 1)}, counted "
            f"from 0; got {occurrence}"
        )


def unknown(argument: str, kind: str, name: str, known: Iterable[str]) -> ArgumentError:
    nearest = difflib.get_close_matches(name, sorted(set(known)), _NAMES_SUGGESTED, cutoff=0)
    hint = f"the nearest names are {', '.join(map(repr, nearest))}" if nearest else "it has none"
    return ArgumentError(f"argument '{argument}': the program has no {kind} {name!r}; {hint}")


def _with_whole_composites(sources: Sequence[SourceOp], nodes: set[str], path: str) -> set[str]:
    """A recognised composite's body is not the model's ops, so a cut cannot pass between those."""
    whole = set(nodes)
    for found in recognitions(sources):
        if not found.miss and nodes & {*found.nodes} and (outside := {*found.nodes} - nodes):
            whole |= outside
            warn(
                f"the module '{path}' holds only a part of the recognised {found.name}, so the "
                f"subprogram also has {', '.join(sorted(outside))}; {_WITHOUT_RECOGNITION}"
            )
    return whole


def _calls(path: str, run: Iterable[SourceOp]) -> list[set[str]]:
    """Splits a module's consecutive ops into the nodes of each of its calls."""
    calls: list[set[str]] = []
    latest = -1
    for op in run:
        repeats = (repeat.rpartition("@") for repeat in op.repeats)
        number = next((int(count) for name, _, count in repeats if name == path), 0)
        # An op in a loop or a branch may not know its call, so only a rise starts one.
        if number > latest:
            latest = number
            calls.append(set())
        calls[-1].add(op.node)
    return calls


def _named_values(graph: Graph) -> set[ir.Value]:
    return {value for values in graph.values.values() for value in values}


def _find_values(graph: Graph, argument: str, name: str) -> list[ir.Value]:
    sources = {op.node: op for op in graph.program.source_ops}
    node = name.partition(":")[0]
    while name not in graph.values and node in sources:
        holder = next((op for op in graph.ops if node in graph.holds[op]), None)
        if holder is None and name == node:
            return _find_values(graph, argument, _original(graph, argument, sources[node]))
        if holder is None or graph.holds[holder] == {node}:
            break
        if holder.name == kinds.COMPOSITE:
            graph.open({holder})
        elif node not in graph.values:
            raise _inside_control_flow(graph, argument, name, holder)
        else:
            break
    if name not in graph.values:
        hidden = (node for nodes in graph.holds.values() for node in nodes)
        raise unknown(argument, "value", name, {*graph.values, *hidden} - {name})
    return graph.values[name]


def _original(graph: Graph, argument: str, removed: SourceOp) -> str:
    """The node that a removed one passes on unchanged."""
    ops = graph.program.source_ops
    if removed.part_of not in ("", removed.node):
        raise ArgumentError(
            f"argument '{argument}': '{removed.node}' has no value of its own, since it is a part "
            f"of the recognised {removed.rule}, whose result is '{removed.part_of}'; "
            f"{_WITHOUT_RECOGNITION}"
        )
    if removed.op.split(".")[1:2] in ([name] for name in _IDENTITIES):
        # A write in between may have changed the value through a view.
        earlier = ops[: ops.index(removed)][::-1]
        since = itertools.takewhile(lambda op: op.node != removed.inputs[0], earlier)
        is_single = len(graph.values.get(removed.inputs[0], ())) <= 1
        if is_single and not any("_." in op.op for op in since):
            return removed.inputs[0]
    near = [*removed.inputs[:1], *(op.node for op in ops if removed.node in op.inputs)]
    raise ArgumentError(
        f"argument '{argument}': '{removed.node}' has no value of its own, since export removed "
        f"it or folded it into its reader; name a neighbour, such as {', '.join(map(repr, near))}"
    )


def _inside_control_flow(graph: Graph, argument: str, name: str, op: ir.Operation) -> ArgumentError:
    assert op.name in kinds.CONTROL_FLOW
    source = next(x for x in graph.program.source_ops if x.node in graph.holds[op])
    if op.name == "stablehlo.if" and source.op != "higher_order.cond":
        return ArgumentError(
            f"argument '{argument}': '{name}' lies inside a branch, since the model takes another "
            "way at some sizes or in some calls; specialize the program, or narrow its ranges"
        )
    node = source.node
    return ArgumentError(
        f"argument '{argument}': '{name}' lies inside the loop or branch '{node}', which can only "
        f"be extracted whole; give outputs=['{node}'], or export its body as a model"
    )
