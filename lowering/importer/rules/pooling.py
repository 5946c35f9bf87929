"""Maximum, average and adaptive pooling."""

import math
from dataclasses import dataclass
from typing import Any

from lowering.importer.rules import windows
from lowering.importer.rules.convolution import per_axis
from lowering.importer.rules.indexing import require_elements
from lowering.importer.rules.pool_indices import (
    Taps,
    indices_of_maxima,
    indices_tap_by_tap,
    spatial_rank,
)
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, where

MOST_TAPS_IN_TURN = 27  # Each adds ops to the program.


@dataclass(frozen=True)
class Window:
    size: list[Size]
    stride: list[Size]
    padding: list[Size]
    dilation: list[Size]
    ceil_mode: bool

    def positions(self, op: Call) -> dict[int, Tensor]:
        spans = zip(self.size, self.stride, self.padding, self.dilation, strict=True)
        return {
            axis: windows.positions(op.builder, op.shape[axis], *span)
            for axis, span in enumerate(spans, len(op.shape) - len(self.size))
        }

    def slide(self, combiner: str, op: Call, x: Tensor) -> Tensor:
        x, axes = x.to(op.math_dtype), range(x.rank - len(self.size), x.rank)
        require_elements(op, x, axes)
        if not self.is_static():
            return self._slide_dynamic(combiner, op, x)
        return hlo.reduce_window(
            combiner, x, op.shape, self.size, self.stride, self.dilation, self._edges()
        )

    def find_maxima(self, op: Call, x: Tensor) -> Tensor:
        if not self.is_static() or math.prod(self.size) > MOST_TAPS_IN_TURN:
            places = {
                axis: (positions, (positions >= 0) & (positions < x.shape[axis]))
                for axis, positions in self.positions(op).items()
            }
            return indices_of_maxima(x, places)
        spans = map(Taps, self.size, self.stride, self.dilation, self._edges())
        return indices_tap_by_tap(x, op.shape, dict(enumerate(spans, x.rank - len(self.size))))

    def count(self, totals: Tensor, image: Shape, counts_padding: bool) -> Any:
        """What an average divides each total by."""
        if not self.ceil_mode and (counts_padding or all(p == 0 for p in self.padding)):
            return math.prod(self.size)
        spatial = totals.shape[-len(self.size) :]
        count = totals.builder.tensor(1, totals.dtype)
        for i, (k, s, p) in enumerate(zip(self.size, self.stride, self.padding, strict=True)):
            margin = p if counts_padding else 0
            start = totals.builder.iota(spatial[i]) * s - p
            covered = (start + k).minimum(image[i - len(spatial)] + margin) - start.maximum(-margin)
            count = count * covered.to(totals.dtype).broadcast(spatial, [i])
        return count

    def is_static(self) -> bool:
        return sizes.is_static((*self.size, *self.stride, *self.padding, *self.dilation))

    def _edges(self) -> list[tuple[int, int]]:
        # Ceil mode admits one overhanging window, unless it would start past the input.
        return [
            (p, min(p + s - 1, d * (k - 1)) if self.ceil_mode else p)
            for k, s, p, d in zip(self.size, self.stride, self.padding, self.dilation, strict=True)
        ]

    def _slide_dynamic(self, combiner: str, op: Call, x: Tensor) -> Tensor:
        spans = zip(self.positions(op).items(), self.size, self.padding, strict=True)
        for (axis, positions), size, padding in spans:
            if size == x.shape[axis] and padding == 0 and op.shape[axis] == 1:
                x = hlo.reduce(combiner, x, [axis]).reshape(x.resized(axis, 1))
            else:
                values = windows.read(x, axis, positions, hlo.identity(combiner, x.dtype))
                x = hlo.reduce(combiner, values, [axis + 1])
        return x


def window_of(
    op: Call,
    size: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    ceil: bool,
) -> Window:
    size, stride, padding, dilation = (
        per_axis(values, spatial_rank(op)) for values in (size, stride or size, padding, dilation)
    )
    return Window(size, stride, padding, dilation, ceil)


@rule("max_pool1d", "max_pool2d", "max_pool3d")
def max_pool(op: Call, x: Tensor, *window: Any) -> Tensor:
    return window_of(op, *window).slide("maximum", op, x)


