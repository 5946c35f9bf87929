"""Gives a program the form in which a back end receives it."""

import dataclasses
from collections.abc import Mapping, Sequence

from torch_mlir import ir

from lowering.backends import uses
from lowering.backends.interface import BackendCore, Claim
from lowering.backends.native import NativeBackend
from lowering.errors import cannot_compile
from lowering.program.data import ProgramData
from lowering.program.source_ops import CUSTOM_CALL, SourceOp
from lowering.rewrites import programs
from lowering.stablehlo import blocks, inlining, locations


def adapt(program: ProgramData, backend: BackendCore) -> ProgramData:
    program = backend.apply_rewrite(program)
    changes = Changes(program, backend)
    with programs.parsed(program.checked_text) as module:

        def is_unclaimed(op: ir.Operation) -> bool:
            use = uses.use_of(op)
            if uses.find_claim(backend.claims, use):
                return False
            objections = (x.objection(use) for x in backend.claims if x.is_for(use.name))
            changes.decline(op, next(objections, None))
            return True

        inlining.inline_where(module, is_unclaimed)
        refuse_custom_calls(module, backend.claims, backend)
        claimed = changes.finish(module)
    claimed = claimed.replace(made_for="" if isinstance(backend, NativeBackend) else str(backend))
    if backend.element_types is None:
        return claimed
    return programs.narrow(claimed, backend.element_types, str(backend))


def refuse_custom_calls(module: ir.Module, claims: Sequence[Claim], backend: BackendCore) -> None:
    problems = [
        f"{uses.describe(op)} has no body, and the target '{backend}' has no kernel for this "
        f"{CUSTOM_CALL}; add lowering.Preserve(op, body=...) to preserve"
        for op in uses.claimable_ops(module.operation)
        if op.name == CUSTOM_CALL and not uses.find_claim(claims, uses.use_of(op))
    ]
    if problems:
        raise cannot_compile(*problems)


class Changes:
    """What became of each composite, for `explain`."""

    def __init__(self, program: ProgramData, backend: BackendCore) -> None:
        self._program, self._backend = program, backend
        self._new_names: dict[tuple[str, str], str | None] = {}
        self._notes = dict.fromkeys(program.notes)

    def rename(self, op: ir.Operation, name: str | None) -> None:
        self._new_names[blocks.name_of(op), locations.node_of(op)] = name

    def decline(self, op: ir.Operation, reason: str | None) -> None:
        self.rename(op, None)
        if reason:
            note = f"the target '{self._backend}' declines {uses.describe(op)}: {reason}"
            self._notes[note] = None

    def finish(self, module: ir.Module) -> ProgramData:
        program = programs.finish(self._program, module, notes=list(self._notes))
        left = {composite.name for composite in program.composites}
        source_ops = [_follow(op, self._new_names, left) for op in program.source_ops]
        return program.replace(source_ops=source_ops)


def _follow(
    op: SourceOp, new_names: Mapping[tuple[str, str], str | None], left: set[str]
) -> SourceOp:
    for node in op.nodes:
        if (key := (op.composite or "", node)) in new_names:
            name = new_names[key]
            return dataclasses.replace(op, composite=name) if name else programs.inlined(op)
    return op if op.composite in left else programs.inlined(op)
