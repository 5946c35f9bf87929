"""Runs a program on StableHLO's reference interpreter, in a child process that may die."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch_mlir import ir

from lowering.errors import CheckError
from lowering.program.data import ProgramData
from lowering.stablehlo import blocks
from lowering.stablehlo.bindings import new_context
from lowering.stablehlo.weights import to_attribute, to_tensor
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
        _run_child([sys.executable, "-P", stepper.__file__, str(request), str(answer)], seconds)
        found = ir.Module.parse(answer.read_bytes()).operation.attributes
        if stepper.FAILED_CHECK in found:
            raise CheckError(found[stepper.FAILED_CHECK].value)
        return typed_results(program, [to_tensor(value) for value in found[stepper.RESULTS]])


def typed_results(program: ProgramData, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """`main`'s results, with complex numbers in place of the pairs that stand for them."""
    return [
        torch.view_as_complex(tensor) if spec.dtype.is_complex else tensor
        for spec, tensor in zip(program.signature.results, tensors, strict=True)
    ]


def _run_child(command: list[str], seconds: float) -> None:
    try:
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise NotInterpreted(
            f"the reference interpreter did not finish within its limit of {seconds:g} s"
        ) from None
    if child.returncode:
        last_words = child.stderr.strip().rpartition("\n")[2]
        raise NotInterpreted(
            f"the reference interpreter stopped with status {child.returncode}: {last_words}"
        )
