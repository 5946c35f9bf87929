"""Runs a StableHLO module on the reference interpreter, one op at a time.

The interpreter aborts on a dynamic shape. Here control flow is followed in Python, and every other
op is specialised to the sizes that its operands turn out to have. StableHLO's own passes do that,
so that the answer owes nothing to our inference of sizes.

This file is also the child process, `stepper.py REQUEST ANSWER`. It imports nothing that loads
torch, which would take longer than most runs do.
"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.bindings import new_context, stablehlo

# The attributes of the modules that the parent and the child exchange.
ARGUMENTS, RESULTS, FAILED_CHECK = "lowering.arguments", "lowering.results", "lowering.failed_check"

_MAKE_STATIC = "builtin.module(stablehlo-refine-shapes,func.func(stablehlo-canonicalize-dynamism))"

Values = list[ir.Attribute]


class FailedCheck(Exception):
    """One of the program's own run-time checks failed."""


class Stepper:
    def __init__(self, module: ir.Module) -> None:
        self._make_static = PassManager.parse(_MAKE_STATIC)
        self._functions = blocks.functions_of(module)
        self._values: dict[ir.Value, ir.Attribute] = {}

    def call(self, function: str, arguments: Values) -> Values:
        return self._run(self._functions[function].regions[0], arguments)

    def _run(self, region: ir.Region, arguments: Values) -> Values:
        block = region.blocks[0]
        self._values.update(zip(block.arguments, arguments, strict=True))
        *ops, end = (view.operation for view in block.operations)
        for op in ops:
            results = self._step(op, [self._values[operand] for operand in op.operands])
            self._values.update(zip(op.results, results, strict=True))
        return [self._values[operand] for operand in end.operands]

    def _step(self, op: ir.Operation, operands: Values) -> Values:
        match kinds.of(op):
            case "constant":
                return [op.attributes["value"]]
            case "composite":
                return self.call(blocks.callee(op), operands)
            case "if":
                return self._run(op.regions[0 if np.array(operands[0]) else 1], [])
            case "case":
                index, count = int(np.array(operands[0])), len(op.regions)
                return self._run(op.regions[index if 0 <= index < count else count - 1], [])
            case "while":
                while np.array(self._run(op.regions[0], operands)[0]):
                    operands = self._run(op.regions[1], operands)
                return operands
            case "custom_call" if not op.results:
                if not np.array(operands[0]):
                    raise FailedCheck(op.attributes["backend_config"].value)
                return []
            case "gather" | "dynamic_gather" if 0 in operands[0].type.shape:
                # Its windows must fit the operand, even if it takes none.
                operands = [_zeros_in_place_of(operands[0]), *operands[1:]]
        return self._evaluate(op, operands)

    def _evaluate(self, op: ir.Operation, operands: Values) -> Values:
        count = len(operands) - len(kinds.size_operands(op))
        module = _isolate(op, [x.type for x in operands[:count]], self._values)
        if count < len(operands) or not blocks.is_static(op.results):
            self._make_static.run(module.operation)
        types = [value.type for value in blocks.returned(module.body.operations[0])]
        if all(0 in type_.shape for type_ in types):
            return [ir.Attribute.parse(f"dense<> : {type_}") for type_ in types]
        return list(stablehlo.eval_module(module, operands[:count]))


def _zeros_in_place_of(empty: ir.Attribute) -> ir.Attribute:
    element = empty.type.element_type
    kind = ir.IntegerAttr if isinstance(element, ir.IntegerType) else ir.FloatAttr
    type_ = ir.RankedTensorType.get([max(size, 1) for size in empty.type.shape], element)
    return ir.DenseElementsAttr.get_splat(type_, kind.get(element, 0))


def _isolate(
    op: ir.Operation, types: Sequence[ir.Type], values: Mapping[ir.Value, ir.Attribute]
) -> ir.Module:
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
        try:
            results = Stepper(request).call("main", list(request.operation.attributes[ARGUMENTS]))
            answer.operation.attributes[RESULTS] = ir.ArrayAttr.get(results)
        except FailedCheck as failure:
            answer.operation.attributes[FAILED_CHECK] = ir.StringAttr.get(str(failure))
        blocks.write_module(answer, paths[1])


if __name__ == "__main__":
    _serve([Path(argument) for argument in sys.argv[1:]])
