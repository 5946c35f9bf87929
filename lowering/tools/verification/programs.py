"""Compares a program's compiled code with its StableHLO, since it has no model to run in eager."""

import logging
import math
import re
from collections.abc import Sequence

import torch

from lowering.errors import ArgumentError, CheckError, UnsupportedError
from lowering.pipeline.driver import build_executable
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.stablehlo.attributes import DTYPES
from lowering.tools.verification import comparison, verdicts
from lowering.tools.verification.comparison import TOLERANCES, Difference, Expected
from lowering.tools.verification.evaluator import evaluate
from lowering.tools.verification.interpreter import NotInterpreted, interpret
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
    for number, inputs in enumerate(calls, 1):
        _log.info("comparing call %d", number)
        expected = stored if number == 1 else None
        try:
            expected = expected or reference_results(program, inputs, limits.interpreter_seconds)
        except CheckError as error:
            raise ArgumentError(f"the program fails on these arguments: {error}") from error
        executable.state.reset()
        try:
            wrong = differences(
                program, executable.run_from_cpu(inputs), expected, limits.tolerance
            )
        except CheckError as error:
            wrong = {"the call": Difference(math.inf, f"fails where it should not: {error}")}
        if wrong:
            label = f" on call {number}" * (len(calls) > 1)
            lines = [f"compiled: differs from {subject}{label}", *verdicts.list_values(wrong)]
            mismatch = Mismatch("compiled", max(found.error for found in wrong.values()))
            return Report({"compiled": "differs"}, mismatch, "\n".join(lines))
    return Report({"compiled": "matches"}, None, f"compiled: matches {subject}")


def differences(
    program: ProgramData, actual: Tensors, expected: Tensors, tolerance: float | None
) -> dict[str, Difference]:
    tolerance = _tolerance(program) if tolerance is None else tolerance
    found = {
        spec.name: comparison.difference(got, Expected(want, tolerance, torch.tensor(False)))
        for spec, got, want in zip(program.signature.results, actual, expected, strict=True)
    }
    return {name: difference for name, difference in found.items() if difference}


def _tolerance(program: ProgramData) -> float:
    """That of the coarsest type that the program computes with."""
    used = set(re.findall(r"[<x](b?f\d\d)>", program.checked_text))
    return max((TOLERANCES[DTYPES[name]] for name in used & DTYPES.keys()), default=0.0)
