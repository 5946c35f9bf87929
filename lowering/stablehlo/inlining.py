"""Replaces composites by their bodies."""

from collections.abc import Callable, Container, Iterable

from torch_mlir import ir

from lowering.stablehlo import blocks, kinds

# The attribute that names the function behind each kind of call.
CALLEES = {kinds.COMPOSITE: "decomposition", "func.call": "callee"}


def composite_names(module: ir.Module) -> set[str]:
    """Nested ones too."""
    ops = blocks.nested_operations(module.operation)
    return {blocks.name_of(op) for op in ops if op.name == kinds.COMPOSITE}


def inline_composites(module: ir.Module, keep: Container[str]) -> None:
    """Inlines every composite whose name is not in `keep`, also inside those that are."""
    inline_where(module, lambda composite: blocks.name_of(composite) not in keep)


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
        _inline(op, functions[blocks.callee(op)])


def _inline(composite: ir.Operation, body: ir.Operation) -> list[ir.Operation]:
    """Returns the new ops."""
    copy = body.clone(ip=ir.InsertionPoint(body)).operation
    arguments = blocks.entry_block(copy).arguments
    for argument, operand in zip(arguments, composite.operands, strict=True):
        argument.replace_all_uses_with(operand)
    added = list(blocks.nested_operations(copy))[:-1]
    site, unknown = composite.location, ir.Location.unknown()
    for op in added:
        op.location = site if op.location == unknown else ir.Location.callsite(op.location, [site])
    blocks.replace(composite, blocks.hoist(copy.regions[0], composite))
    copy.erase()
    return added
