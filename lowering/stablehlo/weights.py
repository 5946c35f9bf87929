"""Tensors as constants and back, and `main`'s weight arguments as constants."""

from collections.abc import Sequence

import numpy as np
import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks
from lowering.stablehlo.bindings import stablehlo


def embed_weights(module: ir.Module, weights: Sequence[torch.Tensor]) -> None:
    main = blocks.functions_of(module)["main"]
    block = blocks.entry_block(main)
    start = ir.InsertionPoint.at_block_begin(block)
    for weight in weights:
        argument = block.arguments[0]
        if next(iter(argument.uses), None) is not None:
            value = blocks.constant(to_attribute(weight), argument.location, start)
            argument.replace_all_uses_with(value)
        block.erase_argument(0)
    blocks.update_type(main)


def to_attribute(tensor: torch.Tensor) -> ir.Attribute:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if not tensor.numel():
        return attributes.splat(0, tuple(tensor.shape), tensor.dtype)
    dense = tensor.detach().cpu().contiguous()
    if dense.dtype == torch.bool:
        return ir.DenseElementsAttr.get(dense.numpy())
    # As bytes, since NumPy has no bfloat16.
    raw = dense.reshape(-1).view(torch.uint8).numpy()
    return ir.DenseElementsAttr.get(
        raw, type=attributes.tensor_type(tuple(dense.shape), dense.dtype)
    )


def to_tensor(value: ir.Attribute) -> torch.Tensor:
    shape, dtype = value.type.shape, attributes.dtype_of(value)
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    if dtype == torch.bfloat16:
        value = _bits_of(value)
    return torch.from_numpy(np.array(value)).reshape(shape).view(dtype)


def _bits_of(value: ir.Attribute) -> ir.Attribute:
    """16-bit elements as integers, since the bindings cannot read bfloat16."""
    type_ = ir.RankedTensorType.get(value.type.shape, ir.IntegerType.get_signless(16))
    module = blocks.module_of(
        [value.type], lambda given: ir.Operation.create("stablehlo.bitcast_convert", [type_], given)
    )
    return stablehlo.eval_module(module, [value])[0]
