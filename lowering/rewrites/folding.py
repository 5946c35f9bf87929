"""Computes size arithmetic on constants, with StableHLO's own interpreter."""

import numpy as np
import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks, kinds
from lowering.stablehlo.bindings import stablehlo

# What sizes are computed with. All are exact, so folding them changes no result.
_SIZE_ARITHMETIC = (
    *("abs", "add", "divide", "maximum", "minimum", "multiply", "negate", "remainder"),
    *("subtract", "power", "sqrt", "ceil", "floor", "round_nearest_even", "convert"),
    *("and", "or", "xor", "not", "compare", "select", "clamp", "concatenate", "reshape"),
)
_SIZE_TYPES = ("i1", "i32", "i64", "f32", "f64")


def fold(op: ir.Operation) -> ir.Attribute | None:
    """The result of size arithmetic on constants, or None for any other op."""
    kind = kinds.of(op)
    if kind == "get_dimension_size":
        size = op.operands[0].type.shape[op.attributes["dimension"].value]
        return attributes.splat(size, (), torch.int32) if size >= 0 else None
    if kind not in _SIZE_ARITHMETIC or not all(map(_may_be_sizes, (*op.operands, op.result))):
        return None
    constants = [blocks.constant_value(operand) for operand in op.operands]
    if any(constant is None for constant in constants):
        return None
    # The interpreter would abort the process.
    if kind in ("divide", "remainder") and not np.array(constants[1]).all():
        return None
    module = blocks.module_of(
        [x.type for x in op.operands], lambda given: blocks.copy_of(op, given)
    )
    return stablehlo.eval_module(module, constants)[0]


def _may_be_sizes(value: ir.Value) -> bool:
    type_ = value.type
    return type_.has_static_shape and type_.rank <= 1 and str(type_.element_type) in _SIZE_TYPES
