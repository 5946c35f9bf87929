"""Writes one op on f64 with f32."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch_mlir import ir

from lowering.rewrites.narrowing import pairs, retyping
from lowering.rewrites.narrowing.methods import Method
from lowering.rewrites.narrowing.pairs import Pair
from lowering.rewrites.narrowing.writing import Writer
from lowering.stablehlo import attributes, blocks, kinds, prefixes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.tensor import Tensor, compare, elementwise, where
from lowering.stablehlo.weights import to_attribute, to_tensor

_PLACING = (*kinds.MOVEMENTS, "select", "concatenate", "pad", "dynamic_pad", "dynamic_update_slice")


class Inexact(Exception):
    """The result might not be eager's."""


@dataclass(frozen=True)
class Held:
    """What stands for an f64 value. If it `is_rounded`, its error is not known."""

    plain: ir.Value
    error: ir.Value | None = None
    is_rounded: bool = False

    @property
    def is_exact(self) -> bool:
        return self.error is None and not self.is_rounded

    def pair(self, writer: Writer) -> Pair:
        error = None if self.error is None else writer.tensor(self.error)
        return Pair(writer.tensor(self.plain), error)


def emulate(op: ir.Operation, operands: Sequence[Held], method: Method) -> Held:
    kind, writer = kinds.of(op), Writer(op)
    given = [x.pair(writer) for x in operands]
    is_rounded = any(x.is_rounded for x in operands)
    if (
        (op.regions and method is not Method.PAIRS)
        or len(op.results) != 1
        or kind in ("bitcast_convert", "custom_call")
    ):
        raise Inexact
    if kind == "constant":
        return _constant(op)
    if kind in _PLACING:
        result = _placed(op, given, writer)
    elif kind == "convert" and _is_between_floats(op):
        dtype = attributes.dtype_of(op.result)
        result = Pair(given[0].rounded().to(torch.float32 if dtype == torch.float64 else dtype))
    elif kind == "get_dimension_size":
        return Held(_in_f32(op, [operands[0].plain]))
    elif method is Method.PLAIN:
        return Held(_in_f32(op, [x.plain for x in operands]), is_rounded=True)
    elif method is Method.PAIRS and kind in _ON_PAIRS and not is_rounded:
        result = _ON_PAIRS[kind](op, *given)
    else:
        raise Inexact
    return Held(
        result.plain.value, None if result.error is None else result.error.value, is_rounded
    )


def _is_between_floats(op: ir.Operation) -> bool:
    return all(attributes.dtype_of(x).is_floating_point for x in (op.operands[0], op.result))


def _constant(op: ir.Operation) -> Held:
    wide = to_tensor(op.attributes["value"])
    plain = wide.float()
    error = torch.where(plain.isfinite(), wide - plain.double(), 0).float()
    parts = [plain, error][: 1 + bool(error.any())]
    return Held(
        *(blocks.constant(to_attribute(x), op.location, ir.InsertionPoint(op)) for x in parts)
    )


def _in_f32(op: ir.Operation, operands: Sequence[ir.Value]) -> ir.Value:
    copy = blocks.copy_of(op, operands, ir.InsertionPoint(op))
    for value in retyping.values_of([copy], "f64"):
        value.set_type(ir.RankedTensorType.get(value.type.shape, ir.F32Type.get()))
    return copy.result


def _placed(op: ir.Operation, given: Sequence[Pair], writer: Writer) -> Pair:
    plain = writer.tensor(_in_f32(op, [x.plain.value for x in given]))
    if all(x.error is None for x in given):
        return Pair(plain)
    errors = [x.error_or_zero() if x.plain.dtype == torch.float32 else x.plain for x in given]
    return Pair(plain, writer.tensor(_in_f32(op, [x.value for x in errors])))


def _convert(op: ir.Operation, x: Pair) -> Pair:
    if x.plain.dtype == torch.bool:
        return Pair(x.plain.to(torch.float32))
    if not x.plain.dtype.is_floating_point:
        whole = x.plain.to(torch.int64)
        low = elementwise("remainder", whole, 2**12)
        return Pair((whole - low).to(torch.float32)) + Pair(low.to(torch.float32))
    # Rounding to an integer would show an error however small.
    raise Inexact


def _compare(op: ir.Operation, a: Pair, b: Pair) -> Pair:
    direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    if a.error is None and b.error is None:
        return Pair(compare(direction, a.plain, b.plain))
    a, b = a.normalized(), b.normalized()
    is_tied = a.plain.eq(b.plain) & (abs(a.plain) < math.inf)
    by_errors = compare(direction, a.error_or_zero(), b.error_or_zero())
    return Pair(where(is_tied, by_errors, compare(direction, a.plain, b.plain)))


def _extreme(op: ir.Operation, a: Pair, b: Pair) -> Pair:
    plain = elementwise(kinds.of(op), (a := a.normalized()).plain, (b := b.normalized()).plain)
    if a.error is None and b.error is None:
        return Pair(plain)
    return Pair(plain, where(plain.eq(a.plain), a.error_or_zero(), b.error_or_zero()))


def _running_sum(op: ir.Operation, x: Pair, _: Pair) -> Pair:
    if blocks.combiner_of(op) != "add" or (axis := prefixes.axis_of(op)) is None:
        raise Inexact
    return pairs.running_sum(x, axis)


def _smooth(name: str, slope: Callable[[Tensor], Tensor]) -> Callable[..., Pair]:
    def apply(_: ir.Operation, x: Pair) -> Pair:
        x = x.normalized()
        return Pair(x.plain.apply(name), None if x.error is None else x.error * slope(x.plain))

    return apply


def _by(function: Callable[..., Pair]) -> Callable[..., Pair]:
    return lambda _, *operands: function(*operands)


_ON_PAIRS: dict[str, Callable[..., Pair]] = {
    "add": _by(operator.add),
    "compare": _compare,
    "convert": _convert,
    "cosine": _smooth("cosine", lambda x: -x.apply("sine")),
    "divide": _by(operator.truediv),
    "log": _by(Pair.log),
    "maximum": _extreme,
    "minimum": _extreme,
    "multiply": _by(operator.mul),
    "negate": _by(operator.neg),
    "power": _by(operator.pow),
    "reduce_window": _running_sum,
    "round_nearest_even": lambda _, x: Pair(x.rounded().apply("round_nearest_even")),
    "sine": _smooth("sine", lambda x: x.apply("cosine")),
    "sqrt": _by(Pair.sqrt),
    "subtract": _by(operator.sub),
}
