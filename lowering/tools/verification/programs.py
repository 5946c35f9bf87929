"""Compares a program's compiled code with its StableHLO, since it has no model to run in eager."""

import contextlib
import logging
import math
import re
from collections.abc import Sequence

import torch

from lowering.errors import ArgumentError, CheckError, UnsupportedError
from lowering.pipeline.driver import build_executable
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.source import Source
from lowering.stablehlo.attributes import DTYPES
from lowering.tools.verification import comparison, quantized_values, verdicts
from lowering.tools.verification.comparison import TOLERANCES, Difference, Expected
from lowering.tools.verification.evaluator import evaluate
from lowering.tools.verification.interpreter import NotInterpreted, interpret
from lowering.tools.verification.quantized_programs import CutProgram
from lowering.tools.verification.report import Mismatch, Report
from lowering.tools.verification.trial import Limits

_log = logging.getLogger(__name__)

Tensors = Sequence[torch.Tensor]


def example_of(program: ProgramData) -> Tensors:
    if program.example_inputs is None and program.signature.inputs:
        raise ArgumentError(
            "the program has no example to run: give it arguments or --inputs, or extract it with "
            "record=True, or --record"
        )
    return program.example_inputs or ()


def reference_results(program: ProgramData, inputs: Tensors, seconds: float) -> Tensors:
    """What the program's StableHLO gives, without the back end."""
    try:
        return evaluate(program, inputs)
    except NotInterpreted as first:
        try:
            return interpret(program, inputs, seconds)
        except NotInterpreted as second:
            raise UnsupportedError(
                f"there is nothing to compare the program with: {first}, and {second}; extract a "
                "smaller subprogram, or verify the PyTorch model"
            ) from second


def compare_program(
    compilation: Compilation, limits: Limits, calls: Sequence[Tensors], stored: Tensors | None
) -> Report:
    """`stored` is what a test expects of the first call."""
    program = compilation.program()
    executable = build_executable(compilation)
    subject = "the program's StableHLO" if stored is None else "the expected results"
    notes: list[str] = []
    for number, inputs in enumerate(calls, 1):
        _log.info("comparing call %d", number)
        expected = stored if number == 1 else None
        try:
            expected = expected or reference_results(program, inputs, limits.interpreter_seconds)
        except CheckError as error:
            raise ArgumentError(f"the program fails on these arguments: {error}") from error
        executable.state.reset()
        try:
            actual = executable.run_from_cpu(inputs)
            wrong = differences(program, actual, expected, limits.tolerance)
            if any(quantized_values.roles(composite.name) for composite in program.composites):
                with contextlib.suppress(NotInterpreted, UnsupportedError):
                    wrong = _by_layers(compilation, limits, inputs, actual, expected)
                    notes = [quantized_values.NOTE]
        except CheckError as error:
            wrong = {"the call": Difference(math.inf, f"fails where it should not: {error}")}
        if wrong:
            label = f" on call {number}" * (len(calls) > 1)
            lines = [f"compiled: differs from {subject}{label}", *verdicts.list_values(wrong)]
            mismatch = Mismatch("compiled", max(found.error for found in wrong.values()))
            return Report({"compiled": "differs"}, mismatch, "\n".join(lines))
    return Report(
        {"compiled": "matches"}, None, "\n".join([f"compiled: matches {subject}", *notes])
    )


def _by_layers(
    compilation: Compilation, limits: Limits, inputs: Tensors, actual: Tensors, expected: Tensors
) -> dict[str, Difference]:
    """The layers between quantized values one by one, and then `actual`, within wider limits."""
    program = compilation.program()
    tolerance = _tolerance(program) if limits.tolerance is None else limits.tolerance
    names, wanted = (
        [spec.name for spec in program.signature.results],
        _expecting(expected, tolerance),
    )
    cut = CutProgram(program, inputs, tolerance)
    executable = build_executable(Compilation(Source(cut.program), compilation.options))
    results = executable.run_from_cpu([*inputs, *(x.value for x in cut.given)])
    if wrong := _differences([*cut.names, *names], results, [*cut.given, *wanted]):
        return wrong
    outcomes = zip(*cut.dithered_results(), strict=True)
    return _differences(names, actual, list(map(quantized_values.widened, wanted, outcomes)))


def differences(
    program: ProgramData, actual: Tensors, expected: Tensors, tolerance: float | None
) -> dict[str, Difference]:
    tolerance = _tolerance(program) if tolerance is None else tolerance
    names = [spec.name for spec in program.signature.results]
    return _differences(names, actual, _expecting(expected, tolerance))


def _expecting(values: Tensors, tolerance: float) -> list[Expected]:
    return [Expected(value, tolerance, torch.tensor(False)) for value in values]


def _differences(
    names: Sequence[str], actual: Tensors, expected: Sequence[Expected]
) -> dict[str, Difference]:
    found = zip(names, map(comparison.difference, actual, expected), strict=True)
    return {name: difference for name, difference in found if difference}


def _tolerance(program: ProgramData) -> float:
    """That of the coarsest type that the program computes with."""
    used = set(re.findall(r"[<x](b?f\d\d)>", program.checked_text))
    return max((TOLERANCES[DTYPES[name]] for name in used & DTYPES.keys()), default=0.0)
