"""Tidies a finished module and reads its text and composites out."""

from typing import Any

import numpy as np
from torch_mlir import ir

from lowering.program import Composite

_ROOTS = ("func.return", "stablehlo.custom_call")


def text_of(module: ir.Module) -> str:
    text = module.operation.get_asm(enable_debug_info=True, use_local_scope=True)
    return str(text).rstrip("\n") + "\n"


def remove_dead_ops(function: ir.Operation) -> None:
    for op in reversed(_operations(function)):
        if op.name not in _ROOTS and not any(next(iter(r.uses), None) for r in op.results):
            op.erase()


def tidy(module: ir.Module) -> None:
    """Removes what `main`'s results and checks do not need."""
    main, *bodies = (op.operation for op in module.body.operations)
    for function in (main, *bodies):
        remove_dead_ops(function)
    used = {op.attributes["decomposition"].value for op in _composite_ops(main)}
    for body in bodies:
        if body.attributes["sym_name"].value not in used:
            body.erase()


def remove_checks(module: ir.Module) -> None:
    for function in module.body.operations:
        for op in _operations(function):
            if op.name == "stablehlo.custom_call":
                op.erase()
    tidy(module)


def composites_of(module: ir.Module) -> list[Composite]:
    return [
        Composite(
            op.attributes["name"].value,
            op.attributes["version"].value,
            {entry.name: _to_python(entry.attr) for entry in op.attributes["composite_attributes"]},
        )
        for op in _composite_ops(module.body.operations[0])
    ]


def _operations(function: ir.Operation) -> list[ir.Operation]:
    return [op.operation for op in function.regions[0].blocks[0].operations]


def _composite_ops(function: ir.Operation) -> list[ir.Operation]:
    return [op for op in _operations(function) if op.name == "stablehlo.composite"]


def _to_python(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.ArrayAttr):
        return [_to_python(item) for item in attribute]
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute).tolist() if len(attribute) else []
    return attribute.value
