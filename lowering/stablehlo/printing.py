"""Tidies a finished module and reads its text and composites out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from torch_mlir import ir

from lowering.program.data import Composite
from lowering.stablehlo import blocks
from lowering.stablehlo.builder import CHECK_TARGET


def text_of(module: ir.Module) -> str:
    text = module.operation.get_asm(enable_debug_info=True, use_local_scope=True)
    return str(text).rstrip("\n") + "\n"


def remove_dead_ops(function: ir.Operation) -> None:
    def sweep(parent: ir.Operation) -> None:
        for op in reversed(_children(parent)):
            is_used = op.name.endswith(".return") or any(next(iter(r.uses), 0) for r in op.results)
            if not (is_used or _has_checks(op, function.parent)):
                op.erase()
            elif op.name in blocks.CONTROL_FLOW:
                sweep(op)

    sweep(function)


def tidy(module: ir.Module) -> None:
    """Removes what `main`'s results and checks do not need."""
    unreached = _functions(module.operation)
    pending = [unreached.pop("main")]
    while pending:
        remove_dead_ops(function := pending.pop())
        callees = map(_callee, _composite_ops(function))
        pending += [unreached.pop(name) for name in callees if name in unreached]
    for body in unreached.values():
        body.erase()


def remove_checks(module: ir.Module) -> None:
    for function in module.body.operations:
        for op in operations(function):
            if is_check(op):
                op.erase()
    tidy(module)


def composites_of(module: ir.Module) -> list[Composite]:
    """Every use in order, each followed by those in its body."""
    functions = _functions(module.operation)

    def uses(function: ir.Operation) -> Iterator[Composite]:
        for op in _composite_ops(function):
            name, version = op.attributes["name"].value, blocks.version_of(op)
            yield Composite(name, version, to_python(blocks.settings_of(op)))
            yield from uses(functions[_callee(op)])

    return list(uses(functions["main"]))


def node_names(function: ir.Operation) -> list[str]:
    """The source node of each op, or "" where its location names none."""
    locations = (op.location for op in operations(function))
    return [loc.name_str if isinstance(loc, ir.NameLoc) else "" for loc in locations]


def is_check(op: ir.Operation) -> bool:
    is_call = op.name == "stablehlo.custom_call"
    return is_call and bool(op.attributes["call_target_name"].value == CHECK_TARGET)


def _has_checks(op: ir.Operation, module: ir.Operation) -> bool:
    if op.name == "stablehlo.composite":
        op = _functions(module)[_callee(op)]
    elif op.name not in blocks.CONTROL_FLOW:
        return is_check(op)
    return any(_has_checks(inner, module) for inner in _children(op))


def _functions(module: ir.Operation) -> dict[str, ir.Operation]:
    return {function.attributes["sym_name"].value: function for function in _children(module)}


def _callee(composite: ir.Operation) -> str:
    return str(composite.attributes["decomposition"].value)


def _children(parent: ir.Operation) -> list[ir.Operation]:
    return [op.operation for region in parent.regions for op in region.blocks[0].operations]


def operations(parent: ir.Operation) -> list[ir.Operation]:
    """Every op in order, each followed by those in its branches or its loop."""
    found = []
    for op in _children(parent):
        found += [op, *operations(op)] if op.name in blocks.CONTROL_FLOW else [op]
    return found


def _composite_ops(function: ir.Operation) -> list[ir.Operation]:
    return [op for op in operations(function) if op.name == "stablehlo.composite"]


def to_python(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.DictAttr):
        return {entry.name: to_python(entry.attr) for entry in attribute}
    if isinstance(attribute, ir.ArrayAttr):
        return [to_python(item) for item in attribute]
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute).tolist() if len(attribute) else []
    return attribute.value
