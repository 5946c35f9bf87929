"""Where ops that have become static meet those whose sizes depend on the data.

The latter keep the types that they were exported with, so a static operand is reshaped to its old
type. Every op then sees either all of its new types or all of its old ones.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks

# An attribute, so that an op's copies have it too.
_OLD_TYPES = "lowering.operand_types"


def remember_types(module: ir.Module) -> None:
    for op in blocks.nested_operations(module.operation):
        if not blocks.is_static(op.operands):
            types = [ir.TypeAttr.get(operand.type) for operand in op.operands]
            op.attributes[_OLD_TYPES] = ir.ArrayAttr.get(types)


def forget_types(module: ir.Module) -> None:
    for op in blocks.nested_operations(module.operation):
        if _OLD_TYPES in op.attributes:
            del op.attributes[_OLD_TYPES]


def restore_operands(op: ir.Operation, positions: Iterable[int] | None = None) -> None:
    """Gives these operands, or all, their old types."""
    if _OLD_TYPES not in op.attributes:
        return
    for position in range(len(op.operands)) if positions is None else positions:
        operand, old = op.operands[position], op.attributes[_OLD_TYPES][position].value
        if operand.type != old:
            where = ir.InsertionPoint(op)
            shape = blocks.constant(_shape_of(operand), op.location, where)
            op.operands[position] = ir.Operation.create(
                "stablehlo.dynamic_reshape", [old], [operand, shape], loc=op.location, ip=where
            ).result


def _shape_of(value: ir.Value) -> ir.Attribute:
    """In i32, which every target has."""
    return ir.DenseElementsAttr.get(np.array(value.type.shape, np.int32))


def make_static_slice(op: ir.Operation, shape: Sequence[int]) -> bool:
    """Replaces a `real_dynamic_slice` that moves, but whose shape is now known, if it can."""
    source, starts, _, strides = op.operands
    fits = all(0 <= a <= b for a, b in zip(shape, source.type.shape, strict=True))
    if not fits or any(stride != 1 for stride in blocks.parts_of(strides)):
        return False
    where = ir.InsertionPoint(op)
    offsets = [
        blocks.constant(
            attributes.splat(start, (), attributes.dtype_of(starts)), op.location, where
        )
        if isinstance(start, int)
        else start
        for start in blocks.parts_of(starts)
    ]
    static = ir.Operation.create(
        "stablehlo.dynamic_slice",
        [ir.RankedTensorType.get(shape, source.type.element_type)],
        [source, *offsets],
        {"slice_sizes": attributes.array(shape)},
        loc=op.location,
        ip=where,
    )
    blocks.replace(op, static.results)
    return True
