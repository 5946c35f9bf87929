"""Runs a program on StableHLO's reference interpreter, in a child process that may die."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch_mlir import ir

from lowering.errors import CheckError
from lowering.program.data import ProgramData
from lowering.stablehlo import blocks
from lowering.stablehlo.bindings import new_context
from lowering.stablehlo.weights import to_attribute, to_tensor, typed
from lowering.support.children import run_child
from lowering.tools.verification import stepper

# More than the interpreter manages. It only spares a wait that is sure to be in vain.
_ELEMENTS_PER_SECOND = 500_000


class NotInterpreted(Exception):
    """The interpreter gave no answer, which says nothing about the program."""


def interpret(
    program: ProgramData, inputs: Sequence[torch.Tensor], seconds: float
) -> list[torch.Tensor]:
    """`main`'s results. Raises CheckError where compiled code should."""
    arguments = [*program.weights.values(), *inputs]
    elements = sum(tensor.numel() for tensor in arguments)
    if elements > seconds * _ELEMENTS_PER_SECOND:
        raise NotInterpreted(
            f"the reference interpreter cannot read {elements:,} elements of weights and inputs "
            f"within its limit of {seconds:g} s"
        )
    with (
        tempfile.TemporaryDirectory(prefix="lowering-") as folder,
        new_context(),
        ir.Location.unknown(),
    ):
        request, answer = Path(folder, "request"), Path(folder, "answer")
        module = ir.Module.parse(program.checked_text)
        values = ir.ArrayAttr.get([to_attribute(tensor) for tensor in arguments])
        module.operation.attributes[stepper.ARGUMENTS] = values
        blocks.write_module(module, request)
        _run_stepper(request, answer, seconds)
        found = ir.Module.parse(answer.read_bytes()).operation.attributes
        if stepper.FAILED_CHECK in found:
            raise CheckError(found[stepper.FAILED_CHECK].value)
        return typed(program.signature.results, [to_tensor(x) for x in found[stepper.RESULTS]])


def _run_stepper(request: Path, answer: Path, seconds: float) -> None:
    try:
        status, last_words = run_child(stepper.__file__, request, answer, seconds=seconds)
    except subprocess.TimeoutExpired:
        raise NotInterpreted(
            f"the reference interpreter did not finish within its limit of {seconds:g} s"
        ) from None
    if status:
        raise NotInterpreted(
            f"the reference interpreter stopped with status {status}: {last_words}"
        )
