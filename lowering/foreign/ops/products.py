"""Matrix products and convolutions."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch

from lowering.foreign import elements, values
from lowering.foreign.elements import Quantized
from lowering.foreign.ops import movement, windows
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, hlo, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.registry import math_dtype
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor


def _common_dtype(dtypes: Sequence[torch.dtype]) -> torch.dtype:
    """The widest, and of those the first. Halves are summed in float32."""
    floats = [dtype for dtype in dtypes if dtype.is_floating_point]
    common = max(floats or dtypes, key=lambda dtype: dtype.itemsize)
    return torch.int32 if common == torch.bool else math_dtype(common)


class _Product(NamedTuple):
    apply: Callable[[Tensor, Tensor], Tensor]  # To real tensors of one dtype.
    depth: Size  # The number of terms in a sum.
    axes: Mapping[int, int]  # Where the axes of the right factor are in the result, if they are.


def _multiply(op: Op, a: Value, b: Value, product: _Product) -> Value:
    left, right, result = op.element_of(0), op.element_of(1), op.element
    if isinstance(left, Quantized) and isinstance(right, Quantized):
        are_scales_outside = left.axis is None and right.axis in (None, *product.axes)
        if are_scales_outside and left.bits + right.bits <= 32:
            return result.store(_in_integers(left, right, a, b, product))
    a, b = left.load(a), right.load(b)
    dtypes = [x.dtype for x in values.leaves([a, b])]
    # Any other result is rounded from what the operands give.
    is_plain = type(result) in (elements.Element, elements.ComplexElement)
    dtype = _common_dtype([result.dtype.to_real()] * is_plain + dtypes)
    if not (isinstance(a, Complex) or isinstance(b, Complex)):
        return result.store(product.apply(elements.convert(a, dtype), elements.convert(b, dtype)))
    both = elements.ComplexElement(dtype.to_complex())
    return result.store(both.store(a).product(both.store(b), product.apply))


def _in_integers(
    left: Quantized, right: Quantized, a: Tensor, b: Tensor, product: _Product
) -> Tensor:
    """The sums are exact, and are scaled once."""
    is_short = a.builder.facts.holds(product.depth * 2 ** (left.bits + right.bits) <= 2**31)
    wide = torch.int32 if is_short else torch.int64
    sums = product.apply(left.centered(a, wide), right.centered(b, wide)).to(torch.float64)
    scales = [left.scales[0] * scale for scale in right.scales]
    return sums * elements.along(
        scales, sums, None if right.axis is None else product.axes[right.axis]
    )


@translates("dot_general", note="`precision_config` and `algorithm` lower no precision.")
def dot(op: Op, a: Value, b: Value) -> Value:
    numbers = stablehlo.DotDimensionNumbers(op["dot_dimension_numbers"])
    left = [*numbers.lhs_batching_dimensions, *numbers.lhs_contracting_dimensions]
    right = [*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions]
    shared = [op.plainest([a.shape[i], b.shape[j]]) for i, j in zip(left, right, strict=True)]
    a, b = (
        op.shaped(x, [shared[axes.index(i)] if i in axes else n for i, n in enumerate(x.shape)])
        for x, axes in ((a, left), (b, right))
    )
    batch = numbers.rhs_batching_dimensions
    rows = [size for axis, size in enumerate(a.shape) if axis not in left]
    columns = [axis for axis in range(len(b.shape)) if axis not in right]
    shape = (*shared[: len(batch)], *rows, *(b.shape[axis] for axis in columns))
    axes = {axis: place for place, axis in enumerate([*batch, *[-1] * len(rows), *columns])}

    def product(x: Tensor, y: Tensor) -> Tensor:
        if 0 in (*x.shape, *y.shape):
            return op.builder.full(shape, 0, x.dtype)
        return op.builder.emit("dot_general", [x, y], shape, x.dtype, dot_dimension_numbers=numbers)

    return _multiply(op, a, b, _Product(product, sizes.product(shared[len(batch) :]), axes))


@translates("convolution dynamic_conv")
def convolution(op: Op, a: Value, b: Value, *dynamic: Tensor) -> Value:
    """Every later step takes PyTorch's order of dimensions. The passes cancel the transposes."""
    dims = stablehlo.ConvDimensionNumbers(op["dimension_numbers"])
    image = [dims.input_batch_dimension, dims.input_feature_dimension]
    kernel = [dims.kernel_output_feature_dimension, dims.kernel_input_feature_dimension]
    result = [dims.output_batch_dimension, dims.output_feature_dimension]
    result += dims.output_spatial_dimensions
    lengths = [b.shape[axis] for axis in dims.kernel_spatial_dimensions]
    padding = op.numbers(2) if dynamic else None
    moves = windows.slides(op, lengths, "lhs_dilation", "rhs_dilation", padding=padding)
    flipped = [axis for axis, flag in enumerate(op.get("window_reversal", []), 2) if flag]

    def product(x: Tensor, weight: Tensor) -> Tensor:
        x = x.transpose([*image, *dims.input_spatial_dimensions])
        weight = hlo.reverse(weight.transpose([*kernel, *dims.kernel_spatial_dimensions]), flipped)
        return _convolve(op, x, weight, moves).transpose(map(result.index, range(x.rank)))

    depth = sizes.product([b.shape[kernel[1]], *lengths])
    return _multiply(op, a, b, _Product(product, depth, {kernel[0]: result[1]}))


