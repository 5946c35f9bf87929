"""Running totals: each element combined with all that come before it along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, control, hlo
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

# On the loop that computes one. It is not printed.
RUNNING_TOTAL = "lowering.running_total"


def cumulative(combiner: str, x: Tensor, axis: int) -> Tensor:
    size = x.shape[axis]
    if 0 in x.shape or size == 1:
        return x
    if not isinstance(size, int):
        # A window needs a static size. The mark lets our passes take one step all the same.
        totals = scan(lambda a, b: elementwise(combiner, a, b), x, axis)
        mark = {"combiner": combiner, "axis": axis}
        totals.value.owner.attributes[RUNNING_TOTAL] = attributes.from_python(mark)
        return totals
    ones = [1] * (x.rank - axis)
    edges = [(size - 1, 0), *[(0, 0)] * len(ones[1:])]
    return hlo.reduce_window(combiner, x, x.shape, [size, *ones[1:]], ones, ones, edges)


def axis_of(op: ir.Operation) -> int | None:
    """The axis of a `reduce_window` that is a running total, as `cumulative` writes it."""
    shape, window = op.operands[0].type.shape, list(op.attributes["window_dimensions"])
    rank, wide = len(shape), [axis for axis, size in enumerate(window) if size != 1]
    names = ("window_strides", "window_dilations", "base_dilations")
    is_dense = all(attributes.steps(op, name, rank) == [1] * rank for name in names)
    is_padded = attributes.padding(op, rank) == [[size - 1 for size in window], [0] * rank]
    is_whole = len(wide) == 1 and window[wide[0]] == shape[wide[0]]
    return wide[0] if is_dense and is_padded and is_whole else None


def scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """For any associative `combine`. Each step doubles the span that an element covers."""

    def widen(span: Any, x: Tensor) -> list[Tensor]:
        earlier = x.builder.iota(x.shape[axis]) - span
        combined = combine(hlo.take(x, axis, earlier.maximum(0)), x)
        return [where((earlier >= 0).broadcast(x.shape, [axis]), combined, x)]

    return for_powers_of_two(x.shape[axis], [x], widen)[0]


def for_powers_of_two(
    limit: Size, carried: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
) -> Sequence[Tensor]:
    """`step(power, *carried)` for 1, 2, 4... below `limit`. Unrolled if that is static."""
    if isinstance(limit, int):
        for exponent in range(max(limit - 1, 0).bit_length()):
            carried = step(2**exponent, *carried)
        return carried
    return control.while_loop(
        [carried[0].builder.tensor(1, torch.int64), *carried],
        lambda power, *_: power < limit,
        lambda power, *rest: [power * 2, *step(power, *rest)],
    )[1:]
