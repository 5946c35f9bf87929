"""`lowering.decompose`: an exported program, decomposed except for some ops."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import fx
from torch._export.utils import _check_valid_to_preserve
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from lowering.capture.composites import markers, modules
from lowering.capture.composites.op_spans import enclose_op
from lowering.capture.composites.selection import Selection, functional_form, is_mutable
from lowering.capture.functional.decompose import record_origins, run_decompositions
from lowering.capture.graphs import editing
from lowering.capture.graphs.nodes import calls
from lowering.capture.tracing.trace import quietly
from lowering.errors import ArgumentError
from lowering.program import origin
from lowering.program.origin import Origin
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.support.notices import warn


def decompose(
    exported_program: ExportedProgram, preserve: Iterable[Any] = DEFAULT_PRESERVE
) -> ExportedProgram:
    """Gives a new `ExportedProgram` in Core ATen, in which the preserved ops stay whole.

    Args:
        exported_program: It is left as it was, and shares its weights with the result.
        preserve: Ops, as for `export`, with or without conditions. No modules and no bodies.

    Example:
        >>> core = lowering.decompose(torch.export.export(model, (x,)), preserve=["aten.linear"])
        >>> [str(node.target) for node in core.graph.nodes if node.op == "call_function"]
        ['aten.linear.default', 'aten.gelu.default']
    """
    if not isinstance(exported_program, ExportedProgram):
        raise ArgumentError(
            "argument 'exported_program': expected what torch.export.export returns, got "
            f"{type(exported_program).__name__}"
        )
    selection = Selection(preserve, modules.paths_of(exported_program))
    labels = [x.label for x in selection.requests if x.module is not None or x.body is not None]
    if labels := [*labels, *(f"pattern '{x.name}'" for x in selection.patterns)]:
        raise ArgumentError(
            f"argument 'preserve': {labels[0]} needs a composite, which an FX graph cannot hold; "
            "list only ops here, without bodies, or use lowering.export"
        )
    with quietly():
        program = editing.flat_copy(exported_program)
        notes = list(_obstacles(program, selection))
        table, enclosed = _plan(program.graph, selection)
        result = run_decompositions(program, table)
        record_origins(program.graph_module, result.graph_module)
        notes += _restore(result.graph, enclosed)
        for node in editing.all_nodes(result.graph_module):
            node.meta.pop(origin.KEY, None)
            selection.match(node)
        editing.finish_editing(result)
    for note in (*selection.unmatched(), *notes):
        warn(note)
    return result


def _obstacles(program: ExportedProgram, selection: Selection) -> Iterator[str]:
    for node in calls(program.graph_module):
        op, subject = node.target, f"preserve: {node.target}{Origin.of(node).place}"
        is_wanted, is_in_branch = selection.match(node), node.graph is not program.graph
        if selection.names(str(op)) and is_mutable(op):
            yield f"{subject} was not preserved: it writes in place, and the result is functional"
        elif is_in_branch and is_wanted and _always_decomposes(op):
            yield f"{subject} was not preserved: PyTorch always decomposes it in control flow"
        elif is_in_branch and not is_wanted and selection.names(str(op)):
            yield f"{subject} was not decomposed: a condition has no effect in control flow"


def _always_decomposes(op: Any) -> bool:
    """PyTorch will not keep an op that may return a view, if it is made of other ops."""
    return not is_mutable(op) and op._can_decompose() and not _check_valid_to_preserve(op)


def _plan(graph: fx.Graph, selection: Selection) -> tuple[dict[Any, Any], dict[str, fx.Node]]:
    """The decompositions to run, and the calls that PyTorch will decompose regardless."""
    full = torch.export.default_decompositions().materialize()
    table = {op: function for op, function in full.items() if not selection.names(str(op))}
    enclosed = {}
    for node in list(graph.nodes):
        op = functional_form(node.target)
        if not isinstance(op, torch._ops.OpOverload):
            continue
        if not selection.match(node):
            if op in full and op not in table:
                node.target = _calling(full[op], in_place=op is not node.target)
        elif not isinstance(node.meta.get("val"), torch.Tensor | list | tuple):
            continue
        elif _always_decomposes(op):
            enclose_op(node, str(op))
            enclosed[node.name] = node
        else:
            table.pop(op, None)
    return table, enclosed


def _calling(function: Callable[..., Any], *, in_place: bool) -> Callable[..., Any]:
    def decomposed(*args: Any, **kwargs: Any) -> Any:
        # A tracing mode would take the call of a C++ decomposition for a call of the op.
        with torch._C.DisableTorchFunction():
            result = function(*args, **kwargs)
        return args[0].copy_(result) if in_place else result

    return decomposed


def _restore(graph: fx.Graph, enclosed: dict[str, fx.Node]) -> list[str]:
    """Replaces each span by the call that it was put around."""
    rebuilt = {}
    for begin in graph.find_nodes(op="call_function", target=markers.BEGIN):
        if (call := enclosed.get(Origin.of(begin).node)) is None:
            continue
        end = begin.next
        while end.target is not markers.END:
            end = end.next
        rebuilt[call] = _rebuild(call, begin, end)
        graph.erase_node(end)
        graph.erase_node(begin)
    graph.eliminate_dead_code()
    live = set(graph.nodes)
    return [
        f"preserve: {call.target}{Origin.of(call).place} was not preserved: once writes in place "
        "are made functional, nothing reads its result"
        for call, node in rebuilt.items()
        if node not in live
    ]


def _rebuild(call: fx.Node, begin: fx.Node, end: fx.Node) -> fx.Node:
    graph, results = begin.graph, pytree.tree_leaves(end.args[1])
    before, after = (pytree.tree_leaves(marker.args[1:]) for marker in (call.prev, begin))
    operands = dict(zip(before, after, strict=True))
    args, kwargs = fx.map_arg((call.args, call.kwargs), operands.__getitem__)
    with graph.inserting_before(end):
        rebuilt = graph.call_function(functional_form(call.target), args, kwargs)
        item = functools.partial(graph.call_function, operator.getitem)
        is_single = isinstance(call.meta["val"], torch.Tensor)
        values = [rebuilt] if is_single else [item((rebuilt, i)) for i in range(len(results))]
    rebuilt.meta = {**begin.meta, "val": [result.meta["val"] for result in results]}
    for old, new in zip(results, values, strict=True):
        new.meta = {**begin.meta, "val": old.meta["val"]}
        old.replace_all_uses_with(new, lambda user: user > end)
    return rebuilt
