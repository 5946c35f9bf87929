"""The named stages between a model and its library, in order.

A stage that needs torch-mlir imports it when it runs, so that running an artifact never does.
"""

import functools
import logging
import os
import weakref
from pathlib import Path

import torch

from lowering import foreign
from lowering.backends.native import NativeBackend, is_for_gpu
from lowering.calling.signature import Signature
from lowering.calling.weight_forms import Form, encode
from lowering.codegen import steps
from lowering.errors import ArgumentError, UnsupportedError
from lowering.pipeline.options import Options
from lowering.pipeline.stage_names import STAGES
from lowering.program.data import ProgramData, is_saved_program, load_program
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.support.imports import large_imports
from lowering.support.notices import warn

_log = logging.getLogger(__name__)
# Without C kernels and plug-ins, the `kernels` stage depends only on the program, on whether it is
# for a GPU, and on its arguments' forms. So trying another schedule starts from there.
_FUSED: "weakref.WeakKeyDictionary[ProgramData, dict[object, str]]" = weakref.WeakKeyDictionary()


class Compilation:
    """Runs each stage when it is first needed, and writes its text to `dump` if that is given."""

    def __init__(self, source: Source, options: Options, dump: Path | None = None) -> None:
        _refuse_generate(source.model)
        self.source, self.options, self._dump = source, options, dump
        self._program = _existing_program(source, options)
        self.starts_from_program = self._program is not None or foreign.is_stablehlo(source.model)
        self._texts: dict[str, str] = {}

    @classmethod
    def of(cls, program: ProgramData) -> "Compilation":
        """For this machine."""
        return cls(Source(program), Options())

    def program(self) -> ProgramData:
        if self._program is None and self.starts_from_program:
            self._program = _read_foreign(self.source, self.options)
        if self._program is None:
            with large_imports():
                from lowering.importer.export import export
            if self._dump:
                self.text("torch")
            _log.info("exporting to StableHLO")
            self._program = export(self.source, self.options.preserve_for_backend)
            for note in self._program.notes:
                warn(note)
        return self._program

    def text(self, stage: str) -> str:
        if stage not in self._texts:
            self._texts[stage] = self._run_stage(stage)
            if self._dump:
                self._dump.mkdir(parents=True, exist_ok=True)
                name = f"{STAGES.index(stage)}-{stage}.{self._suffix(stage)}"
                (self._dump / name).write_text(self._texts[stage], encoding="utf-8")
        return self._texts[stage]

    def build(self) -> steps.Build:
        scheduled = self.text("scheduled")
        if self._dump:
            self.text("llvm")
        _log.info("generating and linking machine code")
        backend = self._native_backend()
        build = steps.build(scheduled, backend.kernels, backend.machine)
        _log.info("%s", build.report)
        return build

    def held_weights(self) -> dict[str, torch.Tensor]:
        """The program's constants, as the library takes them."""
        pairs = zip(self.program().constants().items(), self.weight_forms, strict=True)
        return {name: encode(form, weight.cpu(), name) for (name, weight), form in pairs}

    @functools.cached_property
    def weight_forms(self) -> tuple[Form, ...]:
        """How the stages from `linalg` on take each of the program's constants."""
        with large_imports():
            from lowering.codegen.handover import forms_of_weights
        return forms_of_weights(self._rewritten)

    @functools.cached_property
    def signature(self) -> Signature:
        """The program's, with the layouts that its tensors have in the stages from `linalg` on."""
        with large_imports():
            from lowering.codegen.handover.channels_last import choose_layouts
        program = self.program()
        return program.signature if is_for_gpu(self._native_backend()) else choose_layouts(program)

    def _run_stage(self, stage: str) -> str:
        if stage == "torch":
            if self.starts_from_program:
                raise ArgumentError("a program is already past the torch stage")
            _log.info("importing to the torch dialect")
            with large_imports():
                from lowering.importer.export import import_torch
            return import_torch(self.source, self.options.preserve_for_backend)
        if stage == "stablehlo":
            return str(self.program())
        backend = self._native_backend()
        if stage == "linalg":
            with large_imports():
                from lowering.codegen.handover import hand_over
            self.text("stablehlo")
            _log.info("lowering to linalg")
            program = self._rewritten.replace(signature=self.signature)
            text = hand_over(program, backend, self.weight_forms)
            return steps.run_plugins(text, backend.passes)
        is_plain = self.starts_from_program and not (backend.kernels or backend.passes)
        fused = _FUSED.setdefault(self._rewritten, {}) if stage == "kernels" and is_plain else {}
        layouts = self.signature.channels_last, self.signature.channels_last_outputs
        key = (is_for_gpu(backend), self.weight_forms, *layouts)
        if key not in fused or self._dump:
            previous = self.text(STAGES[STAGES.index(stage) - 1])
            _log.info("lowering to %s", stage)
            fused[key] = steps.lower(stage, previous, backend.machine, self.options.schedules)
        return fused[key]

    @functools.cached_property
    def _rewritten(self) -> ProgramData:
        return self.options.backend.apply_rewrite(self.program())

    def _suffix(self, stage: str) -> str:
        if stage != "asm":
            return "mlir"
        return "ptx" if is_for_gpu(self._native_backend()) else "s"

    def _native_backend(self) -> NativeBackend:
        backend = self.options.backend
        if not isinstance(backend, NativeBackend):
            raise UnsupportedError(f"the target '{backend}' takes over after the stablehlo stage")
        return backend


def _refuse_generate(model: object) -> None:
    owner = getattr(model, "__self__", None)
    if getattr(model, "__name__", "") == "generate" and hasattr(owner, "generation_config"):
        raise ArgumentError(
            "argument 'model': generate loops in Python until the text ends, which no graph "
            "holds; pass the model to lowering.compile_generator"
        )


def _existing_program(source: Source, options: Options) -> ProgramData | None:
    program = source.model
    if isinstance(program, str | os.PathLike) and is_saved_program(program):
        program = load_program(program)
    return _checked(program, source, options) if isinstance(program, ProgramData) else None


def _read_foreign(source: Source, options: Options) -> ProgramData:
    with large_imports():
        from lowering.foreign.reader import read_program
    _log.info("reading StableHLO")
    given = {foreign.input_name(position): x for position, x in enumerate(source.args or ())}
    given |= source.kwargs or {}
    shapes = {name: list(x.shape) for name, x in given.items() if hasattr(x, "shape")}
    return _checked(read_program(source.model, source.shapes or shapes), source, options)


def _checked(program: ProgramData, source: Source, options: Options) -> ProgramData:
    if source.dynamic_shapes is not None or options.preserve != DEFAULT_PRESERVE:
        raise ArgumentError("a program's dynamic shapes and preserved ops were fixed at export")
    if source.args is not None or source.kwargs is not None:
        program.signature.flatten(source.args or (), source.kwargs)
    return program
