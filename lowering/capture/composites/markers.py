"""The two ops that enclose a span: the nodes that are to be one composite's body.

They return nothing and only observe their operands, so aliases and in-place writes mean in a
span what they mean outside it. Whatever else the span reads or computes for later nodes, such
as weights, becomes a further operand or result when it is imported.
"""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.composites.marker_ops import BEGIN, END
from lowering.errors import ArgumentError, FormatError
from lowering.program import contract
from lowering.program.origin import Origin, current_place

_FORMAT = 1  # A .pt2 file of a marked model holds its spans.


@dataclass(frozen=True)
class Span:
    name: str
    version: int
    kind: str  # "op", "module" or "marked".
    operand_names: list[str]
    attributes: dict[str, Any]

    @property
    def spec(self) -> str:
        return json.dumps([_FORMAT, *dataclasses.astuple(self)])

    @staticmethod
    def of(marker: fx.Node) -> "Span":
        saved_as, *fields = json.loads(str(marker.args[0]))
        if saved_as != _FORMAT:
            raise FormatError(
                f"the program marks its composites in format {saved_as} and this release reads "
                f"format {_FORMAT}; upgrade torch-lowering or export the model again"
            )
        return Span(*fields)


def is_marker(node: fx.Node) -> bool:
    return node.target is BEGIN or node.target is END


def begin_call(
    name: str,
    version: int,
    kind: str,
    parameters: contract.Parameters,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    attributes: str = "{}",
) -> str:
    """Opens a span around a call that is being traced. `end_call` takes what this returns.

    `attributes` is JSON, which Dynamo passes on as a constant. An argument wins over one of them.
    """
    tensors, numbers, settings = [], [], {}
    for key, value in parameters.bind(args, kwargs).items():
        leaves = pytree.tree_leaves(value)
        if any(isinstance(leaf, torch.Tensor) for leaf in leaves):
            tensors += [(key, leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)]
        elif any(isinstance(leaf, torch.SymInt) for leaf in leaves):
            numbers += [(key, leaf) for leaf in leaves if isinstance(leaf, int | torch.SymInt)]
        elif not (value is None or key in ("self", "cls") or any(map(_is_implicit, leaves))):
            settings[key] = value
    names = [key for key, _ in (*tensors, *numbers)]
    spec = _describe(name, version, kind, names, settings, attributes)
    BEGIN(spec, [tensor for _, tensor in tensors], [number for _, number in numbers])
    return spec


def end_call(spec: str, result: Any) -> Any:
    END(spec, [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)])
    return result


def _is_implicit(value: Any) -> bool:
    """Whether the body takes what it needs of `value` as further operands."""
    return isinstance(value, torch.nn.Module | torch.SymFloat | torch.SymBool)


@torch.compiler.assume_constant_result
def _describe(
    name: str, version: int, kind: str, names: list[str], settings: Any, given: str
) -> str:
    attributes = json.loads(given)
    for key, value in settings.items():
        try:
            if key in ("", contract.OPERAND_NAMES):
                raise ValueError("that name is reserved")
            attributes[key] = contract.plain(value)
        except ValueError as error:
            # A module that is preserved from outside cannot be asked to change its arguments.
            if kind == "marked":
                raise ArgumentError(
                    f"composite '{name}'{current_place()}: the argument '{key}' cannot be an "
                    f"attribute, since {error}; pass a bool, int, float, str or dtype, or a list "
                    "or dict of them, or let the function close over it"
                ) from None
    return Span(name, version, kind, list(names), attributes).spec


def enclose(
    span: Span,
    first: fx.Node,
    last: fx.Node,
    operands: tuple[list[Any], list[Any]],
    results: Sequence[fx.Node],
    origin: Origin | None = None,
) -> fx.Node:
    """Puts a span around the nodes from `first` to `last`, and returns its first marker."""
    graph = first.graph
    with graph.inserting_before(first):
        begin = graph.call_function(BEGIN, (span.spec, *operands))
    with graph.inserting_after(last):
        end = graph.call_function(END, (span.spec, list(results)))
    for marker in (begin, end):
        (origin or Origin.of(first)).stamp(marker, like=first)
    return begin


def remove_unpaired(graph: fx.Graph) -> list[str]:
    """Removes markers that do not nest, and returns a note on each span that is lost."""
    open_: list[fx.Node] = []
    unpaired: list[fx.Node] = []
    for node in graph.nodes:
        if node.target is BEGIN:
            open_.append(node)
        elif node.target is END and all(begin.args[0] != node.args[0] for begin in open_):
            unpaired.append(node)
        elif node.target is END:
            while (begin := open_.pop()).args[0] != node.args[0]:
                unpaired.append(begin)
    notes = []
    for node in (*unpaired, *open_):
        notes.append(
            f"composite '{Span.of(node).name}'{Origin.of(node).place} was not preserved: the "
            "graph holds only part of the call, as when the call raises an exception"
        )
        graph.erase_node(node)
    return notes
