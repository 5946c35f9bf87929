"""Runs a StableHLO module on the reference interpreter, one op at a time.

The interpreter aborts on a dynamic shape. Here control flow is followed in Python, and every other
op is specialised to the sizes that its operands turn out to have. StableHLO's own passes do that,
so that the answer owes nothing to our inference of sizes.

This file is also the child process, `stepper.py REQUEST ANSWER`. It imports nothing that loads
torch, which would take longer than most runs do.
"""

import functools
import sys
from collections.abc import Sequence
from pathlib import Path

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.errors import CheckError
from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.bindings import new_context, stablehlo
from lowering.tools.verification.control_flow import Values, run_main

# The attributes of the modules that the parent and the child exchange.
ARGUMENTS, RESULTS, FAILED_CHECK = "lowering.arguments", "lowering.results", "lowering.failed_check"

_MAKE_STATIC = "builtin.module(stablehlo-refine-shapes,func.func(stablehlo-canonicalize-dynamism))"


def _compute(make_static: PassManager, op: ir.Operation, values: Values) -> list[ir.Attribute]:
    if kinds.of(op) == "constant":
        return [op.attributes["value"]]
    size_operands = kinds.size_operands(op)
    operands = [values[x] for x in op.operands][: len(op.operands) - len(size_operands)]
    if kinds.of(op) in ("gather", "dynamic_gather") and 0 in operands[0].type.shape:
        # Its windows must fit the operand, even if it takes none.
        operands[0] = _zeros_in_place_of(operands[0])
    module = _isolate(op, [x.type for x in operands], values)
    if size_operands or not blocks.is_static(op.results):
        make_static.run(module.operation)
    types = [value.type for value in blocks.returned(module.body.operations[0])]
    if all(0 in type_.shape for type_ in types):
        return [ir.Attribute.parse(f"dense<> : {type_}") for type_ in types]
    return list(stablehlo.eval_module(module, operands))


def _zeros_in_place_of(empty: ir.Attribute) -> ir.Attribute:
    element = empty.type.element_type
    kind = ir.IntegerAttr if isinstance(element, ir.IntegerType) else ir.FloatAttr
    type_ = ir.RankedTensorType.get([max(size, 1) for size in empty.type.shape], element)
    return ir.DenseElementsAttr.get_splat(type_, kind.get(element, 0))


def _isolate(op: ir.Operation, types: Sequence[ir.Type], values: Values) -> ir.Module:
    """A module that takes `op`'s first operands. All else that it reads becomes constants."""

    def copy(arguments: Sequence[ir.Value]) -> ir.Operation:
        twin = blocks.copy_of(op, arguments)
        before = ir.InsertionPoint(twin)
        for user in (twin, *blocks.nested_operations(twin)):
            for index, operand in enumerate(user.operands):
                if operand in values:
                    user.operands[index] = blocks.constant(values[operand], op.location, before)
        return twin

    return blocks.module_of(types, copy)


def _serve(paths: Sequence[Path]) -> None:
    with new_context(), ir.Location.unknown():
        request, answer = ir.Module.parse(paths[0].read_bytes()), ir.Module.create()
        compute = functools.partial(_compute, PassManager.parse(_MAKE_STATIC))
        try:
            results = run_main(request, list(request.operation.attributes[ARGUMENTS]), compute)
            answer.operation.attributes[RESULTS] = ir.ArrayAttr.get(results)
        except CheckError as failure:
            answer.operation.attributes[FAILED_CHECK] = ir.StringAttr.get(str(failure))
        blocks.write_module(answer, paths[1])


if __name__ == "__main__":
    _serve([Path(argument) for argument in sys.argv[1:]])
