"""Cuts each node out of the ops' own cases, which checks the formulas for dynamic sizes."""

import flow_cases
import movement_cases
import op_cases
import pytest
import torch
from torch_mlir import ir

import lowering
from lowering.stablehlo.bindings import new_context
from lowering.support import formula
from lowering.tools.extraction import selection
from lowering.tools.extraction.graph import Graph
from lowering.tools.extraction.subprogram import Subprogram
from lowering.tools.verification.programs import reference_results

CASES = op_cases.DYNAMIC | movement_cases.DYNAMIC | flow_cases.CASES
# A slice between two bounds from the data has a size that no argument's size can be solved for.
del CASES["item_in_slice"]


def run(program, inputs):
    results = reference_results(program, program.signature.flatten(inputs), seconds=120)
    sizes = {
        size.linear[0]: (actual - size.linear[2]) // size.linear[1]
        for spec, x in zip(program.signature.inputs, inputs, strict=True)
        for size, actual in zip(spec.shape, x.shape, strict=True)
        if getattr(size, "linear", None)
    }
    for spec, result in zip(program.signature.outputs, results, strict=False):
        for size, actual in zip(map(str, spec.shape), result.shape, strict=True):
            if sizes.keys() >= set(formula.symbols(size)):
                assert formula.evaluate(size, sizes) == actual, spec
    return results


def values_in_model(graph, values, inputs):
    subprogram = Subprogram(graph, selection.Cut(set(graph.ops), values, keeps_sizes=True))
    given = dict(zip(graph.specs, inputs, strict=True))
    return run(subprogram.program(), [given[value] for value in subprogram.inputs])


@pytest.mark.one_in(len(CASES) // 2)
@pytest.mark.parametrize("name", CASES)
def test_each_node_alone(name):
    case = CASES[name]
    program = lowering.export(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    with new_context(), ir.Location.unknown():
        graph = Graph(program, keeps_layouts=True)
        inputs = program.signature.flatten(case.other_args[-1] if case.other_args else case.args)
        groups = {frozenset(graph.holds[op]) for op in graph.ops} - {frozenset()}
        cuts = [
            selection.around(graph, [x for x in graph.ops if graph.holds[x] == g]) for g in groups
        ]
        subprograms = [(Subprogram(graph, cut), cut.outputs) for cut in cuts if cut.outputs]
        assert subprograms
        edges = list(
            dict.fromkeys(
                x for subprogram, ends in subprograms for x in (*subprogram.inputs, *ends)
            )
        )
        known = dict(zip(edges, values_in_model(graph, edges, inputs), strict=True))
        for subprogram, outputs in subprograms:
            actual = run(subprogram.program(), [known[value] for value in subprogram.inputs])
            torch.testing.assert_close(actual, [known[x] for x in outputs], equal_nan=True)
