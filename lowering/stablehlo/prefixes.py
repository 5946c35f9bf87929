"""Running totals: each element combined with all that come before it along an axis."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, control, hlo, sizes
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

_BLOCK = 64


def cumulative(combiner: str, x: Tensor, axis: int) -> Tensor:
    size = x.shape[axis]
    if 0 in x.shape or size == 1:
        return x
    if not isinstance(size, int) and x.rank == 1:
        return _in_blocks(combiner, x)
    if not isinstance(size, int):
        return scan(lambda a, b: elementwise(combiner, a, b), x, axis)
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


def _in_blocks(combiner: str, x: Tensor) -> Tensor:
    """A window needs a static size. Only the blocks' totals take the slower `scan`."""
    (size,), identity = x.shape, hlo.identity(combiner, x.dtype)
    count = sizes.ceil_divide(size, _BLOCK)
    padded = hlo.pad(x, identity, {0: (0, count * _BLOCK - size, 0)})
    within = cumulative(combiner, padded.reshape([count, _BLOCK]), 1)
    totals = hlo.pad(hlo.narrow(within, 1, _BLOCK - 1, 1), identity, {0: (1, 0, 0)})
    before = scan(lambda a, b: elementwise(combiner, a, b), hlo.narrow(totals, 0, 0, count), 0)
    return hlo.narrow(elementwise(combiner, before, within).reshape(padded.shape), 0, 0, size)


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
