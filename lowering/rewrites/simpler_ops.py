"""Rewrites the forms of StableHLO's ops that our own front end never writes."""

from collections.abc import Callable, Sequence

import numpy as np
from torch_mlir import ir

from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.bindings import stablehlo

# It builds the op's replacement beside it, or returns None to keep the op, perhaps edited.
Rewrite = Callable[[ir.Operation], Sequence[ir.Value] | None]


def simplify(module: ir.Module) -> None:
    # Backwards, so that a region is done before its op is erased.
    for op in reversed(list(blocks.nested_operations(module.operation))):
        rewrite = _REWRITES.get(kinds.of(op))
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
    is_plain = op.name not in ("stablehlo.constant", *kinds.CONTROL_FLOW)
    return is_plain and len(op.results) > 0 and all(map(_is_empty, op.results))


def _full(type_: ir.Type, number: float) -> ir.Value:
    element = type_.element_type
    kind = ir.FloatAttr if isinstance(element, ir.FloatType) else ir.IntegerAttr
    value = ir.DenseElementsAttr.get_splat(type_, kind.get(element, number))
    return blocks.constant(value, ir.Location.current, ir.InsertionPoint.current)


def _skip_empty(op: ir.Operation) -> Sequence[ir.Value]:
    return [_full(result.type, 0) for result in op.results]


def _reshape(value: ir.Value, shape: Sequence[int]) -> ir.Value:
    type_ = ir.RankedTensorType.get(shape, value.type.element_type)
    return ir.Operation.create("stablehlo.reshape", [type_], [value]).result


def _promote_operands(op: ir.Operation) -> None:
    """The body of a reduction may have wider types than its operands and initial values."""
    for position, operand in enumerate(list(op.operands)):
        result = op.results[position % len(op.results)]
        op.operands[position] = _convert(operand, result.type.element_type)


def _simplify_reduce(op: ir.Operation) -> Sequence[ir.Value] | None:
    _promote_operands(op)
    if _is_empty(op.operands[0]):
        return _broadcast_initial_values(op)
    if not len(op.attributes["dimensions"]):
        shape = op.operands[0].type.shape
        for position in range(len(op.results)):
            op.operands[position] = _reshape(op.operands[position], [*shape, 1])
        op.attributes["dimensions"] = ir.DenseI64ArrayAttr.get([len(shape)])
    return None


def _broadcast_initial_values(op: ir.Operation) -> Sequence[ir.Value]:
    scalar = {"broadcast_dimensions": ir.DenseI64ArrayAttr.get([])}
    return [
        ir.Operation.create("stablehlo.broadcast_in_dim", [x.type], [init], scalar).result
        for x, init in zip(op.results, op.operands[len(op.results) :], strict=True)
    ]


def _pad_before_window(op: ir.Operation) -> Sequence[ir.Value] | None:
    """Only a plain pool pads for itself."""
    _promote_operands(op)
    given = dict(op.attributes)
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


def _where(direction: str, a: ir.Value, b: ir.Value, then: ir.Value, other: ir.Value) -> ir.Value:
    flags = ir.RankedTensorType.get(a.type.shape, ir.IntegerType.get_signless(1))
    how = {"comparison_direction": stablehlo.ComparisonDirectionAttr.get(direction)}
    applies = ir.Operation.create("stablehlo.compare", [flags], [a, b], how).result
    return ir.Operation.create("stablehlo.select", [then.type], [applies, then, other]).result


def _order_zeros(op: ir.Operation) -> Sequence[ir.Value] | None:
    """In StableHLO -0 is less than 0. Our code, like PyTorch's, takes either."""
    (a, b), type_ = op.operands, op.result.type
    if not isinstance(type_.element_type, ir.FloatType) or blocks.is_on_scalars(op):
        return None
    integer = ir.IntegerType.get_signless(type_.element_type.width)
    bits = ir.RankedTensorType.get(type_.shape, integer)
    both = [ir.Operation.create("stablehlo.bitcast_convert", [bits], [x]).result for x in (a, b)]
    combine = "stablehlo.and" if op.name == "stablehlo.maximum" else "stablehlo.or"
    combined = ir.Operation.create(combine, [bits], both).result
    tie = ir.Operation.create("stablehlo.bitcast_convert", [type_], [combined]).result
    return [_where("EQ", a, b, tie, ir.Operation.create(op.name, [type_], [a, b]).result)]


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
        result = _where(direction, x, bound, _full(type_, instead), result)
    return [result]


def _drop_barrier(op: ir.Operation) -> Sequence[ir.Value] | None:
    return None if len(op.operands) == 1 else list(op.operands)


def _take_only_branch(op: ir.Operation) -> Sequence[ir.Value] | None:
    return blocks.hoist(op.regions[0], op) if len(op.regions) == 1 else None


def _simplify_convolution(op: ir.Operation) -> Sequence[ir.Value] | None:
    """Reversing each window is reversing the filter."""
    if "window_reversal" in op.attributes:
        numbers = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
        pairs = zip(
            numbers.kernel_spatial_dimensions, op.attributes["window_reversal"], strict=False
        )
        if dims := [dim for dim, is_reversed in pairs if is_reversed]:
            filter_, which = op.operands[1], {"dimensions": ir.DenseI64ArrayAttr.get(dims)}
            reverse = ir.Operation.create("stablehlo.reverse", [filter_.type], [filter_], which)
            op.operands[1] = reverse.result
        del op.attributes["window_reversal"]
    return _multiply_in_one_type(op)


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
    "convolution": _simplify_convolution,
    "convert": _saturate,
    "dot_general": _multiply_in_one_type,
    "maximum": _order_zeros,
    "minimum": _order_zeros,
    "optimization_barrier": _drop_barrier,
    "reduce": _simplify_reduce,
    "reduce_window": _pad_before_window,
}
