"""Reductions and sorts."""

from collections.abc import Sequence

from torch_mlir import ir

from lowering.foreign import bodies, values
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, hlo
from lowering.stablehlo.numerics.small_floats import bits_of
from lowering.stablehlo.tensor import Tensor, elementwise


@translates("reduce")
def reduce(op: Op, *operands: Value) -> list[Value]:
    count, axes = len(operands) // 2, sorted(op["dimensions"])
    inputs = bodies.promoted(op, op.alike(*operands[:count]), 0)
    starts = bodies.promoted(op, operands[count:], count)
    shape = tuple(size for axis, size in enumerate(inputs[0].shape) if axis not in axes)
    tensors, firsts = values.leaves(inputs), values.leaves(starts)
    body = bodies.on_leaves(op, inputs)

    def write(positions: Sequence[int], body: bodies.Body) -> list[Tensor]:
        chosen = [tensors[i] for i in positions]
        given = [*chosen, *(firsts[i] for i in positions)]
        return bodies.emit("reduce", given, chosen, shape, body, dimensions=attributes.array(axes))

    if 0 in inputs[0].shape:
        reduced = [x.broadcast(shape) for x in firsts]
    elif not axes:
        reduced = list(body(*firsts, *tensors))
    else:
        reduced = bodies.emit_combining(write, tensors, body)
    return bodies.as_results(op, values.rebuilt(inputs, reduced))


@translates("sort")
def sort(op: Op, *operands: Value) -> list[Value]:
    inputs = op.alike(*operands)
    tensors, shape = values.leaves(inputs), inputs[0].shape
    axis = op.get("dimension", -1) % len(shape)
    if 0 in shape or shape[axis] == 1:
        return inputs

    def precedes(*scalars: Tensor) -> list[Tensor]:
        a, b = (values.rebuilt(inputs, scalars[side::2]) for side in (0, 1))
        return op.body()(*(x for pair in zip(a, b, strict=True) for x in pair))

    how = {"dimension": attributes.integer(axis), "is_stable": ir.BoolAttr.get(True)}
    ordered = bodies.emit("sort", tensors, tensors, shape, precedes, in_pairs=True, **how)
    return list(values.rebuilt(inputs, ordered))


def _in_total_order(x: Tensor) -> Tensor:
    """Integers that order floats from -NaN through -0 and 0 to NaN."""
    if not x.dtype.is_floating_point:
        return x
    bits = bits_of(x)
    signs = elementwise("shift_right_arithmetic", bits, 8 * x.dtype.itemsize - 1)
    return bits ^ elementwise("shift_right_logical", signs, 1)


@translates("@stablehlo.dynamic_top_k", computes=True)
def top_k(op: Op, x: Tensor, _: Tensor) -> list[Tensor]:
    axis, (count,) = x.rank - 1, op.checked([op.numbers(1)])
    op.require(count <= x.shape[axis], "k must be at most the size of the last dimension")
    order = hlo.sort_with_positions(_in_total_order(x), axis, descending=True)[1]
    chosen = hlo.narrow(order, axis, 0, count)
    return [hlo.take_along(x, axis, chosen), chosen]
