"""What each command does."""

import dataclasses
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from lowering.api import program as programs
from lowering.api.program import Program
from lowering.backends.registry import find_backend
from lowering.calling.signature import Signature
from lowering.cli import tensors
from lowering.cli.parser import is_for_litert, is_for_text
from lowering.cli.sources import read_preserve, read_source
from lowering.codegen import toolchain
from lowering.errors import ArgumentError
from lowering.execution import profiling
from lowering.execution.artifact import is_artifact
from lowering.execution.executable import Executable
from lowering.execution.loaded import NativeExecutable, load_executable
from lowering.machine import kernel_cache
from lowering.machine.schedules import Schedules, as_schedules, spell
from lowering.machine.target import Target
from lowering.pipeline.driver import build_executable
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.support.drafts import replacing_file


def export(arguments: Namespace) -> None:
    compilation, output = _compilation(arguments), arguments.output
    text = compilation.text(arguments.to or "stablehlo")
    if arguments.to == "torch":
        _write_text(text, output)
        return
    program = Program.of(compilation.program())
    if arguments.shape:
        program = program.specialize(dict(arguments.shape))
    if is_for_litert(output):
        from lowering.integrations.tflite.export import to_litert

        to_litert(program, path=output)
        return
    if arguments.target != "cpu":
        program = program.for_target(compilation.options.backend)
    if arguments.portable is not None:
        program.portable(arguments.portable, output, embed_weights=arguments.embed_weights)
    elif arguments.to or is_for_text(output):
        _write_text(program.text(locations=arguments.locations), output)
    else:
        program.save(output)


def compile(arguments: Namespace) -> None:
    compilation = _compilation(arguments)
    if arguments.to == "stablehlo":
        compilation.text("stablehlo")  # For --dump.
        program = Program.of(compilation.program())
        if arguments.target != "cpu":
            program = program.for_target(compilation.options.backend)
        _write_text(program.text(locations=arguments.locations), arguments.output)
        return
    if arguments.to != "library":
        _write_text(compilation.text(arguments.to), arguments.output)
        return
    executable = build_executable(compilation)
    if arguments.save_schedules:
        Schedules(executable.kernels).save(arguments.save_schedules)
    if arguments.output:
        executable.save(arguments.output)
        return
    for kernel in executable.kernels:
        print(f"{kernel.calls:3} x {kernel.name}  {spell(kernel.schedule)}")


def run(arguments: Namespace) -> None:
    if is_artifact(arguments.model):
        given = arguments.preserve, arguments.dump, arguments.schedules, arguments.triple
        if any(given) or arguments.target != "cpu":
            raise ArgumentError(
                f"{arguments.model} is compiled already: --preserve, --dump, --schedules and the "
                "target options do not apply"
            )
        executable: Executable = load_executable(arguments.model, arguments.threads, None)
        signature = executable.signature
        inputs = tensors.read_inputs(arguments.inputs, signature, example=None)
    else:
        compilation = _compilation(arguments)
        program = compilation.program()
        signature = program.signature
        # Before compiling, so that a mistake in them shows at once.
        inputs = tensors.read_inputs(arguments.inputs, signature, program.example_inputs)
        executable = build_executable(compilation)
    state = [executable.state[spec.name] for spec in signature.state]
    names = [spec.name for spec in signature.results]
    outputs = dict(zip(names, executable.run_from_cpu(inputs), strict=True))
    for name, tensor in outputs.items():
        print(f"{name}: {tensors.describe(tensor)}")
    if arguments.output:
        tensors.write_outputs(arguments.output, outputs)
    if arguments.profile or arguments.trace:
        if not isinstance(executable, NativeExecutable):
            raise ArgumentError("--profile and --trace time the kernels of the CPU target")
        main, manifest = executable.runnable_main(), executable.artifact.manifest
        profile = profiling.record_typical(main, manifest, [*state, *inputs])
        if arguments.profile:
            print(profiling.as_table(profile))
        if arguments.trace:
            _write_file(profiling.as_trace(profile), arguments.trace)


def generate(arguments: Namespace) -> None:
    from lowering.cli import generation

    generation.generate(arguments)


