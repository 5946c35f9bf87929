"""The named stages between a model and its library, in order.

A stage that needs torch-mlir imports it when it runs, so that running an artifact never does.
"""

import logging
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowering import back_end, foreign
from lowering.backends.built_in import BuiltInBackend
from lowering.backends.cpu import CpuBackend
from lowering.backends.cuda import CudaBackend
from lowering.errors import ArgumentError, UnsupportedError
from lowering.imports import import_large
from lowering.options import Options
from lowering.preserve import DEFAULT_PRESERVE
from lowering.program import Program, is_saved_program, load_program
from lowering.stage_names import STAGES

_log = logging.getLogger(__name__)
# For these back ends the `kernels` stage depends on no option, so trying another schedule starts
# from there.
_FUSED: "dict[type, weakref.WeakKeyDictionary[Program, str]]" = {
    CpuBackend: weakref.WeakKeyDictionary(),
    CudaBackend: weakref.WeakKeyDictionary(),
}


@dataclass(frozen=True)
class Source:
    """A model and its example call, as `lowering.compile` takes them."""

    model: Any
    args: Sequence[Any] | None = None
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    shapes: Mapping[str, Sequence[int]] | None = None  # For StableHLO, in place of an example.


class Compilation:
    """Runs each stage when it is first needed, and writes its text to `dump` if that is given."""

    def __init__(self, source: Source, options: Options, dump: Path | None = None) -> None:
        self.source, self.options, self._dump = source, options, dump
        self._program = _existing_program(source, options)
        self._starts_from_program = self._program is not None or foreign.is_stablehlo(source.model)
        self._texts: dict[str, str] = {}

    @classmethod
    def of(cls, program: Program) -> "Compilation":
        """For this machine."""
        return cls(Source(program), Options(DEFAULT_PRESERVE))

    def program(self) -> Program:
        if self._program is None and self._starts_from_program:
            self._program = _read_foreign(self.source, self.options)
        if self._program is None:
            export = import_large("lowering.frontend").export
            if self._dump:
                self.text("torch")
            _log.info("exporting to StableHLO")
            self._program = self._call_frontend(export)
        return self._program

    def text(self, stage: str) -> str:
        if stage not in self._texts:
            self._texts[stage] = self._run_stage(stage)
            if self._dump:
                self._dump.mkdir(parents=True, exist_ok=True)
                name = f"{STAGES.index(stage)}-{stage}.{self._suffix(stage)}"
                (self._dump / name).write_text(self._texts[stage], encoding="utf-8")
        return self._texts[stage]

    def build(self) -> back_end.Build:
        scheduled = self.text("scheduled")
        if self._dump:
            self.text("llvm")
        _log.info("generating and linking machine code")
        backend = self._built_in()
        build = back_end.build(scheduled, backend.kernels, backend.machine)
        _log.info("%s", build.report)
        return build

    def _run_stage(self, stage: str) -> str:
        if stage == "torch":
            if self._starts_from_program:
                raise ArgumentError("a program is already past the torch stage")
            _log.info("importing to the torch dialect")
            return self._call_frontend(import_large("lowering.frontend").import_torch)
        if stage == "stablehlo":
            return str(self.program())
        backend = self._built_in()
        is_plain = type(backend) in _FUSED and not (backend.kernels or backend.passes)
        fused = _FUSED[type(backend)] if stage == "kernels" and is_plain else None
        if fused and self.program() in fused and not self._dump:
            return fused[self.program()]
        previous = self.text(STAGES[STAGES.index(stage) - 1])
        _log.info("lowering to %s", stage)
        if stage == "linalg":
            hand_over = import_large("lowering.handover").hand_over
            text = hand_over(backend._rewritten(self.program()), backend)
            return back_end.run_plugins(text, backend.passes)
        text = back_end.lower(stage, previous, backend.machine, self.options.schedules)
        if fused is not None and self._starts_from_program:
            fused[self.program()] = text
        return text

    def _suffix(self, stage: str) -> str:
        if stage != "asm":
            return "mlir"
        return "ptx" if self._built_in()._is_gpu else "s"

    def _built_in(self) -> BuiltInBackend:
        backend = self.options.backend
        if not isinstance(backend, BuiltInBackend):
            raise UnsupportedError(f"the target '{backend}' takes over after the stablehlo stage")
        return backend

    def _call_frontend(self, function: Any) -> Any:
        source = self.source
        return function(
            source.model,
            source.args,
            source.kwargs,
            dynamic_shapes=source.dynamic_shapes,
            preserve=self.options.preserve,
        )


def _existing_program(source: Source, options: Options) -> Program | None:
    program = source.model
    if isinstance(program, str | os.PathLike) and is_saved_program(program):
        program = load_program(program)
    return _checked(program, source, options) if isinstance(program, Program) else None


def _read_foreign(source: Source, options: Options) -> Program:
    read_program = import_large("lowering.foreign.reader").read_program
    _log.info("reading StableHLO")
    given = {foreign.input_name(position): x for position, x in enumerate(source.args or ())}
    given |= source.kwargs or {}
    shapes = {name: list(x.shape) for name, x in given.items() if hasattr(x, "shape")}
    return _checked(read_program(source.model, source.shapes or shapes), source, options)


def _checked(program: Program, source: Source, options: Options) -> Program:
    if source.dynamic_shapes is not None or options.preserve != DEFAULT_PRESERVE:
        raise ArgumentError("a program's dynamic shapes and preserved ops were fixed at export")
    if source.args is not None or source.kwargs is not None:
        program._signature.flatten(source.args or (), source.kwargs)
    return program
