"""`lowering.compile`: from a model to an executable."""

import dataclasses
import logging
import os
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import torch

from lowering.backends.interface import BackendCore
from lowering.backends.native import NativeBackend, is_for_gpu
from lowering.backends.registry import find_backend
from lowering.calling.weight_parts import with_parts
from lowering.codegen.steps import with_fast_kernels
from lowering.execution.artifact import Artifact, WeightSpec
from lowering.execution.executable import Executable
from lowering.execution.loaded import NativeExecutable
from lowering.execution.state import State
from lowering.machine.manifest import Manifest
from lowering.machine.schedules import Schedules, as_schedules
from lowering.machine.target import Target
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.preserve import DEFAULT_PRESERVE, Preserve
from lowering.program.source import Source
from lowering.support.imports import large_imports
from lowering.support.notices import warn

_log = logging.getLogger(__name__)


def compile(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
    target: str | Target | BackendCore = "cpu",
    threads: int | None = None,
    schedules: Schedules | str | os.PathLike[str] | None = None,
) -> Executable:
    """Compiles a model to an `Executable`, which is called with the model's own signature.

    The weights are read now. Later changes to the model take effect only through `update_weights`.

    Args:
        model: A `Program`, the folder that one was saved to, or anything that `export` takes.
        args: As for `export`, like `kwargs`, `dynamic_shapes` and `preserve`.
        target: `"cpu"` for this machine, `"cuda"` for a GPU, a `Target` for another machine, or a
            `Backend` or its name: see docs/backends.md.
        threads: From 1 to 256. By default, the CPUs that affinity and the cgroup's quota allow.
        schedules: `Schedules`, or their file, in place of the compiler's own.

    Example:
        >>> torch.testing.assert_close(lowering.compile(model, (x,))(x), model(x))
    """
    options = Options(preserve, find_backend(target), threads, as_schedules(schedules))
    source = Source(model, args, kwargs, dynamic_shapes)
    if is_for_gpu(options.backend):
        with large_imports():
            from lowering.capture.tracing.gpu_models import on_cpu
        source, gpu = on_cpu(source)
        if gpu is not None:
            with torch.cuda.device(gpu):
                return build_executable(Compilation(source, options))
    return build_executable(Compilation(source, options))


def build_executable(compilation: Compilation) -> Executable:
    program, backend = compilation.program(), compilation.options.backend
    updatable = _state_dict_names(compilation.source.model, program)
    specs = [
        WeightSpec(name, str(weight.dtype), list(weight.shape), is_kept=name not in updatable)
        for name, weight in program.constants().items()
    ]
    if not isinstance(backend, NativeBackend):
        with large_imports():
            from lowering.backends.hosted import HostedExecutable
        _log.info("compiling for the target '%s'", backend)
        return HostedExecutable(program, backend, specs, compile_for_cpu=compile)
    lowered = {op.op for op in program.source_ops if op.outcome == "lowered"}
    warn_of_lost_kernels(lowered, compilation.options.preserve)
    build = compilation.build()
    _warn_of_unused_schedules(build.manifest, compilation.options.schedules)
    _log.info("preparing the weights")
    forms = zip(specs, compilation.weight_forms, strict=True)
    specs = [dataclasses.replace(spec, form=form) for spec, form in forms]
    weights = compilation.held_weights()
    state = {spec.name: program.weights[spec.name].cpu() for spec in program.signature.state}
    artifact = Artifact(
        build.library, build.manifest, compilation.signature, specs, weights, None, State(state)
    )
    executable = NativeExecutable(artifact, compilation.options.threads)
    executable.cache_report = build.report
    return executable


def warn_of_lost_kernels(lowered: set[str], preserve: Iterable[Any]) -> None:
    """A list replaces the defaults, which is easy to miss. An empty one says so clearly."""
    if not preserve or preserve == DEFAULT_PRESERVE:
        return
    lost = lowered & {*DEFAULT_PRESERVE}
    if conditions := [entry for entry in preserve if isinstance(entry, Preserve)]:
        with large_imports():
            from lowering.capture.composites.selection import Selection
        lost -= {op for request in Selection(conditions).requests for op in request.ops}
    if lost and (lost := with_fast_kernels(lost)):
        warn(
            f"preserve replaces the defaults and leaves out {', '.join(sorted(lost))}, which will "
            "run without a fast kernel; pass [*lowering.DEFAULT_PRESERVE, ...] to add to them"
        )


def _warn_of_unused_schedules(manifest: Manifest, schedules: Schedules | None) -> None:
    """One file may serve many models and machines, so only a total miss is suspect."""
    if schedules and manifest.kernels and not any(map(schedules.__contains__, manifest.kernels)):
        warn(
            "none of the given schedules is for a kernel of this model on the target "
            f"'{manifest.kernels[0].target}'; other shapes give other kernels"
        )


def _state_dict_names(model: Any, program: ProgramData) -> Container[str]:
    if isinstance(model, torch.nn.Module):
        return with_parts(model.state_dict())
    if isinstance(model, torch.export.ExportedProgram):
        return with_parts(model.state_dict)
    # A function has no state_dict, and a program's is `program.weights`.
    return () if callable(model) else program.weights
