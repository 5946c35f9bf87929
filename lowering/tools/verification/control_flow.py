"""Follows a module's calls, branches, loops and checks, for both ways of computing its ops."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir

from lowering.errors import CheckError
from lowering.stablehlo import blocks, kinds

Values = ChainMap[ir.Value, Any]  # Each is something that NumPy can read.
# Takes any other op and the values that are in sight of it, and gives its results.
Compute = Callable[[ir.Operation, Values], Sequence[Any]]
# For some values, a function that takes what was computed and gives what to go on with.
Changes = Mapping[ir.Value, Callable[[Any], Any]]


def run_main(
    module: ir.Module, arguments: Sequence[Any], compute: Compute, changes: Changes | None = None
) -> list[Any]:
    """Raises CheckError where compiled code should."""
    functions = blocks.functions_of(module)

    def run(region: ir.Region, arguments: Sequence[Any], outer: Values) -> list[Any]:
        values = outer.new_child(dict(zip(region.blocks[0].arguments, arguments, strict=True)))
        ops, end = blocks.split(region.blocks[0])
        for op in ops:
            for result, value in zip(op.results, step(op, values), strict=True):
                values[result] = changes[result](value) if changes and result in changes else value
        return [values[operand] for operand in end.operands]

    def step(op: ir.Operation, values: Values) -> Sequence[Any]:
        operands = [values[operand] for operand in op.operands]
        match kinds.of(op):
            case "composite":
                return run(functions[blocks.callee(op)].regions[0], operands, ChainMap())
            case "if":
                return run(op.regions[0 if np.asarray(operands[0]) else 1], [], values)
            case "case":
                index, count = int(np.asarray(operands[0])), len(op.regions)
                return run(op.regions[index if 0 <= index < count else count - 1], [], values)
            case "while":
                while np.asarray(run(op.regions[0], operands, values)[0]):
                    operands = run(op.regions[1], operands, values)
                return operands
            case "custom_call" if kinds.is_check(op):
                if not np.asarray(operands[0]).all():
                    raise CheckError(op.attributes["backend_config"].value)
                return []
        return compute(op, values)

    return run(functions["main"].regions[0], arguments, ChainMap())
