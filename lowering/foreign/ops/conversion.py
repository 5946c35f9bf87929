"""Constants, and changes of the element type."""

import torch

from lowering.foreign import elements
from lowering.foreign.elements import Element, Quantized, SmallFloat
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, hlo
from lowering.stablehlo.numerics.pairs import Complex, as_complex, as_real
from lowering.stablehlo.tensor import Tensor, elementwise
from lowering.stablehlo.weights import evaluated

UNSIGNED = {1: torch.uint8, 2: torch.uint16, 4: torch.uint32, 8: torch.uint64}


@translates("constant", on_scalars=True)
def constant(op: Op) -> Value:
    value, element, shape = op["value"], op.element, tuple(op.operation.result.type.shape)

    def literal(dtype: torch.dtype, name: str = "convert") -> Tensor:
        if 0 in shape:
            return op.builder.full(shape, 0, dtype)
        given, wanted = value, attributes.element_type(dtype)
        if given.type.element_type != wanted:
            given = evaluated(name, given, wanted)
        return op.builder.emit("constant", [], shape, dtype, value=given)

    if isinstance(element, SmallFloat):
        is_byte = element.bits == 8
        return (
            literal(element.dtype, "bitcast_convert")
            if is_byte
            else element.store(literal(torch.float32))
        )
    held = literal(element.dtype)
    return element.from_bits(held) if isinstance(element, Quantized) else held


@translates("convert uniform_dequantize uniform_quantize", on_scalars=True)
def convert(op: Op, x: Value) -> Value:
    return elements.cast(x, op.operation.operands[0], op.operation.result)


@translates("iota dynamic_iota", computes=True)
def iota(op: Op, *_: Tensor) -> Tensor:
    shape, axis, element = op.shape_from(0), op["iota_dimension"].value, op.element
    is_plain = type(element) is Element and not element.dtype.is_floating_point
    return op.builder.iota(shape[axis], element.dtype if is_plain else torch.int64).broadcast(
        shape, [axis]
    )


def reinterpreted(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype) if {x.dtype, dtype} & {torch.bool} or x.dtype == dtype else x.bitcast(dtype)


@translates("bitcast_convert", on_scalars=True)
def bitcast(op: Op, x: Value) -> Value:
    """The parts of a wider element run from its lowest bits up."""
    old, new = op.element_of(0), op.element
    if old == new:
        return x
    if not isinstance(x, Complex):
        return _regrouped(op, x, old, new)
    # Each part of a complex128 is a whole complex64.
    double, single = Element(torch.float64), Element(torch.float32)
    if new.bits > old.bits:
        pairs = as_real(x.packed(torch.complex64))
        return Complex.of(
            op.builder, as_complex(_regrouped(op, pairs, single, double)), double.dtype
        )
    pairs = _regrouped(op, as_real(x.packed(torch.complex128)), double, single)
    return Complex.of(op.builder, as_complex(pairs), single.dtype)


def _regrouped(op: Op, x: Tensor, old: Element, new: Element) -> Tensor:
    if old.bits == new.bits:
        return new.from_bits(reinterpreted(x, new.dtype))
    wide = UNSIGNED[max(old.dtype.itemsize, new.dtype.itemsize)]
    bits = reinterpreted(x, UNSIGNED[old.dtype.itemsize]).to(wide)
    narrow = min(old.bits, new.bits)
    count = max(old.bits, new.bits) // narrow
    distances = op.builder.iota(count, wide) * narrow
    if new.bits < old.bits:
        bits = bits.broadcast((*x.shape, count), range(x.rank))
        bits = elementwise("shift_right_logical", bits, distances) & (2**narrow - 1)
    else:
        shifted = elementwise("shift_left", bits & (2**narrow - 1), distances)
        bits = hlo.reduce("add", shifted, [x.rank - 1])
    return new.from_bits(reinterpreted(bits.to(UNSIGNED[new.dtype.itemsize]), new.dtype))
