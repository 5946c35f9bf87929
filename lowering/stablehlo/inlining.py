"""Replaces composites by their bodies."""

from collections.abc import Callable, Container, Iterable

from torch_mlir import ir

from lowering.stablehlo import blocks

# The attribute that names the function behind each kind of call.
CALLEES = {"stablehlo.composite": "decomposition", "func.call": "callee"}


def composite_names(module: ir.Module) -> set[str]:
    """Nested ones too."""
    ops = blocks.nested_operations(module.operation)
    return {op.attributes["name"].value for op in ops if op.name == "stablehlo.composite"}


def inline_composites(module: ir.Module, keep: Container[str]) -> None:
    """Inlines every composite whose name is not in `keep`, also inside those that are."""
    inline_where(module, lambda composite: composite.attributes["name"].value not in keep)


def inline_where(module: ir.Module, is_chosen: Callable[[ir.Operation], bool]) -> None:
    """Inlines the chosen composites and calls."""
    functions = blocks.functions_of(module)
    pending = list(blocks.nested_operations(module.operation))
    while pending:
        op = pending.pop()
        if op.name in CALLEES and is_chosen(op):
            pending += _inline(op, functions[op.attributes[CALLEES[op.name]].value])


def inline_each(module: ir.Module, composites: Iterable[ir.Operation]) -> None:
    functions = blocks.functions_of(module)
    for op in composites:
        _inline(op, functions[op.attributes["decomposition"].value])


def _inline(composite: ir.Operation, body: ir.Operation) -> list[ir.Operation]:
    """Returns the new ops."""
    copy = body.clone(ip=ir.InsertionPoint(body)).operation
    arguments = blocks.entry_block(copy).arguments
    for argument, operand in zip(arguments, composite.operands, strict=True):
        argument.replace_all_uses_with(operand)
    *moved, end = blocks.operations(copy)
    added = [op for top in moved for op in (top, *blocks.nested_operations(top))]
    site, unknown = composite.location, ir.Location.unknown()
    for op in added:
        op.location = site if op.location == unknown else ir.Location.callsite(op.location, [site])
    for op in moved:
        op.move_before(composite)
    blocks.replace(composite, list(end.operands))
    copy.erase()
    return added
