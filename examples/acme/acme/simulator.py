"""The target `acme`: a simulated chip with a softmax unit and a few plain instructions."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

import lowering


def _softmax(op: ir.Operation, x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _broadcast(op: ir.Operation, x: Any) -> Any:
    shape, dims = op.result.type.shape, list(op.attributes["broadcast_dimensions"])
    added = [dim for dim in range(len(shape)) if dim not in dims]
    return np.broadcast_to(np.expand_dims(x.transpose(np.argsort(dims)), added), shape)


def _dot(op: ir.Operation, a: Any, b: Any) -> Any:
    dims = _stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    if dims.lhs_batching_dimensions:
        raise lowering.UnsupportedError(f"{op.location}: the chip has no batched product")
    return np.tensordot(a, b, (dims.lhs_contracting_dimensions, dims.rhs_contracting_dimensions))


_INSTRUCTIONS: dict[str, Callable[..., Any]] = {
    "stablehlo.composite": _softmax,  # The claim lets no other through.
    "stablehlo.constant": lambda op: np.array(op.attributes["value"]).reshape(op.result.type.shape),
    "stablehlo.add": lambda op, a, b: a + b,
    "stablehlo.multiply": lambda op, a, b: a * b,
    "stablehlo.logistic": lambda op, x: 1 / (1 + np.exp(-x)),
    "stablehlo.transpose": lambda op, x: x.transpose(list(op.attributes["permutation"])),
    "stablehlo.reshape": lambda op, x: x.reshape(op.result.type.shape),
    "stablehlo.broadcast_in_dim": _broadcast,
    "stablehlo.dot_general": _dot,
}


def _fits_the_unit(use: Any) -> bool:
    (x,) = use.operands
    return x.dtype == torch.float32 and use.attributes["dim"] == len(x.shape) - 1


class Simulator(lowering.Backend):
    claims = (lowering.Claim("aten.softmax.int", versions=[1], when=_fits_the_unit),)

    def compile(self, program: lowering.Program) -> Callable[..., list[torch.Tensor]]:
        context = ir.Context()
        _stablehlo.register_dialect(context)
        module = ir.Module.parse(str(program), context)
        main = ir.SymbolTable(module.operation)["main"].regions[0].blocks[0]
        *ops, end = (view.operation for view in main.operations)
        for op in ops:
            if op.name not in _INSTRUCTIONS:
                raise lowering.UnsupportedError(f"{op.location}: the chip has no {op.name}")

        def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
            arrays = (x.numpy() for x in (*program.weights.values(), *inputs))
            values = dict(zip(main.arguments, arrays, strict=True))
            for op in ops:
                values[op.result] = _INSTRUCTIONS[op.name](op, *(values[x] for x in op.operands))
            return [torch.tensor(values[result]) for result in end.operands]

        return run
