"""Where in its plane each maximum of a pool lies. The first of equals wins, or the last NaN."""

from collections.abc import Mapping

from lowering.importer import hlo, sizes
from lowering.importer.tensor import Tensor, where


def indices_of_maxima(x: Tensor, windows: Mapping[int, tuple[Tensor, Tensor]]) -> Tensor:
    """`windows` has, for each pooled axis, every window's positions and which of them count."""
    plane = x.shape[min(windows) :]
    count = sizes.product(plane)
    indices = x.builder.iota(count).reshape(plane).broadcast(x.shape)
    for axis in sorted(windows, reverse=True):
        positions, counts = windows[axis]
        positions = positions.maximum(0).minimum(x.shape[axis] - 1)
        values, candidates = hlo.take(x, axis, positions), hlo.take(indices, axis, positions)
        counts, along = counts.broadcast(values.shape, [axis, axis + 1]), [axis + 1]
        x = hlo.reduce("maximum", where(counts, values, hlo.identity("maximum", x.dtype)), along)
        is_maximum = counts & values.eq(hlo.restore(x, values.shape, along))
        first = hlo.reduce("minimum", where(is_maximum, candidates, count), along)
        last_nan = hlo.reduce("maximum", where(counts & values.ne(values), candidates, -1), along)
        indices = where(last_nan >= 0, last_nan, first)
    return indices