@rule("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool_with_indices(op: Call, x: Tensor, *settings: Any) -> list[Tensor]:
    window = window_of(op, *settings)
    return [window.slide("maximum", op, x), window.find_maxima(op, x.to(op.math_dtype))]


@rule("avg_pool1d", "avg_pool2d", "avg_pool3d")
def average_pool(
    op: Call,
    x: Tensor,
    size: list[Size],
    stride: list[Size],
    padding: list[Size],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    window = window_of(op, size, stride, padding, [1], ceil_mode)
    total = window.slide("add", op, x)
    return total / (window.count(total, x.shape, counts_padding) if divisor is None else divisor)


@rule("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d")
@rule("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(op: Call, x: Tensor, _size: Any) -> Tensor:
    return _adaptive("add", op, x)


@rule("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(op: Call, x: Tensor, _size: Any) -> list[Tensor]:
    maxima, rank = _adaptive("maximum", op, x), spatial_rank(op)
    if not op.results[1].is_used:
        return [maxima, op.builder.full(op.shape, 0, op.results[1].dtype)]
    x, before, after = x.to(op.math_dtype), x.shape[-rank:], op.shape[-rank:]
    if sizes.is_static(before + after) and all(after) and not any(map(int.__mod__, before, after)):
        size = [*map(int.__floordiv__, before, after)]
        return [maxima, Window(size, size, [0] * rank, [1] * rank, False).find_maxima(op, x)]
    axes = range(x.rank - rank, x.rank)
    places = {axis: adaptive_windows(x, axis, op.shape[axis])[:2] for axis in axes}
    return [maxima, indices_of_maxima(x, places)]


def _adaptive(combiner: str, op: Call, x: Tensor) -> Tensor:
    x = x.to(op.math_dtype)
    axes = [axis for axis in range(x.rank) if x.shape[axis] != op.shape[axis]]
    pooled = range(x.rank - spatial_rank(op), x.rank)
    # To a single element, the public op is a mean, which may be of nothing.
    if not (op.name.startswith("aten.adaptive_avg") and all(op.shape[i] == 1 for i in pooled)):
        require_elements(op, x, range(1, x.rank) if len(pooled) == 3 else pooled)
    before, after = ([shape[axis] for axis in axes] for shape in (x.shape, op.shape))
    if all(size == 1 for size in after):
        result, count = hlo.reduce(combiner, x, axes), sizes.product(before)
    elif sizes.is_static(before + after) and not any(map(int.__mod__, before, after)):
        tail = range(axes[0], x.rank)
        window = [x.shape[axis] // op.shape[axis] if axis in axes else 1 for axis in tail]
        ones, edges = [1] * len(window), [(0, 0)] * len(window)
        result = hlo.reduce_window(combiner, x, op.shape, window, window, ones, edges)
        count = math.prod(window)
    else:
        # The first steps then read whole rows.
        for axis in axes:
            x = _uneven_windows(combiner, x, axis, op.shape[axis])
        return x
    return (result / count if combiner == "add" and count != 1 else result).reshape(op.shape)


def adaptive_windows(x: Tensor, axis: int, count: Size) -> tuple[Tensor, Tensor, Tensor]:
    """Each window's positions at the widest size that any has, which are in it, and its length."""
    builder, size = x.builder, x.shape[axis]
    table = (count, sizes.ceil_divide(size, builder.facts.maximum(count, 1)) + 1)
    start = builder.iota(count) * size / count
    end = (builder.iota(count) * size + (size + count - 1)) / count
    position = start.broadcast(table, [0]) + builder.iota(table[1])
    return position, position < end.broadcast(table, [0]), end - start


def _uneven_windows(combiner: str, x: Tensor, axis: int, count: Size) -> Tensor:
    position, inside, length = adaptive_windows(x, axis, count)
    values = hlo.take(x, axis, position.minimum(x.shape[axis] - 1))
    inside = inside.broadcast(values.shape, [axis, axis + 1])
    result = hlo.reduce(
        combiner, where(inside, values, hlo.identity(combiner, x.dtype)), [axis + 1]
    )
    if combiner != "add":
        return result
    return result / length.to(x.dtype).broadcast(result.shape, [axis])
