"""Convolutions of one to three dimensions, plain and transposed."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy

from lowering.importer.rules import windows
from lowering.stablehlo import attributes, hlo, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, modulo, where


class Layout(NamedTuple):
    """Which of the first two axes is which, in each operand and in the result."""

    batch: int = 0
    feature: int = 1
    batch_groups: int = 1


_PLAIN = Layout()


def per_axis(values: Sequence[Size], count: int) -> list[Size]:
    """PyTorch lets one value stand for all spatial axes."""
    return list(values) * count if len(values) == 1 else list(values)


@rule("conv1d", "conv2d", "conv3d")
def plain_convolution(
    op: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> Tensor:
    return convolution(op, x, weight, bias, stride, padding, dilation, False, [0], groups)


@rule("convolution", "_convolution")
def convolution(
    op: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    *_backend_switches: bool,
) -> Tensor:
    count = weight.rank - 2
    stride, padding, dilation, output_padding, window = (
        per_axis(values, count)
        for values in (stride, padding, dilation, output_padding, weight.shape[2:])
    )
    batch = (1,) * (weight.rank - x.rank)
    x, weight = x.to(op.math_dtype).reshape(batch + x.shape), weight.to(op.math_dtype)
    shape, spans = batch + op.shape, list(zip(window, stride, padding, dilation, strict=True))
    _require_elements(op, x, weight, spans, transposed)
    if 0 in x.shape:
        result = op.builder.full(shape, 0, x.dtype)
    elif not sizes.is_static((*window, *stride, *padding, *dilation, *output_padding, groups)):
        result = _by_gathering(x, weight, shape, spans, transposed, groups)
    elif transposed:
        # The gradient of a convolution: spread the input out and slide the flipped kernel over it.
        reach = [d * (k - 1) - p for d, k, p in zip(dilation, window, padding, strict=True)]
        edges = [(r, r + extra) for r, extra in zip(reach, output_padding, strict=True)]
        kernel = flipped(weight, groups)
        result = convolve(x, kernel, shape, [1] * count, edges, stride, dilation, groups)
    else:
        edges = [(p, p) for p in padding]
        result = convolve(x, weight, shape, stride, edges, [1] * count, dilation, groups)
    if bias is not None:
        result = result + bias.to(op.math_dtype).broadcast(shape, [1])
    return result.reshape(op.shape)


@rule("conv_tbc")
def time_first_convolution(op: Call, x: Tensor, weight: Tensor, bias: Tensor, pad: int) -> Tensor:
    x, weight = (y.to(op.math_dtype) for y in (x.transpose([1, 2, 0]), weight.transpose([2, 1, 0])))
    result = convolve(x, weight, (*op.shape[1:], op.shape[0]), [1], [(pad, pad)], [1], [1], 1)
    return result.transpose([2, 0, 1]) + bias.to(op.math_dtype)


def _require_elements(
    op: Call, x: Tensor, weight: Tensor, spans: list[Shape], transposed: bool
) -> None:
    if x.shape[1] == 0:
        return
    # Eager's result would have no channels either, whatever the weight has.
    op.require(x.shape[1] >= 1, "a dynamic number of channels must not be 0")
    for size in weight.shape:
        op.require(size >= 1, "the weight must not be empty")
    for size in op.shape[-len(spans) :] if transposed else ():
        op.require(size >= 1, "its padding leaves nothing of the result")
    for size, (k, _, p, d) in zip(x.shape[2:], spans, strict=True):
        # Without this much padding, the window would not fit in the first place.
        if transposed or not op.builder.facts.holds(2 * p <= d * (k - 1)):
            op.require(sympy.Or(size >= 1, sympy.Eq(x.shape[0], 0)), "the input must not be empty")


def _by_gathering(
    x: Tensor, weight: Tensor, shape: Shape, spans: list[Shape], transposed: bool, groups: Size
) -> Tensor:
    """A product of the kernel with each window, since `stablehlo.convolution` has static ones."""
    builder, (batch, outputs, *plane) = x.builder, shape
    if transposed:
        weight = flipped(weight, groups)
    for axis, (k, s, p, d) in reversed(list(enumerate(spans, 2))):
        if transposed:
            spread = windows.positions(builder, shape[axis], k, 1, d * (k - 1) - p, d)
            places = where(modulo(spread, s).eq(0), spread / s, -1)
        else:
            places = windows.positions(builder, shape[axis], k, s, p, d)
        x = windows.read(x, axis, places, 0)
    x = x.transpose([0, 1, *range(3, x.rank, 2), *range(2, x.rank, 2)])
    depth = sizes.product(weight.shape[1:])
    columns = x.reshape((batch, groups, depth, sizes.product(plane)))
    rows = weight.reshape((groups, sizes.floor_divide(outputs, groups), depth))
    product = hlo.dot(rows.broadcast((batch, *rows.shape)), columns, (3, 2), 2)
    return product.reshape(shape)


def flipped(weight: Tensor, groups: Size) -> Tensor:
    """A transposed convolution's [in, out / groups, ...] kernel as [out, in / groups, ...]."""
    inputs, outputs, *window = weight.shape
    weight = hlo.reverse(weight, range(2, weight.rank))
    if groups == 1:
        return weight.transpose([1, 0, *range(2, weight.rank)])
    per_group = sizes.floor_divide(inputs, groups)
    grouped = weight.reshape((groups, per_group, outputs, *window))
    swapped = grouped.transpose([0, 2, 1, *range(3, grouped.rank)])
    return swapped.reshape((groups * outputs, per_group, *window))


def convolve(
    x: Tensor,
    weight: Tensor,
    shape: Shape,
    stride: list[int],
    edges: list[tuple[int, int]],
    input_dilation: list[int],
    kernel_dilation: list[int],
    groups: int,
    layout: Layout = _PLAIN,
) -> Tensor:
    spatial = list(range(2, x.rank))
    # Negative padding is rarely implemented, so the surplus is computed and cut off.
    surplus = [(max(-low, 0), max(-high, 0)) for low, high in edges]
    result = x.builder.emit(
        "convolution",
        [x, weight],
        (*shape[:2], *(size + sum(extra) for size, extra in zip(shape[2:], surplus, strict=True))),
        x.dtype,
        window_strides=attributes.array(stride),
        padding=attributes.dense([(max(low, 0), max(high, 0)) for low, high in edges]),
        lhs_dilation=attributes.array(input_dilation),
        rhs_dilation=attributes.array(kernel_dilation),
        dimension_numbers=stablehlo.ConvDimensionNumbers.get(
            input_batch_dimension=layout.batch,
            input_feature_dimension=layout.feature,
            input_spatial_dimensions=spatial,
            kernel_input_feature_dimension=layout.feature,
            kernel_output_feature_dimension=layout.batch,
            kernel_spatial_dimensions=spatial,
            output_batch_dimension=layout.batch,
            output_feature_dimension=layout.feature,
            output_spatial_dimensions=spatial,
        ),
        feature_group_count=attributes.integer(groups),
        batch_group_count=attributes.integer(layout.batch_groups),
    )
    for axis, (low, _) in zip(spatial, surplus, strict=True):
        result = hlo.narrow(result, axis, low, shape[axis])
    return result
