"""Runs a program on StableHLO's reference interpreter."""

import numpy as np
import torch
from torch_mlir import ir

from lowering.importer import attributes
from lowering.importer.torch_mlir_api import new_context, stablehlo
from lowering.rewrites.weights import to_attribute

DTYPES = {name: dtype for dtype, name in attributes.ELEMENT_TYPES.items()}
HALF = (torch.float16, torch.bfloat16)


def to_tensor(attribute):
    shape, dtype = attribute.type.shape, DTYPES[str(attribute.type.element_type)]
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    return torch.from_numpy(np.array(attribute)).reshape(shape).to(dtype)


def widen_results(main):
    """The bindings cannot read bf16 elements, so half-precision results are converted to f32."""
    block = main.regions[0].blocks[0]
    end = block.operations[len(block.operations) - 1]
    for index, value in enumerate(end.operands):
        if DTYPES[str(value.type.element_type)] in HALF:
            wide = ir.RankedTensorType.get(value.type.shape, ir.F32Type.get())
            ip = ir.InsertionPoint(end)
            end.operands[index] = ir.Operation.create(
                "stablehlo.convert", [wide], [value], ip=ip
            ).result
    types = ir.FunctionType.get([x.type for x in block.arguments], [x.type for x in end.operands])
    main.attributes["function_type"] = ir.TypeAttr.get(types)


def evaluate(module, tensors):
    """`main`'s results. The module's context must be the current one."""
    main = ir.SymbolTable(module.operation)["main"]
    results = main.attributes["function_type"].value.results
    # The interpreter would abort the process.
    assert all(type_.has_static_shape for type_ in results), module
    widen_results(main)
    values = stablehlo.eval_module(module, [to_attribute(x) for x in tensors])
    dtypes = [DTYPES[str(type_.element_type)] for type_ in results]
    return [to_tensor(value).to(dtype) for value, dtype in zip(values, dtypes, strict=True)]


def interpret(program, *args, **kwargs):
    inputs = program._signature.flatten(args, kwargs)
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(str(program.specialize(inputs)))
        return program._signature.unflatten(evaluate(module, [*program.weights.values(), *inputs]))
