"""Where ops that have become static meet those whose sizes depend on the data.

The latter keep the types that they were exported with, so a static operand is reshaped to its old
type. Every op then sees either all of its new types or all of its old ones.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks

# An attribute, so that an op's copies have it too.
_OLD_TYPES = "lowering.operand_types"


def is_static(values: Iterable[ir.Value]) -> bool:
    return all(value.type.has_static_shape for value in values)


def remember_types(module: ir.Module) -> None:
    for op in blocks.nested_operations(module.operation):
        if not is_static(op.operands):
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
            shape = blocks.constant(attributes.dense(operand.type.shape), op.location, where)
            op.operands[position] = ir.Operation.create(
                "stablehlo.dynamic_reshape", [old], [operand, shape], loc=op.location, ip=where
            ).result


def as_static_slice(op: ir.Operation) -> ir.Operation | None:
    """A `dynamic_slice` beside a `real_dynamic_slice` that moves, but whose size is now known."""
    source, *bounds = op.operands
    starts, limits, strides = map(_entries, bounds)
    if starts is None or limits is None or strides is None or any(x != 1 for x in strides):
        return None
    lengths = [_distance(start, limit) for start, limit in zip(starts, limits, strict=True)]
    shape = [length for length in lengths if length is not None]
    if len(shape) < len(lengths) or any(np.greater(shape, source.type.shape)):
        return None
    where = ir.InsertionPoint(op)
    offsets = [
        blocks.constant(attributes.splat(start, (), torch.int64), op.location, where)
        if isinstance(start, int)
        else start
        for start in starts
    ]
    return ir.Operation.create(
        "stablehlo.dynamic_slice",
        [ir.RankedTensorType.get(shape, source.type.element_type)],
        [source, *offsets],
        {"slice_sizes": attributes.array(shape)},
        loc=op.location,
        ip=where,
    )


def _operands_of(value: ir.Value, name: str) -> Sequence[ir.Value]:
    """Those of the op that makes `value`, if it has this name."""
    is_made = not isinstance(value.owner, ir.Block) and value.owner.operation.name == name
    return list(value.owner.operands) if is_made else ()


def _entries(vector: ir.Value) -> list[int | ir.Value] | None:
    if (constant := blocks.constant_value(vector)) is not None:
        return [int(entry) for entry in np.array(constant).reshape(-1)]
    if vector.type.rank == 0:
        return [vector]
    parts = _operands_of(vector, "stablehlo.concatenate") or _operands_of(
        vector, "stablehlo.reshape"
    )
    found = [entry for part in parts for entry in _entries(part) or ()]
    return found if len(found) == vector.type.shape[0] else None


def _distance(start: int | ir.Value, limit: int | ir.Value) -> int | None:
    if isinstance(limit, int):
        return limit - start if isinstance(start, int) else None
    match _operands_of(limit, "stablehlo.add"):
        case [base, step] if not isinstance(start, int) and base == start:
            length = blocks.constant_value(step)
            return None if length is None else int(np.array(length))
    return None