def tune(arguments: Namespace) -> None:
    from lowering.tools.tuning import tuner

    plan = tuner.Plan(arguments.seconds, arguments.output, None, 1, not arguments.quiet)
    compilation = _compilation(arguments)
    program = compilation.program()
    inputs = tensors.read_inputs(arguments.inputs, program.signature, program.example_inputs)
    print(tuner.run_search(compilation, inputs, plan))


def cache(arguments: Namespace) -> None:
    if arguments.action == "clear":
        kernel_cache.clear()
    print(kernel_cache.describe())


def runtime_folder(arguments: Namespace) -> None:
    print(toolchain.runtime_folder())


def explain(arguments: Namespace) -> None:
    # Imported late, so that running an artifact needs no torch-mlir.
    from lowering.tools import explanation

    by_suffix = {".html": "html", ".htm": "html", ".json": "json"}
    format = arguments.format or by_suffix.get(Path(arguments.output or "").suffix.lower(), "table")
    compilation = _compilation(arguments)
    if arguments.target != "cpu":
        program = Program.of(compilation.program()).for_target(compilation.options.backend)
        compilation = Compilation(
            Source(program), Options(DEFAULT_PRESERVE, compilation.options.backend)
        )
    _write_text(explanation.explain(compilation, format), arguments.output)


def check_backend(arguments: Namespace) -> int:
    from lowering.tools.conformance import checker

    options = Options(read_preserve(arguments.preserve))
    samples = [Compilation(read_source(name), options).program() for name in arguments.samples]
    target, tolerance = arguments.target, arguments.tolerance
    if arguments.replay:
        report = checker.replay(target, arguments.replay, tolerance=tolerance)
    else:
        report = checker.check_backend(target, samples, tolerance=tolerance, only=arguments.only)
    print(report)
    if arguments.save:
        for path in report.save(arguments.save):
            print(f"wrote {path}")
    return 0 if report else 1


def verify(arguments: Namespace) -> int:
    from lowering.tools.verification import verifier
    from lowering.tools.verification.trial import Call

    compilation, seconds = _compilation(arguments), arguments.interpreter_seconds
    seconds = verifier.INTERPRETER_SECONDS if seconds is None else seconds

    def more_calls(signature: Signature) -> list[Call]:
        read = (tensors.read_inputs(path, signature, example=None) for path in arguments.inputs)
        return [Call(*tensors.as_call(signature, inputs)) for inputs in read]

    report = verifier.compare(compilation, arguments.tolerance, seconds, more_calls)
    print(report)
    return 0 if report else 1


def extract(arguments: Namespace) -> None:
    program, output = _compilation(arguments).program(), arguments.output
    record: Any = arguments.record or arguments.test is not None
    if arguments.record_from:
        inputs = tensors.read_inputs(arguments.record_from, program.signature, example=None)
        args, kwargs = tensors.as_call(program.signature, inputs)
        record = dict(zip(program.signature.positional, args, strict=False)) | kwargs
    choice = ("inputs", "outputs", "module", "composite", "kernel", "occurrence", "target")
    subprogram = programs.extract(
        program, **{x: getattr(arguments, x) for x in choice}, record=record
    )
    if arguments.test is not None:
        subprogram.save_test(arguments.test)
    if not is_for_text(output):
        subprogram.save(output)
    elif output is not None or arguments.test is None:
        _write_text(subprogram.text(locations=arguments.locations), output)


def _compilation(arguments: Namespace) -> Compilation:
    target = arguments.target
    if arguments.triple is not None:
        target = Target(arguments.triple, arguments.chip or Target.chip, arguments.features or "")
    preserve, schedules = read_preserve(arguments.preserve), as_schedules(arguments.schedules)
    options = Options(preserve, find_backend(target), arguments.threads, schedules)
    source = read_source(arguments.model)
    if arguments.command == "export" and arguments.shape:
        source = dataclasses.replace(source, shapes=dict(arguments.shape))
    return Compilation(source, options, arguments.dump)


def _write_text(text: str, output: str | None) -> None:
    text = text.rstrip("\n") + "\n"
    if output in (None, "-"):
        sys.stdout.write(text)
    else:
        _write_file(text, output)


def _write_file(text: str, path: str | Path) -> None:
    with replacing_file(path) as new:
        new.write_text(text, encoding="utf-8")
