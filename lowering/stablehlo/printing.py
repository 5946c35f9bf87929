"""Tidies a finished module and reads its text and composites out."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from torch_mlir import ir

from lowering.program.data import Composite
from lowering.stablehlo import blocks, cleaning, folding, inlining, kinds, locations

_HEX_BOOLEANS = re.compile(r'dense<"0x[0-9A-F]+"> : (?P<type>tensor<[0-9x]+xi1>)')


def text_of(module: ir.Module, *, with_locations: bool = True) -> str:
    text = module.operation.get_asm(enable_debug_info=with_locations, use_local_scope=True)
    with module.context:
        return _HEX_BOOLEANS.sub(_spell_out, str(text)).rstrip("\n") + "\n"


def _spell_out(literal: re.Match[str]) -> str:
    """Versions of MLIR disagree on whether a boolean in hexadecimal takes a bit or a byte."""
    values = np.array(ir.Attribute.parse(literal[0])).astype(int).tolist()
    return f"dense<{str(values).replace(' ', '')}> : {literal['type']}"


class Printed(NamedTuple):
    """The fields of a program that follow from its module."""

    clean_text: str
    checked_text: str
    composites: list[Composite]


def print_program(module: ir.Module) -> Printed:
    """For a tidy module, which is left as `make_clean` leaves it."""
    module.operation.verify()
    checked_text = text_of(module)
    make_clean(module)
    return Printed(text_of(module), checked_text, composites_of(module))


def make_clean(module: ir.Module) -> None:
    """The form for other consumers."""
    _erase_checks(module)
    inlining.inline_where(module, _is_private)
    cleaning.clean(module)
    tidy(module)


def _is_private(op: ir.Operation) -> bool:
    return op.name == kinds.COMPOSITE and blocks.name_of(op) == kinds.FOURIER


def remove_dead_ops(function: ir.Operation) -> None:
    def sweep(parent: ir.Operation) -> None:
        for op in reversed(_children(parent)):
            is_used = op.name.endswith(".return") or any(next(iter(r.uses), 0) for r in op.results)
            if not (is_used or _has_checks(op, function.parent)):
                op.erase()
            elif op.name in kinds.CONTROL_FLOW:
                sweep(op)

    sweep(function)


def tidy(module: ir.Module) -> None:
    """Removes what `main`'s results and checks do not need."""
    unreached = blocks.functions_of(module)
    pending = [unreached.pop("main")]
    while pending:
        remove_dead_ops(function := pending.pop())
        callees = map(blocks.callee, _composite_ops(function))
        pending += [unreached.pop(name) for name in callees if name in unreached]
    for body in unreached.values():
        body.erase()


def remove_checks(module: ir.Module) -> None:
    _erase_checks(module)
    tidy(module)


def remove_passed_checks(module: ir.Module) -> None:
    """Those that depend on no argument, and hold."""
    with folding.constants() as constants:
        passed = [op for op in _checks(module) if constants.number(op.operands[0])]
    for op in passed:
        op.erase()


def _erase_checks(module: ir.Module) -> None:
    for op in _checks(module):
        op.erase()


def _checks(module: ir.Module) -> list[ir.Operation]:
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == "stablehlo.custom_call" and kinds.is_check(op):
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def composites_of(module: ir.Module) -> list[Composite]:
    """Every use in order, each followed by those in its body."""
    functions = blocks.functions_of(module)

    def uses(function: ir.Operation) -> Iterator[Composite]:
        for op in _composite_ops(function):
            name, version = blocks.name_of(op), blocks.version_of(op)
            yield Composite(name, version, to_python(blocks.settings_of(op)))
            yield from uses(functions[blocks.callee(op)])

    return list(uses(functions["main"]))


def node_names(function: ir.Operation) -> list[str]:
    return list(map(locations.node_of, operations(function)))


def _has_checks(op: ir.Operation, module: ir.Operation) -> bool:
    if op.name == kinds.COMPOSITE:
        name = blocks.callee(op)
        op = next(x for x in _children(module) if x.attributes["sym_name"].value == name)
    elif op.name not in kinds.CONTROL_FLOW:
        return kinds.is_check(op)
    return any(_has_checks(inner, module) for inner in _children(op))


def _children(parent: ir.Operation) -> list[ir.Operation]:
    return [op.operation for region in parent.regions for op in region.blocks[0].operations]


def operations(parent: ir.Operation) -> list[ir.Operation]:
    """Every op in order, each followed by those in its branches or its loop."""
    found = []
    for op in _children(parent):
        found += [op, *operations(op)] if op.name in kinds.CONTROL_FLOW else [op]
    return found


def _composite_ops(function: ir.Operation) -> list[ir.Operation]:
    return [op for op in operations(function) if op.name == kinds.COMPOSITE]


def to_python(attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.DictAttr):
        return {entry.name: to_python(entry.attr) for entry in attribute}
    if isinstance(attribute, ir.ArrayAttr):
        return [to_python(item) for item in attribute]
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute).tolist() if len(attribute) else []
    return attribute.value
