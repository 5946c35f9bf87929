"""Builds `func.func` ops, and applies rules inside them."""

from collections.abc import Sequence
from typing import Any

from torch_mlir import ir

from lowering.importer import attributes
from lowering.importer.builder import Builder
from lowering.importer.registry import RULES, Call, TensorType
from lowering.importer.sizes import Facts
from lowering.importer.tensor import Tensor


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
        block = self.operation.regions[0].blocks.append(
            *(attributes.tensor_type(type_.shape, type_.dtype) for type_ in types),
            arg_locs=list(locations or [unknown] * len(types)),
        )
        self.builder = Builder(block, facts, unknown)
        self.arguments = [
            Tensor(self.builder, value, type_.shape, type_.dtype)
            for value, type_ in zip(block.arguments, types, strict=True)
        ]
        for argument in self.arguments:
            self.builder.runtime_sizes.add_argument(argument)

    def finish(self, results: Sequence[Tensor]) -> None:
        self.builder.create("func.return", results)
        types = ([x.value.type for x in tensors] for tensors in (self.arguments, results))
        self.operation.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))


def apply_rule(call: Call, arguments: Sequence[Any]) -> list[Tensor]:
    """The op's results, with exactly the types that eager gives them."""
    if call.results and all(0 in result.shape for result in call.results):
        return [call.builder.full(result.shape, 0, result.dtype) for result in call.results]
    produced = RULES[call.name](call, *arguments)
    tensors = [produced] if isinstance(produced, Tensor) else list(produced or ())
    return [
        tensor.to(expected.dtype).assume_shape(expected.shape)
        for tensor, expected in zip(tensors, call.results, strict=True)
    ]
