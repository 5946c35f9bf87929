"""PyTorch's tensors as `main`'s arguments, results and constants, and back."""

from collections.abc import Sequence

import numpy as np
import torch
from torch_mlir import ir

from lowering.calling.signature import TensorSpec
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


def spec_of(value: ir.Value, name: str = "") -> TensorSpec:
    return TensorSpec(name, attributes.dtype_of(value), tuple(value.type.shape))


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """As `main` takes it: dense, and with a pair of reals for each complex number."""
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    return torch.view_as_real(dense) if dense.is_complex() else dense


def typed(specs: Sequence[TensorSpec], tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """With complex numbers in place of the pairs that stand for them."""
    return [
        torch.view_as_complex(tensor) if spec.dtype.is_complex else tensor
        for spec, tensor in zip(specs, tensors, strict=True)
    ]


def to_attribute(tensor: torch.Tensor) -> ir.Attribute:
    dense = as_real(tensor).cpu()
    if not dense.numel():
        return attributes.splat(0, tuple(dense.shape), dense.dtype)
    if dense.dtype == torch.bool:
        return ir.DenseElementsAttr.get(dense.numpy())
    # As bytes, since NumPy has no bfloat16.
    raw = dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy()
    return ir.DenseElementsAttr.get(
        raw, type=attributes.tensor_type(tuple(dense.shape), dense.dtype)
    )


def to_tensor(value: ir.Attribute) -> torch.Tensor:
    shape, dtype = value.type.shape, attributes.dtype_of(value)
    if 0 in shape:
        return torch.empty(shape, dtype=dtype)
    if dtype in (torch.bfloat16, *attributes.FLOAT8):
        value = evaluated("bitcast_convert", value, ir.IntegerType.get_signless(8 * dtype.itemsize))
    array = np.array(value)
    # By its size: the bindings give ui64 as `unsigned long long`, which PyTorch does not know.
    return torch.from_numpy(array.view(array.dtype.str)).reshape(shape).view(dtype)


def evaluated(name: str, value: ir.Attribute, element: ir.Type) -> ir.Attribute:
    """An elementwise op on a constant. The bindings cannot read the types that NumPy lacks."""
    type_ = ir.RankedTensorType.get(value.type.shape, element)
    module = blocks.module_of(
        [value.type], lambda given: ir.Operation.create(f"stablehlo.{name}", [type_], given)
    )
    return stablehlo.eval_module(module, [value])[0]
