"""Rewrites a program for a target that lacks some element types. See docs/backends.md."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch_mlir import ir

from lowering.calling.frameworks import dtype_name
from lowering.calling.signature import Leaf, TensorSpec
from lowering.errors import ArgumentError
from lowering.program.data import ProgramData
from lowering.rewrites.narrowing import floats, integers
from lowering.rewrites.narrowing.report import Report
from lowering.rewrites.narrowing.retyping import Needed
from lowering.stablehlo import attributes, blocks, cleaning, printing

_NARROWER = {
    torch.int64: torch.int32,
    torch.float64: torch.float32,
    torch.complex128: torch.complex64,
}


def narrow(
    module: ir.Module, program: ProgramData, has: Collection[torch.dtype], target: str
) -> dict[str, Any]:
    """Returns the program's fields that change. Checks keep their types, as they run on the CPU."""
    report = Report(program, target)
    lacking = {a: b for a, b in _NARROWER.items() if a.to_real() not in has and b.to_real() in has}
    cleaning.clean(module)
    printing.tidy(module)
    if torch.float64 in lacking:
        floats.narrow(module, report)
    if torch.int64 in lacking and not report.has_refusals:
        integers.narrow(module, report)
    if not report.has_refusals:
        _refuse_the_rest(module, has, report)
    report.raise_refusals()
    narrowed_for = target, tuple(sorted(map(dtype_name, has)))
    return {"notes": report.notes(), "narrowed_for": narrowed_for, **_edges(program, lacking)}


def narrowed(tensor: torch.Tensor, dtype: torch.dtype, subject: str) -> torch.Tensor:
    """As the narrowed program takes it."""
    if tensor.dtype == dtype:
        return tensor
    result = tensor.to(dtype)
    if dtype == torch.int32 and (lost := tensor[result != tensor]).numel():
        raise ArgumentError(
            f"{subject}: {int(lost[0])} does not fit in int32, and the target lacks int64; keep "
            "the values in that range, or choose another target"
        )
    return result


def _refuse_the_rest(module: ir.Module, has: Collection[torch.dtype], report: Report) -> None:
    def refuse(culprit: ir.Operation | ir.Value, values: Sequence[ir.Value]) -> None:
        for dtype in dict.fromkeys(map(attributes.dtype_of, values)):
            if dtype not in has:
                report.refuse(culprit, dtype, "use a dtype that it has")

    for op in Needed(module):
        if op.name != "stablehlo.constant" and not op.name.endswith(".return"):
            refuse(op, [*op.operands, *op.results])
    main = blocks.functions_of(module)["main"]
    for value in () if report.has_refusals else _arguments_and_results(main):
        refuse(value, [value])


def _arguments_and_results(main: ir.Operation) -> list[ir.Value]:
    return [*blocks.entry_block(main).arguments, *blocks.returned(main)]


def _edges(program: ProgramData, lacking: dict[torch.dtype, torch.dtype]) -> dict[str, Any]:
    """The program's fields that describe what `main` takes and gives."""

    def specs(wide: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
        return tuple(dataclasses.replace(x, dtype=lacking.get(x.dtype, x.dtype)) for x in wide)

    def convert(x: torch.Tensor, subject: str) -> torch.Tensor:
        return narrowed(x, lacking.get(x.dtype, x.dtype), subject)

    signature, examples = program.signature, program.example_inputs
    # A Python int would cross as int64.
    tensors = [Leaf("tensor") if x.kind == "number" else x for x in signature.input_leaves]
    pairs = zip(signature.inputs, examples or (), strict=False)
    return {
        "weights": {name: convert(x, f"weight '{name}'") for name, x in program.weights.items()},
        "signature": dataclasses.replace(
            signature,
            inputs=specs(signature.inputs),
            outputs=specs(signature.outputs),
            state=specs(signature.state),
            input_leaves=tuple(tensors) if torch.int64 in lacking else signature.input_leaves,
        ),
        "example_inputs": examples and [convert(x, f"argument '{s.name}'") for s, x in pairs],
    }
