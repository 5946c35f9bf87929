"""`lowering.verify`."""

import dataclasses
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram

from lowering.backends.interface import BackendCore
from lowering.backends.registry import find_backend
from lowering.calling.signature import Signature
from lowering.capture.functional import seeding
from lowering.errors import ArgumentError
from lowering.machine.schedules import Schedules, as_schedules
from lowering.machine.target import Target
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.preserve import DEFAULT_PRESERVE
from lowering.program.source import Source
from lowering.tools.verification.lit_tests import is_test, read_test, write_test
from lowering.tools.verification.programs import (
    Tensors,
    compare_program,
    example_of,
    reference_results,
)
from lowering.tools.verification.report import Report
from lowering.tools.verification.trial import Call, Limits, Trial
from lowering.tools.verification.verdicts import judge

INTERPRETER_SECONDS = 30.0


def verify(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
    target: str | Target | BackendCore = "cpu",
    threads: int | None = None,
    schedules: Schedules | str | os.PathLike[str] | None = None,
    more_calls: Sequence[Sequence[Any] | Mapping[str, Any]] = (),
    tolerance: float | None = None,
    interpreter_seconds: float = INTERPRETER_SECONDS,
) -> Report:
    """Compares a model with eager, and finds the first op that diverges. See docs/verify.md.

    Args:
        model: As for `compile`, like the arguments up to `schedules`. A `Program` has no model, so
            its compiled code is compared with its own StableHLO.
        more_calls: Calls to try after the example, each a tuple of arguments or a dict of keywords.
        tolerance: A relative tolerance, in place of those that follow from the dtypes.
        interpreter_seconds: The limit for each run of StableHLO's interpreter. 0 skips it.

    Returns:
        A report that is true unless a stage differs. It prints what was found.

    Example:
        >>> lowering.verify(program).stages
        {'compiled': 'matches'}
    """
    if not isinstance(more_calls, tuple | list) or not all(
        isinstance(call, tuple | list | Mapping) for call in more_calls
    ):
        raise ArgumentError(
            "argument 'more_calls': expected a list of tuples of arguments or dicts of keywords, "
            "such as [(x,), (y,)]"
        )
    options = Options(preserve, find_backend(target), threads, as_schedules(schedules))
    compilation = Compilation(Source(model, args, kwargs, dynamic_shapes), options)
    calls = [Call((), call) if isinstance(call, Mapping) else Call(call) for call in more_calls]
    return compare(compilation, tolerance, interpreter_seconds, lambda _: calls)


def compare(
    compilation: Compilation,
    tolerance: float | None,
    seconds: float,
    more_calls: Callable[[Signature], Sequence[Call]],
) -> Report:
    """The signature is known only once the model is exported."""
    if tolerance is not None:
        check_amount("tolerance", tolerance)
    check_amount("interpreter_seconds", seconds)
    limits, source, stored = Limits(tolerance, seconds), compilation.source, None
    if is_test(source.model):
        if source.args is not None or source.kwargs is not None:
            raise ArgumentError("a test has its own arguments; give others as more_calls")
        program, stored = read_test(Path(source.model))
        compilation = Compilation(dataclasses.replace(source, model=program), compilation.options)
    calls = more_calls(compilation.program().signature)
    if compilation.starts_from_program:
        return compare_program(compilation, limits, _as_tensors(compilation, calls), stored)
    if any(spec.name in seeding.STATE for spec in compilation.program().signature.state):
        raise ArgumentError(
            "the model draws random numbers, and a program's are not eager's; verify its exported "
            "program, or pass the numbers in"
        )
    trial = Trial(compilation, limits)
    example: Any = source.args or (), source.kwargs or {}
    if isinstance(trial.model, ExportedProgram):
        example = trial.traced.example
    if example is None and not calls:
        raise ArgumentError("the exported program has no example to run: pass its arguments")
    return judge(trial, [Call(*example), *calls] if example else calls)


def _as_tensors(compilation: Compilation, more_calls: Sequence[Call]) -> list[Tensors]:
    source, program = compilation.source, compilation.program()
    flatten, first = program.signature.flatten, program.example_inputs
    if source.args is not None or source.kwargs is not None:
        first = tuple(flatten(source.args or (), source.kwargs))
    calls: list[Tensors] = [flatten(call.args, call.kwargs) for call in more_calls]
    return calls if first is None and calls else [first or example_of(program), *calls]


def save_test(program: ProgramData, path: Path) -> None:
    if path.suffix != ".mlir":
        raise ArgumentError(f"cannot save the test to {path}: its name must end in .mlir")
    write_test(program, reference_results(program, example_of(program), INTERPRETER_SECONDS), path)


def check_amount(name: str, value: object) -> None:
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value < math.inf:
        raise ArgumentError(f"argument '{name}': expected a number from 0 up, got {value!r}")
