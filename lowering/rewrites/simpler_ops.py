"""Removes the ops on empty tensors, which our own front end never writes."""

from collections.abc import Sequence

from torch_mlir import ir

from lowering.stablehlo import blocks, kinds


def simplify(module: ir.Module) -> None:
    # Backwards, so that a region is done before its op is erased.
    for op in reversed(list(blocks.nested_operations(module.operation))):
        with ir.InsertionPoint(op) as where, op.location:
            if _computes_nothing(op):
                zeros = map(_zeros, op.results.types)
                blocks.replace(op, [blocks.constant(x, op.location, where) for x in zeros])
            elif kinds.of(op) == "reduce" and _is_empty(op.operands[0]):
                blocks.replace(op, _broadcast_initial_values(op))


def _zeros(type_: ir.Type) -> ir.Attribute:
    element = type_.element_type
    kind = ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr
    return ir.DenseElementsAttr.get_splat(type_, kind.get(element, 0))


def _is_empty(value: ir.Value) -> bool:
    return 0 in value.type.shape


def _computes_nothing(op: ir.Operation) -> bool:
    is_plain = op.name not in ("stablehlo.constant", *kinds.CONTROL_FLOW)
    return is_plain and len(op.results) > 0 and all(map(_is_empty, op.results))


def _broadcast_initial_values(op: ir.Operation) -> Sequence[ir.Value]:
    scalar = {"broadcast_dimensions": ir.DenseI64ArrayAttr.get([])}
    return [
        ir.Operation.create("stablehlo.broadcast_in_dim", [x.type], [init], scalar).result
        for x, init in zip(op.results, op.operands[len(op.results) :], strict=True)
    ]
