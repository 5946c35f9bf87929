"""The shape of a StableHLO op's result, from the formulas for its operands' sizes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import sympy
from torch_mlir import ir

from lowering.stablehlo import attributes, kinds, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.inference.arithmetic import floor_divide
from lowering.stablehlo.sizes import Size

if TYPE_CHECKING:
    from lowering.stablehlo.inference.shapes import Shapes

Found = Sequence[Size | None]  # None is a size without a formula, and () a shape without any.
_Rule = Callable[[ir.Operation, "Shapes"], Found]
_RULES: dict[str, _Rule] = {}


def result_shape(op: ir.Operation, shapes: "Shapes") -> Found:
    return _RULES.get(kinds.of(op), _elementwise)(op, shapes)


def _rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _agree(shapes: "Shapes", first: Found, second: Found) -> None:
    for a, b in zip(first, second, strict=True):
        shapes.assume(sympy.Eq, a, b)


def _elementwise(op: ir.Operation, shapes: "Shapes") -> Found:
    alike = [shapes.of(x) for x in op.operands if x.type.rank == op.results[0].type.rank]
    for other in alike[1:]:
        _agree(shapes, alike[0], other)
    return alike[0] if alike else ()


@_rule("custom_call")
def _unknown(op: ir.Operation, shapes: "Shapes") -> Found:
    return ()


@_rule("scatter", "dynamic_update_slice")
def _update(op: ir.Operation, shapes: "Shapes") -> Found:
    return shapes.of(op.operands[0])


@_rule("bitcast_convert")
def _bitcast(op: ir.Operation, shapes: "Shapes") -> Found:
    return (*shapes.of(op.operands[0]), None)


@_rule("dynamic_iota")
def _iota(op: ir.Operation, shapes: "Shapes") -> Found:
    return shapes.entries(op.operands[0])


@_rule("dynamic_reshape")
def _reshape(op: ir.Operation, shapes: "Shapes") -> Found:
    shape = shapes.entries(op.operands[1])
    if None not in shape:
        shapes.assume(sympy.Eq, sizes.product(shapes.of(op.operands[0])), sizes.product(shape))
    return shape


@_rule("dynamic_broadcast_in_dim")
def _broadcast(op: ir.Operation, shapes: "Shapes") -> Found:
    shape = shapes.entries(op.operands[1])
    for size, axis in zip(
        shapes.of(op.operands[0]), op.attributes["broadcast_dimensions"], strict=True
    ):
        if size != 1:
            shapes.assume(sympy.Eq, size, shape[axis])
    return shape


@_rule("transpose")
def _transpose(op: ir.Operation, shapes: "Shapes") -> Found:
    return [shapes.of(op.operands[0])[axis] for axis in op.attributes["permutation"]]


@_rule("reduce")
def _reduce(op: ir.Operation, shapes: "Shapes") -> Found:
    reduced = list(op.attributes["dimensions"])
    return [size for axis, size in enumerate(shapes.of(op.operands[0])) if axis not in reduced]


@_rule("concatenate")
def _concatenate(op: ir.Operation, shapes: "Shapes") -> Found:
    axis, parts = op.attributes["dimension"].value, [list(shapes.of(x)) for x in op.operands]
    total = sum(part.pop(axis) for part in parts)
    for part in parts[1:]:
        _agree(shapes, parts[0], part)
    return [*parts[0][:axis], total, *parts[0][axis:]]


def _each_axis(size: Callable[..., Size], *columns: Any) -> Found:
    rows = zip(*columns, strict=True)
    return [None if None in row else size(*row) for row in rows]


def _natural(size: Size) -> Size:
    """A formula is left alone, since it stands for sizes at which the op has work to do."""
    return max(size, 0) if isinstance(size, int) else size


def _spread(size: Size, step: Size) -> Size:
    """From the first of `size` elements to the last, when they are `step` apart."""
    return _natural((size - 1) * step + 1)


@_rule("real_dynamic_slice")
def _slice(op: ir.Operation, shapes: "Shapes") -> Found:
    starts, limits, strides = map(shapes.entries, list(op.operands)[1:])
    for start, limit, size in zip(starts, limits, shapes.of(op.operands[0]), strict=True):
        shapes.assume(sympy.Le, start, limit)
        shapes.assume(sympy.Le, limit, size)
    return _each_axis(
        lambda a, b, step: floor_divide(b - a + step - 1, step), starts, limits, strides
    )


@_rule("pad", "dynamic_pad")
def _pad(op: ir.Operation, shapes: "Shapes") -> Found:
    amounts = [shapes.entries(x) for x in kinds.size_operands(op)]
    amounts = amounts or [op.attributes[name] for name in kinds.PADDING]
    return _each_axis(
        lambda size, low, high, gap: low + _spread(size, gap + 1) + high,
        shapes.of(op.operands[0]),
        *amounts,
    )


def _windows(op: ir.Operation, shape: Found, window: Found, *dilations: str) -> Found:
    def count(size: Size, width: Size, edges: Any, step: int, spread: int, gap: int) -> Size:
        room = _spread(size, spread) + sum(edges) - _spread(width, gap)
        return _natural(floor_divide(room, step) + 1)

    steps = (attributes.steps(op, name, len(shape)) for name in ("window_strides", *dilations))
    edges = zip(*attributes.padding(op, len(shape)), strict=True)
    return _each_axis(count, shape, window, edges, *steps)


@_rule("reduce_window")
def _pool(op: ir.Operation, shapes: "Shapes") -> Found:
    window = list(op.attributes["window_dimensions"])
    return _windows(op, shapes.of(op.operands[0]), window, "base_dilations", "window_dilations")


@_rule("convolution")
def _convolution(op: ir.Operation, shapes: "Shapes") -> Found:
    x, weight = map(shapes.of, op.operands)
    plane = _windows(op, x[2:], weight[2:], "lhs_dilation", "rhs_dilation")
    if stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"]).input_batch_dimension:
        # The gradient of a filter.
        return [weight[1], x[1] // op.attributes["batch_group_count"].value, *plane]
    return [x[0], weight[0], *plane]


@_rule("dot_general")
def _dot(op: ir.Operation, shapes: "Shapes") -> Found:
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    a, b = map(shapes.of, op.operands)
    left = [*numbers.lhs_batching_dimensions, *numbers.lhs_contracting_dimensions]
    right = [*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions]
    _agree(shapes, [a[axis] for axis in left], [b[axis] for axis in right])
    return [
        *(a[axis] for axis in numbers.lhs_batching_dimensions),
        *(size for axis, size in enumerate(a) if axis not in left),
        *(size for axis, size in enumerate(b) if axis not in right),
    ]


@_rule("gather", "dynamic_gather")
def _gather(op: ir.Operation, shapes: "Shapes") -> Found:
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    is_static = len(op.operands) == 2
    window = op.attributes["slice_sizes"] if is_static else shapes.entries(op.operands[2])
    kept = (size for axis, size in enumerate(window) if axis not in numbers.collapsed_slice_dims)
    starts = enumerate(shapes.of(op.operands[1]))
    batch = (size for axis, size in starts if axis != numbers.index_vector_dim)
    return [next(kept if i in numbers.offset_dims else batch) for i in range(op.result.type.rank)]
