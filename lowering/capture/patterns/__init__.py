"""Recognises ops that a model spells out by hand, and puts the ops themselves in their place.

Each kind is found from one node that every spelling has, its anchor. What is around the anchor is
then matched by meaning, so that each axis, broadcast and constant is derived and none is assumed.
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from lowering.capture.composites import markers
from lowering.capture.composites.outcomes import Recognised
from lowering.capture.composites.selection import Selection
from lowering.capture.graphs import editing
from lowering.capture.patterns import (
    activations,
    attention,
    attention_calls,
    bounds,
    norms,
    reading,
    rotary,
)
from lowering.capture.patterns.reading import Miss
from lowering.capture.patterns.templates import Template
from lowering.capture.patterns.writing import Found, Stretch, Unwanted
from lowering.errors import Error
from lowering.program.origin import Origin

_SOFTMAX = "aten.softmax.int"
_ATTENTION = "aten.scaled_dot_product_attention.default"


@dataclass(frozen=True)
class _Kind:
    noun: str
    finder: Any  # It has `is_anchor(node)`, and `find(stretch, anchor)`, which may raise `Miss`.
    ops: Sequence[str] = ()


# Attention comes after a softmax that is written by hand.
_KINDS = (
    _Kind("an activation", activations, ("aten.gelu.default", "aten.silu.default", _SOFTMAX)),
    _Kind("a norm", norms, ("aten.rms_norm.default", "aten.layer_norm.default")),
    _Kind("a rotary embedding", rotary, ("lowering.rotary",)),
    _Kind("grouped attention", attention_calls, (_ATTENTION,)),
    _Kind("attention", attention, (_ATTENTION,)),
)


def recognise(
    program: ExportedProgram, selection: Selection, decompositions: Mapping[Any, Any]
) -> Recognised:
    with _knowing_weights(program):
        return recognise_in(program.graph_module, selection, decompositions)


def recognise_in(
    root: fx.GraphModule, selection: Selection, decompositions: Mapping[Any, Any]
) -> Recognised:
    """Edits a functional graph, for the ops and patterns that `selection` has."""
    record = Recognised()
    kinds = [kind for kind in _KINDS if any(map(selection.names, kind.ops))]

    def prepare(stretch: Stretch) -> None:
        _search(stretch, kinds, Recognised())

    @functools.cache
    def must_stay(op: Any) -> bool:
        """An op that is preserved by name stays an op, except inside attention."""
        return str(op) not in (_SOFTMAX, _ATTENTION) and selection.asks_for(str(op))

    templates = [Template(x, decompositions, selection.match, prepare) for x in selection.patterns]
    with torch.autocast("cpu", enabled=False):
        for module in editing.graph_modules(root):
            for _, nodes in _stretches(module.graph) if kinds else ():
                free = [node for node in nodes if not must_stay(node.target)]
                with reading.searching(free):
                    _search(Stretch(free, selection.match), kinds, record)
            for span, nodes in _stretches(module.graph) if templates else ():
                own = [_Kind(x.name, x) for x in templates if x.name != span]
                with reading.searching(nodes):
                    _search(Stretch(nodes, selection.match), own, record)
    return record


@contextlib.contextmanager
def _knowing_weights(program: ExportedProgram) -> Iterator[None]:
    placeholders = program.graph.find_nodes(op="placeholder")
    parameters = program.state_dict
    for spec, node in zip(program.graph_signature.input_specs, placeholders, strict=True):
        if spec.kind == InputKind.PARAMETER:
            node.meta[bounds.PARAMETER] = parameters[spec.target]
        elif spec.kind == InputKind.CONSTANT_TENSOR and "lifted_tensor_" in str(spec.target):
            node.meta[reading.LITERAL] = program.constants[spec.target]
    try:
        yield
    finally:
        for node in placeholders:
            node.meta.pop(bounds.PARAMETER, None)
            node.meta.pop(reading.LITERAL, None)


def _stretches(graph: fx.Graph) -> list[tuple[str, list[fx.Node]]]:
    """The nodes of each module or function that is preserved, by its name, and the others.

    The body of a preserved op is in none, and stays what it is.
    """
    stretches: list[tuple[str, list[fx.Node]]] = [("", [])]
    open_: list[list[fx.Node] | None] = [stretches[0][1]]
    for node in graph.nodes:
        if node.target is markers.BEGIN:
            span = markers.Span.of(node)
            stretches.append((span.name, []))
            open_.append(None if span.kind == "op" or open_[-1] is None else stretches[-1][1])
        elif node.target is markers.END:
            open_.pop()
        elif node.op == "call_function" and open_[-1] is not None:
            open_[-1].append(node)
    return stretches


def _search(stretch: Stretch, kinds: Sequence[_Kind], record: Recognised) -> None:
    count = len(stretch.nodes)
    for kind in kinds:
        for node in list(stretch.nodes):
            if node._erased or not node.users or not kind.finder.is_anchor(node):
                continue
            try:
                found = kind.finder.find(stretch, node)
            except Miss as miss:
                record.near_misses[Origin.of(node).node] = f"not {kind.noun}: {miss}"
            except Unwanted:
                continue
            except Error:
                raise
            # The ops stay as the model has them, which is always right.
            except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError) as error:
                why = f"matching does not handle these arguments ({error!r})"
                record.near_misses[Origin.of(node).node] = f"not known to be {kind.noun}: {why}"
            else:
                if found is not None:
                    _replace(found, record)
    for node in reversed(stretch.nodes[count:]):
        _erase_if_dead(node)


def _replace(found: Found, record: Recognised) -> None:
    root = found.root
    found.result.meta["val"] = root.meta["val"]  # Some rules ask for eager's strides.
    root.replace_all_uses_with(found.result)
    parts = [x for x in _erase_if_dead(root) if not reading.is_constant(x)]
    if str(root.target) != found.name:  # Else the model had the op, and it was only simplified.
        record.add(found.name, Origin.of(root).node, {Origin.of(x).node for x in (root, *parts)})


def _erase_if_dead(first: fx.Node) -> list[fx.Node]:
    """Also erases what only that node needed, and returns all."""
    erased, pending = [], [first]
    while pending:
        node = pending.pop()
        is_pure = reading.op(node) is not None and not node._erased and not node.is_impure()
        checks = [user for user in node.users if reading.op(user) == "_assert_tensor_metadata"]
        if is_pure and len(checks) == len(node.users) and "unbacked_bindings" not in node.meta:
            pending += node.all_input_nodes
            for dead in (*checks, node):
                node.graph.erase_node(dead)
            erased.append(node)
    return erased
