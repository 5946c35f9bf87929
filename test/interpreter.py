"""Runs a static program on StableHLO's reference interpreter."""

import numpy as np
import torch
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.importer import attributes
from lowering.importer.torch_mlir_api import new_context, stablehlo

DTYPES = {name: dtype for dtype, name in attributes.ELEMENT_TYPES.items()}
HALF = (torch.float16, torch.bfloat16)


def to_attribute(tensor):
    type_ = attributes.tensor_type(tuple(tensor.shape), tensor.dtype)
    if not tensor.numel():
        return attributes.splat(0, tuple(tensor.shape), tensor.dtype)
    if tensor.dtype == torch.bool:
        return ir.DenseElementsAttr.get(
            [ir.BoolAttr.get(v) for v in tensor.flatten().tolist()], type_
        )
    raw = tensor.detach().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8)
    return ir.Attribute.parse(f'dense<"0x{raw.numpy().tobytes().hex()}"> : {type_}')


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


def specialize(module, tensors):
    """Fixes a dynamic program's shapes with StableHLO's own refinement, which skips composites."""
    types = ",".join(str(attributes.tensor_type(tuple(x.shape), x.dtype)) for x in tensors)
    stablehlo.register_stablehlo_passes()
    passes = (
        "func.func(stablehlo-legalize-composite-to-call)",
        "inline",
        f"stablehlo-refine-arguments{{types='{types}'}}",
        "stablehlo-refine-shapes",
        "func.func(stablehlo-canonicalize-dynamism)",
    )
    PassManager.parse(f"builtin.module({','.join(passes)})").run(module.operation)
    # The interpreter would abort the process.
    assert "?" not in str(module), f"the shapes stayed dynamic:\n{module}"


def interpret(program, *args, **kwargs):
    signature = program._signature
    tensors = [*program.weights.values(), *signature.flatten(args, kwargs)]
    with new_context(), ir.Location.unknown():
        module = ir.Module.parse(str(program))
        if signature.ranges:
            specialize(module, tensors)
        main = module.body.operations[0]
        dtypes = [
            DTYPES[str(t.element_type)] for t in main.attributes["function_type"].value.results
        ]
        widen_results(main)
        results = stablehlo.eval_module(module, [to_attribute(x) for x in tensors])
        return signature.unflatten(
            [to_tensor(r).to(d) for r, d in zip(results, dtypes, strict=True)]
        )
