"""Rewrites the forms of StableHLO's ops that our own front end never writes."""

from collections.abc import Callable, Sequence

import numpy as np
from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo as stablehlo

from lowering.rewrites import blocks

# It builds the op's replacement beside it, or returns None to keep the op, perhaps edited.
Rewrite = Callable[[ir.Operation], Sequence[ir.Value] | None]


def simplify(module: ir.Module) -> None:
    # Backwards, so that a region is done before its op is erased.
    for op in reversed(list(blocks.nested_operations(module.operation))):
        rewrite = _REWRITES.get(op.name.removeprefix("stablehlo."))
        if rewrite := _skip_empty if _computes_nothing(op) else rewrite:
            with ir.InsertionPoint(op), op.location:
                results = rewrite(op)
            if results is not None:
                blocks.replace(op, results)


def _convert(value: ir.Value, element: ir.Type) -> ir.Value:
    if value.type.element_type == element:
        return value
    type_ = ir.RankedTensorType.get(value.type.shape, element)
    return ir.Operation.create("stablehlo.convert", [type_], [value]).result


def _is_empty(value: ir.Value) -> bool:
    return 0 in value.type.shape


def _computes_nothing(op: ir.Operation) -> bool:
    is_plain = op.name != "stablehlo.constant" and not op.regions
    return is_plain and len(op.results) > 0 and all(map(_is_empty, op.results))


def _full(type_: ir.Type, number: float) -> ir.Value:
    element = type_.element_type
    kind = ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr
    value = ir.DenseElementsAttr.get_splat(type_, kind.get(element, number))
    return blocks.constant(value, ir.Location.current, ir.InsertionPoint.current)


def _skip_empty(op: ir.Operation) -> Sequence[ir.Value]:
    return [_full(result.type, 0) for result in op.results]


def _reduce_nothing(op: ir.Operation) -> Sequence[ir.Value] | None:
    if not _is_empty(op.operands[0]):
        return None
    scalar = {"broadcast_dimensions": ir.DenseI64ArrayAttr.get([])}
    return [
        ir.Operation.create(
            "stablehlo.broadcast_in_dim", [x.type], [_convert(init, x.type.element_type)], scalar
        ).result
        for x, init in zip(op.results, op.operands[len(op.results) :], strict=True)
    ]


def _pad_before_window(op: ir.Operation) -> Sequence[ir.Value] | None:
    """Only a plain pool pads for itself."""
    given = {key: op.attributes[key] for key in op.attributes}
    rank, count = op.operands[0].type.rank, len(op.results)
    gaps = [step - 1 for step in given.get("base_dilations", [1] * rank)]
    if not rank or (len(blocks.operations(op)) == 2 and not any(gaps)):
        return None
    low, high = np.array(given.get("padding", np.zeros((rank, 2), int))).T.tolist()
    amounts = {"edge_padding_low": low, "edge_padding_high": high, "interior_padding": gaps}
    amounts = {key: ir.DenseI64ArrayAttr.get(values) for key, values in amounts.items()}
    for position in range(count):
        operands = [op.operands[position], op.operands[count + position]]
        op.operands[position] = ir.Operation.create(
            "stablehlo.pad", operands=operands, attributes=amounts, infer_type=True
        ).result
    for key in given.keys() & {"base_dilations", "padding"}:
        del op.attributes[key]
    return None


def _saturate(op: ir.Operation) -> Sequence[ir.Value] | None:
    """StableHLO leaves a float outside the integer's range open. XLA clamps it, and NaN gives 0."""
    (x,), type_ = op.operands, op.result.type
    integer = type_.element_type
    is_from_float = isinstance(x.type.element_type, ir.FloatType)
    if not (is_from_float and isinstance(integer, ir.IntegerType) and integer.width > 1):
        return None
    beyond = 2 ** (integer.width - (not integer.is_unsigned))
    lowest = 0 if integer.is_unsigned else -beyond
    result = _convert(x, integer)
    x = _convert(x, ir.F32Type.get()) if x.type.element_type.width < 32 else x
    for direction, bound, instead in [
        ("GE", _full(x.type, beyond), -1 if integer.is_unsigned else beyond - 1),
        ("LE", _full(x.type, lowest), lowest),
        ("NE", x, 0),
    ]:
        flags = ir.RankedTensorType.get(type_.shape, ir.IntegerType.get_signless(1))
        how = {"comparison_direction": stablehlo.ComparisonDirectionAttr.get(direction)}
        applies = ir.Operation.create("stablehlo.compare", [flags], [x, bound], how).result
        choices = [applies, _full(type_, instead), result]
        result = ir.Operation.create("stablehlo.select", [type_], choices).result
    return [result]


def _drop_barrier(op: ir.Operation) -> Sequence[ir.Value] | None:
    return None if len(op.operands) == 1 else list(op.operands)


def _take_only_branch(op: ir.Operation) -> Sequence[ir.Value] | None:
    if len(op.regions) != 1:
        return None
    *inner, end = blocks.operations(op)
    for moved in inner:
        moved.move_before(op)
    return list(end.operands)


def _multiply_in_one_type(op: ir.Operation) -> Sequence[ir.Value] | None:
    """In the widest of the operands' and the result's types, and of those the result's."""
    types = [value.type.element_type for value in (op.result, *op.operands)]
    if len(set(types)) == 1:
        return None
    floats = [type_ for type_ in types if isinstance(type_, ir.FloatType)]
    common = max(floats or types, key=lambda type_: type_.width)
    if len(set(floats)) > 1 and common.width < 32:
        common = ir.F32Type.get()
    product = ir.Operation.create(
        op.name,
        [ir.RankedTensorType.get(op.result.type.shape, common)],
        [_convert(operand, common) for operand in op.operands],
        {key: op.attributes[key] for key in op.attributes if key != "algorithm"},
    )
    return [_convert(product.result, types[0])]


_REWRITES: dict[str, Rewrite] = {
    "case": _take_only_branch,
    "convolution": _multiply_in_one_type,
    "convert": _saturate,
    "dot_general": _multiply_in_one_type,
    "optimization_barrier": _drop_barrier,
    "reduce": _reduce_nothing,
    "reduce_window": _pad_before_window,
}
