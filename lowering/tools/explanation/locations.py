"""Reads from a stage's locations which nodes its ops and kernels came from."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from torch_mlir import ir

from lowering.codegen.toolchain import run_tool
from lowering.errors import ToolError
from lowering.stablehlo import blocks, kinds, printing
from lowering.stablehlo.bindings import new_context

_DECLINED = "lowering.declined"


@dataclass(frozen=True)
class Mark:
    """A node's name in a location. Repeated blocks share names, and differ in `caller`."""

    node: str
    caller: str  # The path of the module whose inlined body holds the op, if there is one.

    def is_in(self, module: str) -> bool:
        """Whether this is the copy that runs for an op of `module`."""
        return f"{module}.".startswith(f"{self.caller}.")


@dataclass(frozen=True)
class KernelCall:
    kernel: str
    structure: str
    function: str  # "main" or "prepare".
    marks: tuple[Mark, ...]  # The root's comes first.


@dataclass(frozen=True)
class Decline:
    """Why a pass did not give an op a fast kernel."""

    reason: str
    marks: tuple[Mark, ...]


@dataclass(frozen=True)
class Scheduled:
    calls: list[KernelCall]
    declines: list[Decline]


def read_stablehlo(text: str) -> tuple[list[str], dict[str, Counter[str]]]:
    """The names of `main`'s arguments, and how many ops of each kind each node became."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with new_context():
        module = ir.Module.parse(text)
        functions = blocks.functions_of(module)
        first_copies: dict[str, object] = {}
        for name, function in functions.items():
            for op in printing.operations(function):
                # Constants are shared, so they belong to no one node.
                is_counted = op.name != "stablehlo.constant" and not op.name.endswith(".return")
                for mark in marks_in(op.location) if is_counted else ():
                    # Inlining and specializing copy a shared body, and one copy is counted.
                    copy = name, op.location
                    if first_copies.setdefault(mark.node, copy) == copy:
                        counts[mark.node][kinds.of(op)] += 1
        arguments = blocks.entry_block(functions["main"]).arguments
        return [argument.location.name_str for argument in arguments], counts


def read_scheduled(text: str) -> Scheduled:
    # This process has no `lowering` dialect, so it can read only the generic form.
    flags = ["--mlir-print-op-generic", "--mlir-print-debuginfo"]
    # The two MLIRs pack booleans differently in hexadecimal.
    flags.append("--mlir-print-elementsattrs-with-hex-if-larger=-1")
    (generic,) = run_tool("lowering-opt", text, flags, {"-o": "generic.mlir"})
    with new_context() as context:
        context.allow_unregistered_dialects = True
        try:
            module = ir.Module.parse(generic.decode())
        except ir.MLIRError as error:
            raise ToolError(f"the scheduled stage cannot be read: {error}") from error
        functions = blocks.functions_of(module)
        calls = [
            KernelCall(
                kernel := op.attributes["callee"].value,
                functions[kernel].attributes["lowering.structure"].value,
                name,
                tuple(dict.fromkeys(marks_in(op.location))),
            )
            for name, function in functions.items()
            if name in ("main", "prepare")
            for op in blocks.nested_operations(function)
            if op.name == "lowering.call"
        ]
        attributes = module.operation.attributes
        entries = attributes[_DECLINED] if _DECLINED in attributes else ()  # noqa: SIM401
        return Scheduled(calls, [*map(_read_decline, entries)])


def _read_decline(entry: ir.DictAttr) -> Decline:
    # The bindings raise on taking a location out of an attribute, so it goes through text.
    location = str(entry).removeprefix("{location = ").rpartition(f", op = {entry['op']}")[0]
    marks = marks_in(ir.Module.parse(f"module {{}} {location}").operation.location)
    return Decline(entry["reason"].value, tuple(dict.fromkeys(marks)))


def marks_in(location: ir.Location, caller: str = "") -> Iterator[Mark]:
    if isinstance(location, ir.FusedLoc):
        for part in location.locations:
            yield from marks_in(part, caller)
    elif isinstance(location, ir.CallSiteLoc):
        yield from marks_in(location.callee, caller or outermost_module(location))
    elif isinstance(location, ir.NameLoc):
        yield Mark(location.name_str, caller)


def outermost_module(location: ir.Location) -> str:
    while isinstance(location, ir.CallSiteLoc):
        location = location.caller
    if isinstance(location, ir.NameLoc) and isinstance(location.child_loc, ir.NameLoc):
        return str(location.child_loc.name_str)
    return ""
