"""Writes where an op came from as its location, and reads that back."""

from typing import TYPE_CHECKING

from torch_mlir import ir

if TYPE_CHECKING:  # It loads torch, which the child processes do without.
    from lowering.program.origin import Origin


def location(origin: "Origin", context: ir.Context) -> ir.Location:
    source = None
    if origin.file:
        source = ir.Location.file(origin.file, origin.line, 0, context=context)
    in_module = ir.Location.name(origin.module, source, context=context)
    return ir.Location.name(origin.node, in_module, context=context)


def node_of(op: ir.Operation) -> str:
    """The name of its source node, or "" if it has none."""
    location = op.location
    while isinstance(location, ir.CallSiteLoc):
        location = location.callee
    return str(location.name_str) if isinstance(location, ir.NameLoc) else ""


def at(op: ir.Operation) -> str:
    """Words to follow the op's name in a message."""
    where = place(op.location, "")
    return f" at {where}" if where else ""


def source_line(location: ir.Location, name: str) -> tuple[str, int]:
    """The producer's own line if the module records it, and else the module's."""
    # A diagnostic's location comes as the base class.
    location = ir.Location.from_attr(location.attr)
    if isinstance(location, ir.FileLineColLoc):
        return name if location.filename == "-" else location.filename, location.start_line
    inner = []
    if isinstance(location, ir.NameLoc):
        inner = [location.child_loc]
    elif isinstance(location, ir.CallSiteLoc):
        inner = [location.callee, location.caller]
    elif isinstance(location, ir.FusedLoc):
        inner = location.locations
    return next((x for x in (source_line(part, name) for part in inner) if x[1]), (name, 0))


def place(location: ir.Location, name: str) -> str:
    file, line = source_line(location, name)
    return f"{file}:{line}" if line else file
