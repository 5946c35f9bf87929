"""Builds `func.func` ops, and applies rules inside them."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, complex_ops
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.numerics import pairs
from lowering.stablehlo.registry import RULES, Call, TensorType
from lowering.stablehlo.sizes import Facts, Shape
from lowering.stablehlo.tensor import Tensor


class Function:
    """A function under construction, at the end of `module`."""

    def __init__(
        self,
        module: ir.Module,
        name: str,
        types: Sequence[TensorType],
        facts: Facts,
        locations: Sequence[ir.Location] | None = None,
    ) -> None:
        unknown = ir.Location.unknown()
        self.operation = ir.Operation.create(
            "func.func",
            attributes={"sym_name": ir.StringAttr.get(name)},
            regions=1,
            ip=ir.InsertionPoint(module.body),
        )
        self._block = self.operation.regions[0].blocks.append()
        self.builder = Builder(self._block, facts, unknown)
        self.arguments: list[Tensor] = []
        for type_, location in zip(types, locations or [unknown] * len(types), strict=True):
            self.add_argument(type_.shape, type_.dtype, location)

    def add_argument(self, shape: Shape, dtype: torch.dtype, location: ir.Location) -> Tensor:
        value = self._block.add_argument(attributes.tensor_type(shape, dtype), location)
        self.arguments.append(Tensor(self.builder, value, shape, dtype))
        self.builder.runtime_sizes.add_argument(self.arguments[-1])
        return self.arguments[-1]

    def finish(self, results: Sequence[Tensor]) -> None:
        self.builder.create("func.return", results)
        types = ([x.value.type for x in tensors] for tensors in (self.arguments, results))
        self.operation.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))


def apply_rule(
    call: Call, arguments: Sequence[Any], keywords: Mapping[str, Any] | None = None
) -> list[Tensor]:
    """The op's results, with exactly the types that eager gives them."""
    call.builder.subject = call.subject
    knows = call.builder.facts.knows
    if call.results and all(0 in x.shape and all(map(knows, x.shape)) for x in call.results):
        return [pairs.zeros(call.builder, result.shape, result.dtype) for result in call.results]
    lower = complex_ops.lower if complex_ops.are_involved(call, arguments) else RULES[call.name]
    produced = lower(call, *arguments, **(keywords or {}))
    tensors = [produced] if isinstance(produced, Tensor) else list(produced or ())
    return [
        _typed(tensor, expected) for tensor, expected in zip(tensors, call.results, strict=True)
    ]


def _typed(tensor: Tensor, expected: TensorType) -> Tensor:
    """A size that only the rule could tell becomes one symbol."""
    builder = tensor.builder
    shape = tuple(
        size if builder.facts.knows(size) else builder.named(own)
        for size, own in zip(expected.shape, tensor.shape, strict=True)
    )
    return tensor.to(expected.dtype).assume_shape(shape)
