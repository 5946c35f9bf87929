"""Evaluates StableHLO with eager PyTorch, for tensors too large for the reference interpreter."""

from collections.abc import Callable, Sequence

import torch
from torch_mlir import ir

from lowering.program.data import ProgramData
from lowering.stablehlo import evaluation
from lowering.stablehlo.bindings import new_context
from lowering.stablehlo.weights import as_real, typed
from lowering.tools.verification.control_flow import Changes, Values, run_main
from lowering.tools.verification.interpreter import NotInterpreted


def evaluate(
    program: ProgramData,
    inputs: Sequence[torch.Tensor],
    changes: Callable[[ir.Module], Changes] = lambda _: {},
) -> list[torch.Tensor]:
    """`main`'s results. Raises CheckError where compiled code should."""
    arguments = [as_real(tensor).cpu() for tensor in (*program.weights.values(), *inputs)]
    with new_context(), ir.Location.unknown(), torch.no_grad():
        module = ir.Module.parse(program.checked_text)
        results = run_main(module, arguments, _compute, changes(module))
    return typed(program.signature.results, [result.contiguous() for result in results])


def _compute(op: ir.Operation, values: Values) -> list[torch.Tensor]:
    try:
        return [evaluation.compute(op, [values[operand] for operand in op.operands])]
    except evaluation.NotEvaluated as error:
        raise NotInterpreted(str(error)) from error
