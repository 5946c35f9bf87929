"""Imports a functional graph that another tracer has made, and whose sizes that one guards."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from lowering.calling import structure
from lowering.calling.signature import Signature, TensorSpec
from lowering.capture import patterns
from lowering.capture.composites import markers
from lowering.capture.composites.selection import Selection
from lowering.capture.functional import interface
from lowering.capture.functional.decompose import restore_public_forms
from lowering.capture.graphs import editing, finite_weights
from lowering.importer.cases import Argument, Case, Main
from lowering.importer.convert import convert
from lowering.importer.rules import RULES
from lowering.program.data import ProgramData
from lowering.stablehlo import complex_ops, sizes
from lowering.stablehlo.registry import TensorType


@dataclass(frozen=True)
class Imported:
    program: ProgramData
    conditions: list[Any]  # What the rules need of the sizes. Nothing checks it in a call.
    lowered: set[str]  # The ops that were not kept whole.


def import_functional(
    module: fx.GraphModule,
    weights: Mapping[str, torch.Tensor],
    written: Sequence[int],
    ranges: sizes.Ranges,
    selection: Selection,
    decompositions: Mapping[Any, Any],
) -> Imported:
    """Edits `module`, which takes the weights and then the inputs: tensors, and ints that are
    symbols. It returns the outputs, and then the new values of the `written` inputs.
    """
    for each in editing.graph_modules(module):
        markers.remove_unpaired(each.graph)
    restore_public_forms(module, {*filter(selection.names, RULES)})
    patterns.recognise_in(module, selection, decompositions)
    finite_weights.require(module, {})
    results: Any = module.graph.output_node().args[0]
    count = len(results) - len(written)
    for new_value in results[count:]:
        interface.mark_updates(new_value)
    calls = [node for node in editing.all_nodes(module) if str(node.target) in RULES]
    preserved = {x for x in calls if selection.match(x) and not complex_ops.are_involved_in(x)}

    placeholders = module.graph.find_nodes(op="placeholder")
    names = [*weights, *[None] * (len(placeholders) - len(weights))]
    arguments = [*map(_argument, placeholders, names)]
    case = Case(module.graph, preserved, range(len(arguments)), ranges)
    converted = convert(Main(arguments, [case], ranges))
    inputs, outputs = ([*map(_spec, nodes)] for nodes in (placeholders[len(weights) :], results))
    signature = dataclasses.replace(
        Signature.of_tensors(inputs, outputs[:count]),
        output_structure=structure.flat(count),
        written=tuple(written),
    )
    program = ProgramData(
        **converted.printed._asdict(),
        weights={name: x for name, x in weights.items() if name not in converted.unused},
        signature=signature,
        example_inputs=None,
    )
    lowered = {str(node.target) for node in calls if node not in preserved}
    return Imported(program, list(converted.conditions), lowered)


def _argument(node: fx.Node, weight: str | None) -> Argument:
    fake = node.meta["val"]
    if isinstance(fake, torch.Tensor):
        return Argument(node, TensorType(sizes.shape_of(fake.shape), fake.dtype), weight)
    symbol: sympy.Symbol = sizes.of(fake)
    return Argument(node, TensorType((), torch.int64), symbol=symbol)


def _spec(node: fx.Node) -> TensorSpec:
    fake = node.meta["val"]
    if isinstance(fake, torch.Tensor):
        return TensorSpec(node.name, fake.dtype, interface.described(fake.shape))
    return TensorSpec(node.name, torch.int64, ())
