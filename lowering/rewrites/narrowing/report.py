"""Names the model's ops that a target's element types cannot serve."""

from collections.abc import Iterator

import torch
from torch_mlir import ir

from lowering.calling.frameworks import dtype_name
from lowering.errors import UnsupportedError
from lowering.program.data import ProgramData
from lowering.program.origin import Origin
from lowering.program.source_ops import SourceOp
from lowering.stablehlo import blocks, kinds, locations

_LISTED = 10


class Report:
    def __init__(self, program: ProgramData, target: str) -> None:
        self._program, self.target = program, target
        self._sources = {name: op for op in reversed(program.source_ops) for name in op.nodes}
        self._refusals: dict[str, tuple[str, str, str] | None] = {}
        self._unproven: dict[str, None] = {}

    @property
    def has_refusals(self) -> bool:
        return bool(self._refusals)

    def source_of(self, op: ir.Operation) -> SourceOp | None:
        """The body of one op has no locations, so its first composite stands for it."""
        found = (self._sources.get(locations.node_of(x)) for x in _with_callers(op))
        return next(filter(None, found), None)

    def subject(self, op: ir.Operation) -> str:
        if (source := self.source_of(op)) is None:
            return f"{op.name}{locations.at(op)}"
        return source.op + Origin(source.node, "", source.module, source.file, source.line).place

    def refuse(self, culprit: ir.Operation | ir.Value, dtype: torch.dtype, advice: str) -> None:
        op = kinds.producer(culprit)[1] if isinstance(culprit, ir.Value) else culprit
        name = getattr(culprit.location, "name_str", "")
        subject = f"'{name}'" if op is None else self.subject(op)
        reason = f"it needs {dtype_name(dtype)}, which the target '{self.target}' lacks"
        source = op and self.source_of(op)
        entry = (source.node, source.op, reason) if source else None
        self._refusals[f"{subject}: {reason}; {advice}"] = entry

    def note_unproven(self, op: ir.Operation) -> None:
        self._unproven[self.subject(op)] = None

    def notes(self) -> list[str]:
        added = (
            f"{subject} is computed in int32 for the target '{self.target}'; only a call through "
            "lowering.compile checks that its result fits"
            for subject in self._unproven
        )
        return list(dict.fromkeys([*self._program.notes, *added]))

    def raise_refusals(self) -> None:
        if lines := list(self._refusals):
            more = [f"and {len(lines) - _LISTED} more"] * (len(lines) > _LISTED)
            heading = f"the target '{self.target}' cannot take this program:"
            error = UnsupportedError("\n  ".join([heading, *lines[:_LISTED], *more]))
            error.ops = tuple(filter(None, self._refusals.values()))
            raise error


def _with_callers(op: ir.Operation) -> Iterator[ir.Operation]:
    yield op
    while op.name != "func.func":
        op = op.parent
    name = op.attributes["sym_name"].value
    composites = (x for x in blocks.nested_operations(op.parent) if x.name == kinds.COMPOSITE)
    if caller := next((x for x in composites if blocks.callee(x) == name), None):
        yield from _with_callers(caller)
