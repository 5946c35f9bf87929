"""The gradients of a convolution, which are convolutions themselves."""

import itertools
from typing import Any

from lowering.importer.rules.convolution import Layout, convolve, flipped, per_axis
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.sizes import Shape
from lowering.stablehlo.tensor import Tensor


@rule("convolution_backward")
def convolution_gradients(
    op: Call,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_shape: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: Any,
    groups: int,
    wanted: list[bool],
) -> list[Tensor]:
    count = weight.rank - 2
    steps = [per_axis(values, count) for values in (stride, padding, dilation)]
    if not sizes.is_static((*weight.shape, groups, *(n for each in steps for n in each))):
        raise Refusal("its weight or its steps are dynamic", "make them static")
    gradient, x, weight = (each.to(op.math_dtype) for each in (gradient, x, weight))
    is_empty = 0 in (*x.shape, *gradient.shape)
    for size in () if is_empty else (*x.shape[1:], *gradient.shape[1:]):
        op.require(size >= 1, "its images must not be empty")

    def of_input() -> Tensor:
        if not transposed:
            return _spread_back(gradient, weight, x.shape, groups, *steps)
        reached = _reached(gradient, x.shape, weight.shape, *steps)
        return convolve(
            reached[0], weight, x.shape, steps[0], reached[1], [1] * count, steps[2], groups
        )

    def of_weight() -> Tensor:
        image, sums = (gradient, x) if transposed else (x, gradient)
        image, edges = _reached(image, sums.shape, weight.shape, *steps)
        # Images become channels, which are summed, and the whole of `sums` is the window.
        swapped = Layout(batch=1, feature=0, batch_groups=groups)
        return convolve(
            image, sums, weight.shape, steps[2], edges, [1] * count, steps[0], 1, swapped
        )

    def of_bias() -> Tensor:
        return hlo.reduce("add", gradient, [0, *range(2, gradient.rank)])

    makers = itertools.compress((of_input, of_weight, of_bias), wanted)
    # The weight's comes before the input's, which can then take the memory of `x`.
    return [
        op.builder.full(result.shape, 0, result.dtype)
        if is_empty and make is not of_bias
        else make()
        for make, result in reversed([*zip(makers, op.results, strict=True)])
    ][::-1]


def _spread_back(
    gradient: Tensor,
    weight: Tensor,
    shape: Shape,
    groups: int,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> Tensor:
    """Where sizes are dynamic, it computes as many pixels as any size could have."""
    edges, plane = [], []
    spans = zip(
        shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True
    )
    for size, windows, k, s, p, d in spans:
        covered = (windows - 1) * s + d * (k - 1) + 1 - 2 * p
        extra = size - covered if sizes.is_static((size, windows)) else s - 1
        edges.append((d * (k - 1) - p, d * (k - 1) - p + extra))
        plane.append(size if s == 1 else sizes.of(covered + extra))
    ones, kernel = [1] * len(stride), flipped(weight, groups)
    result = convolve(gradient, kernel, (*shape[:2], *plane), ones, edges, stride, dilation, groups)
    for axis in range(2, result.rank):
        result = hlo.narrow(result, axis, 0, shape[axis])
    return result


def _reached(
    image: Tensor,
    sums: Shape,
    weight: Shape,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
) -> tuple[Tensor, list[tuple[int, int]]]:
    """The part of the image that the windows behind `sums` read, and the padding that they do."""
    edges = []
    for axis, (k, s, p, d) in enumerate(zip(weight[2:], stride, padding, dilation, strict=True), 2):
        length = sizes.of((sums[axis] - 1) * s + d * (k - 1) + 1)
        high = sizes.of(length - p - image.shape[axis])
        if isinstance(high, int) and high >= 0:
            edges.append((p, high))
        elif sizes.is_static((high, length)) and length > p:
            image = hlo.narrow(image, axis, 0, length - p)
            edges.append((p, 0))
        else:
            image = hlo.narrow(hlo.pad(image, 0, {axis: (p, p, 0)}), axis, 0, length)
            edges.append((0, 0))
    return image, edges
