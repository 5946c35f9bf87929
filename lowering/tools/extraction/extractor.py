"""Cuts the chosen ops out of a program, and records what enters them."""

import functools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch_mlir import ir

from lowering.backends.claiming import adapt
from lowering.backends.native import NativeBackend
from lowering.backends.registry import find_backend
from lowering.errors import ArgumentError
from lowering.machine.manifest import Kernel
from lowering.pipeline.driver import build_executable
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.rewrites.programs import composites_named
from lowering.stablehlo.bindings import new_context
from lowering.tools.extraction import selection
from lowering.tools.extraction.graph import Graph
from lowering.tools.extraction.kernels import subprogram_with_kernel
from lowering.tools.extraction.subprogram import Subprogram

_log = logging.getLogger(__name__)


class Choice(NamedTuple):
    """The arguments of `lowering.extract` that say what to cut out."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    module: str | None = None
    composite: Any = None
    kernel: str | Kernel | None = None
    occurrence: int | None = None


def cut_out(program: Any, choice: Choice, record: Any, target: Any = "cpu") -> ProgramData:
    if not isinstance(program, ProgramData | torch.export.ExportedProgram | str | os.PathLike):
        raise ArgumentError(
            "argument 'program': expected a Program, an ExportedProgram or a path, got "
            f"{type(program).__name__}; pass a model through lowering.export first"
        )
    _check_choice(*choice)
    whole = Compilation(Source(program), Options(DEFAULT_PRESERVE)).program()
    backend = find_backend(target)
    if isinstance(backend, NativeBackend):
        return cut_piece(whole, choice, record, backend)
    if choice.kernel is not None:
        raise ArgumentError(
            f"argument 'kernel': kernels are those of the CPU and CUDA targets, and the target "
            f"'{backend}' forms its own; choose by composite or by module, or give the nodes that "
            "explain lists for the kernel as inputs and outputs"
        )
    if choice.composite is not None and not _has_composite(whole, choice.composite):
        # It may be one that the target's rewrite makes.
        rewritten = backend.apply_rewrite(whole)
        if _has_composite(rewritten, choice.composite):
            return adapt(cut_piece(rewritten, choice, record), backend)
    return adapt(cut_piece(whole, choice, record), backend)


def cut_piece(
    whole: ProgramData, choice: Choice, record: Any, native: NativeBackend | None = None
) -> ProgramData:
    """The piece has the program's own composites. For `native`, it compiles to the same kernels."""
    inputs, outputs, module, composite, kernel, occurrence = choice
    call = _call_to_record(whole, record)
    _log.info("extracting")
    with new_context(), ir.Location.unknown():
        graph = Graph(whole, keeps_layouts=native is not None)
        if kernel is not None:
            assert native is not None
            name = kernel.structure if isinstance(kernel, Kernel) else kernel
            with_example = functools.partial(_with_example, graph, call=None)
            subprogram = subprogram_with_kernel(graph, name, occurrence or 0, native, with_example)
        elif module is not None:
            subprogram = Subprogram(graph, selection.of_module(graph, module, occurrence))
        elif composite is not None:
            subprogram = Subprogram(
                graph, selection.of_composite(graph, composite, occurrence or 0)
            )
        else:
            subprogram = Subprogram(graph, selection.between(graph, inputs, outputs))
        return _with_example(graph, subprogram, call)


def _with_example(
    graph: Graph, subprogram: Subprogram, call: Sequence[torch.Tensor] | None
) -> ProgramData:
    return subprogram.program().replace(example_inputs=_example(graph, subprogram.inputs, call))


def _has_composite(program: ProgramData, entry: Any) -> bool:
    return bool(composites_named(entry, {x.name for x in program.composites}, "composite")[1])


def _example(
    graph: Graph, values: Sequence[ir.Value], call: Sequence[torch.Tensor] | None
) -> list[torch.Tensor] | None:
    """Without a call to record, there is one only if the model's own example has it all."""
    whole = graph.program
    known = {value: whole.weights[name] for value, name in graph.weights.items()}
    state = [whole.weights[spec.name].clone() for spec in whole.signature.state]
    given = (whole.example_inputs or ()) if call is None else [x.detach().clone() for x in call]
    known |= zip(graph.specs, [*state, *given], strict=False)
    if computed := [value for value in values if value not in known]:
        if call is None:
            return None
        _log.info("running the model up to the cut")
        start = Subprogram(graph, selection.Cut(set(graph.ops), computed))
        executable = build_executable(Compilation.of(start.program()))
        results = executable.run_main([known[value].detach() for value in start.inputs])
        known |= zip(computed, results, strict=True)
    return [known[value].detach() for value in values]


def _call_to_record(program: ProgramData, record: Any) -> Sequence[torch.Tensor] | None:
    if record is False:
        return None
    if record is True:
        if program.example_inputs is None:
            raise ArgumentError(
                "argument 'record': the program has no example to run; give the arguments of a "
                "call, as in record=(x,)"
            )
        return program.example_inputs
    if isinstance(record, Mapping):
        return program.signature.flatten((), record)
    if isinstance(record, tuple | list):
        return program.signature.flatten(record)
    raise ArgumentError(
        "argument 'record': expected True, False, a tuple of arguments or a dict of keywords, got "
        f"{type(record).__name__}"
    )


def _check_choice(
    inputs: Any, outputs: Any, module: Any, composite: Any, kernel: Any, occurrence: Any
) -> None:
    is_by_values = inputs is not None or outputs is not None
    if is_by_values + sum(one is not None for one in (module, composite, kernel)) != 1:
        raise ArgumentError(
            "choose the subprogram in exactly one way: by inputs and outputs, by module, by "
            "composite or by kernel"
        )
    for argument, names in (("inputs", inputs), ("outputs", outputs)):
        is_list = isinstance(names, tuple | list) and all(isinstance(x, str) for x in names)
        if names is not None and not is_list:
            raise ArgumentError(f"argument '{argument}': expected a list of names, got {names!r}")
    if outputs is not None and not outputs:
        raise ArgumentError("argument 'outputs': expected at least one name")
    if not isinstance(module, str | None):
        raise ArgumentError(
            f"argument 'module': expected a path such as 'layers.0', got {type(module).__name__}"
        )
    if not isinstance(kernel, str | Kernel | None):
        raise ArgumentError(
            "argument 'kernel': expected a kernel's name, its structure or an entry of "
            f"Executable.kernels, got {kernel!r}"
        )
    if occurrence is not None and is_by_values:
        raise ArgumentError(
            "argument 'occurrence': it applies to a module, a composite or a kernel"
        )
    if occurrence is not None and not (type(occurrence) is int and occurrence >= 0):
        raise ArgumentError(
            f"argument 'occurrence': expected an integer from 0 up, got {occurrence!r}"
        )