def _convolve(op: Op, x: Tensor, weight: Tensor, moves: list[windows.Slide]) -> Tensor:
    groups = op["feature_group_count"].value
    if (batches := op["batch_group_count"].value) > 1:
        # Each group of the batch becomes a group of the features.
        groups, (count, features, *plane) = batches, x.shape
        each = sizes.floor_divide(count, groups)
        op.require_equal(each * groups, count)
        x = x.reshape((groups, each, features, *plane)).transpose([1, 0, *range(2, x.rank + 1)])
        x = x.reshape((each, groups * features, *plane))
    x = op.shaped(x, x.resized(1, weight.shape[1] * groups))
    op.require_equal(sizes.floor_divide(weight.shape[0], groups) * groups, weight.shape[0])
    shape = (x.shape[0], weight.shape[0], *windows.counts(op, x.shape[2:], moves))
    if 0 in (*shape, *x.shape, *weight.shape):
        return op.builder.full(shape, 0, x.dtype)
    if not all(move.is_static and min(move.low, move.high) >= 0 for move in moves):
        amounts = dict(enumerate((move.padding for move in moves), 2))
        x = movement.padded(op, x, op.builder.tensor(0, x.dtype), amounts)
        moves = [move.unpadded for move in moves]
    if (
        not moves
        or not all(move.is_static for move in moves)
        or not sizes.is_static(weight.shape[:2])
    ):
        return _by_products(x, weight, shape, moves, groups)
    spatial = list(range(2, x.rank))
    return op.builder.emit(
        "convolution",
        [x, weight],
        shape,
        x.dtype,
        window_strides=attributes.array(move.stride for move in moves),
        padding=attributes.dense([(move.low, move.high) for move in moves]),
        lhs_dilation=attributes.array(move.spread for move in moves),
        rhs_dilation=attributes.array(move.dilation for move in moves),
        dimension_numbers=stablehlo.ConvDimensionNumbers.get(
            0, 1, spatial, 1, 0, spatial, 0, 1, spatial
        ),
        feature_group_count=attributes.integer(groups),
        batch_group_count=attributes.integer(1),
    )


def _by_products(
    x: Tensor, weight: Tensor, shape: Shape, moves: Sequence[windows.Slide], groups: int
) -> Tensor:
    """One product with all the windows, which are gathered."""
    x = hlo.pad(x, 0, dict(enumerate((move.padding for move in moves), 2)))
    for axis, move in reversed(list(enumerate(moves, 2))):
        starts = x.builder.iota(shape[axis]) * move.stride
        offsets = x.builder.iota(move.length).broadcast((move.length, shape[axis]), [0])
        x = hlo.take(x, axis, offsets * move.dilation + starts)
    x = x.transpose([0, 1, *range(2, x.rank, 2), *range(3, x.rank, 2)])
    depth, outputs = sizes.product(weight.shape[1:]), sizes.floor_divide(shape[1], groups)
    columns = x.reshape((shape[0], groups, depth, sizes.product(shape[2:]))).transpose([1, 2, 0, 3])
    product = hlo.dot(weight.reshape((groups, outputs, depth)), columns, (2, 1), 1)
    return product.transpose([2, 0, 1, 3]).reshape(shape)
