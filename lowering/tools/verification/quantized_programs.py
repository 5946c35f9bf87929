"""Cuts a program at its quantized activations, so that no step spreads to the next layer."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import torch
from torch_mlir import ir

from lowering.calling.signature import Signature
from lowering.program.data import ProgramData
from lowering.rewrites import programs
from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.locations import at, node_of
from lowering.stablehlo.weights import spec_of
from lowering.tools.verification import quantized_values
from lowering.tools.verification.comparison import Expected
from lowering.tools.verification.evaluator import evaluate

Tensors = Sequence[torch.Tensor]


class CutProgram:
    """For one call. Raises NotInterpreted if eager cannot stand in for the program's ops.

    `program` takes the reference's quantized values after its inputs, and returns its own before
    its results.
    """

    def __init__(self, whole: ProgramData, inputs: Tensors, tolerance: float) -> None:
        self._whole, self._inputs = programs.specialize(whole, inputs), inputs
        self._roles: list[quantized_values.Role] = []
        self.names: list[str] = []
        self.given: list[Expected] = []
        self.program = self._cut()

        def record(number: int, value: torch.Tensor) -> torch.Tensor:
            self.given.append(
                quantized_values.expectation(value.clone(), self._roles[number], tolerance)
            )
            return value

        self._evaluate(record)

    def dithered_results(self) -> list[Tensors]:
        def dither(rng: torch.Generator, number: int, value: torch.Tensor) -> torch.Tensor:
            is_steps = self._roles[number] == "steps"
            return (
                quantized_values.dithered(value, self.given[number].slack, rng)
                if is_steps
                else value
            )

        return [
            self._evaluate(functools.partial(dither, rng)) for rng in quantized_values.generators()
        ]

    def _evaluate(self, change: Callable[[int, torch.Tensor], torch.Tensor]) -> Tensors:
        def changes(module: ir.Module) -> dict[ir.Value, Callable[..., torch.Tensor]]:
            found = enumerate(self._quantized_values(module))
            return {value: functools.partial(change, number) for number, (value, _) in found}

        return evaluate(self._whole, self._inputs, changes)

    def _quantized_values(
        self, module: ir.Module
    ) -> Iterator[tuple[ir.Value, quantized_values.Role]]:
        main = blocks.functions_of(module)["main"]
        varying = set(list(blocks.entry_block(main).arguments)[len(self._whole.weights) :])
        for op in blocks.operations(main):
            if op.regions or varying.intersection(op.operands):
                varying.update(op.results)
                if op.name == kinds.COMPOSITE:
                    yield from zip(
                        op.results, quantized_values.roles(blocks.name_of(op)), strict=False
                    )

    def _cut(self) -> ProgramData:
        signature = self._whole.signature
        with programs.parsed(self._whole.checked_text) as module:
            main = blocks.functions_of(module)["main"]
            block, values = blocks.entry_block(main), []
            for value, role in list(self._quantized_values(module)):
                op = value.owner.operation
                value.replace_all_uses_with(block.add_argument(value.type, ir.Location.unknown()))
                values.append(value)
                self._roles.append(role)
                self.names.append(f"{quantized_values.subject(role)} '{node_of(op)}'{at(op)}")
            end = blocks.split(block)[1]
            returned = [*values, *end.operands]
            ir.Operation.create("func.return", operands=returned, ip=ir.InsertionPoint(end))
            end.erase()
            blocks.update_type(main)
            added = [spec_of(value, f"quantized_{i}") for i, value in enumerate(values)]
            results = [*added, *(dataclasses.replace(x, name="") for x in signature.results)]
            plain = Signature.of_tensors([*signature.inputs, *added], results)
            return programs.finish(self._whole, module, signature=plain, example_inputs=None)
