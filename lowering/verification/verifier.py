"""`lowering.verify`."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram

from lowering.errors import ArgumentError
from lowering.options import Options
from lowering.preserve import DEFAULT_PRESERVE
from lowering.program import Program, is_saved_program
from lowering.schedules import Schedules, as_schedules
from lowering.stages import Compilation, Source
from lowering.target import Target, resolve_target
from lowering.verification.report import Report
from lowering.verification.trial import Call, Limits, Trial
from lowering.verification.verdicts import judge

INTERPRETER_SECONDS = 30.0


def verify(
    model: Any,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    preserve: Iterable[Any] = DEFAULT_PRESERVE,
    target: str | Target = "cpu",
    threads: int | None = None,
    schedules: Schedules | str | os.PathLike[str] | None = None,
    more_calls: Sequence[Sequence[Any] | Mapping[str, Any]] = (),
    tolerance: float | None = None,
    interpreter_seconds: float = INTERPRETER_SECONDS,
) -> Report:
    """Compares `model` with eager, as StableHLO and as compiled code. The report is true if they
    agree, and otherwise names the first op that diverges.

    The arguments are those of `lowering.compile`. The example is tried, then each of `more_calls`:
    a tuple of arguments or a dict of keywords. `tolerance` is relative, and by default follows the
    dtypes. The StableHLO stage is left unchecked if it needs more than `interpreter_seconds`.
    """
    if not isinstance(more_calls, tuple | list) or not all(
        isinstance(call, tuple | list | Mapping) for call in more_calls
    ):
        raise ArgumentError(
            "argument 'more_calls': expected a list of tuples of arguments or dicts of keywords, "
            "such as [(x,), (y,)]"
        )
    options = Options(preserve, resolve_target(target), threads, as_schedules(schedules))
    compilation = Compilation(Source(model, args, kwargs, dynamic_shapes), options)
    trial = start_trial(compilation, tolerance, interpreter_seconds)
    calls = [Call((), call) if isinstance(call, Mapping) else Call(call) for call in more_calls]
    return compare(trial, calls)


def start_trial(compilation: Compilation, tolerance: float | None, seconds: float) -> Trial:
    model = compilation.source.model
    is_saved = isinstance(model, str | os.PathLike) and is_saved_program(model)
    if is_saved or isinstance(model, Program):
        raise ArgumentError(
            "a program no longer has the PyTorch model to compare with; pass the module, the "
            "function, the ExportedProgram or the .pt2 file"
        )
    if tolerance is not None:
        _check_amount("tolerance", tolerance)
    _check_amount("interpreter_seconds", seconds)
    return Trial(compilation, Limits(tolerance, seconds))


def compare(trial: Trial, more_calls: Sequence[Call]) -> Report:
    source = trial.compilation.source
    example: Any = source.args or (), source.kwargs or {}
    if isinstance(trial.model, ExportedProgram):
        example = trial.traced.example
    if example is None and not more_calls:
        raise ArgumentError("the exported program has no example to run: pass its arguments")
    return judge(trial, [Call(*example), *more_calls] if example else more_calls)


def _check_amount(name: str, value: object) -> None:
    if not isinstance(value, int | float) or isinstance(value, bool) or not 0 <= value < math.inf:
        raise ArgumentError(f"argument '{name}': expected a number from 0 up, got {value!r}")
