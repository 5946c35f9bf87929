"""The QR factorization by reflections, with the signs and the layout of LAPACK's `geqrf`."""

from lowering.stablehlo import hlo
from lowering.stablehlo.numerics import matrices
from lowering.stablehlo.numerics.matrices import ROWS, column, coordinates, fold, row
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where


def factor(a: Tensor) -> tuple[Tensor, Tensor]:
    """R with the reflections' vectors below its diagonal, and the column of their weights."""
    i, j = coordinates(a)

    def clear_column(k: Tensor, a: Tensor, weights: Tensor) -> list[Tensor]:
        x = where(i >= k, column(a, k), 0)
        head, scale = row(x, k), matrices.scale_of(x)
        length = fold("add", (x / scale) * (x / scale), ROWS).apply("sqrt") * scale
        is_clear = fold("and", (i <= k) | x.eq(0), ROWS)
        is_negative = (head < 0) | (1 / head < 0)
        image = where(is_clear, head, where(is_negative, length, -length))
        weight = where(is_clear, 0, (image - head) / image)
        vector = where(is_clear, 0, x / (head - image))
        stored = where(j.eq(k) & (i >= k), where(i > k, vector, image), a)
        a = where(j > k, _reflect(a, k, vector, weight), stored)
        return [a, hlo.dynamic_update_slice(weights, weight, {ROWS: k})]

    steps = matrices.shorter_side(a)
    weights = a.builder.full((a.shape[0], steps, 1), 0, a.dtype)
    packed, weights = matrices.repeat(steps, [a, weights], clear_column)
    return packed, weights


def _reflect(b: Tensor, k: Tensor, vector: Tensor, weight: Tensor) -> Tensor:
    """Reads `vector` below row `k` only: it is 1 in that row, and 0 above."""
    i, _ = coordinates(b)
    vector = where(i > k, vector, i.eq(k).to(b.dtype))
    return where(i >= k, b - vector * (weight * fold("add", vector * b, ROWS)), b)


def multiply(packed: Tensor, weights: Tensor, b: Tensor, *, transpose: bool = False) -> Tensor:
    """Q times `b`, for the square Q that `factor` describes."""
    steps = weights.shape[ROWS]

    def reflect(step: Tensor, b: Tensor) -> list[Tensor]:
        k = step if transpose else steps - 1 - step
        return [_reflect(b, k, column(packed, k), row(weights, k))]

    return matrices.repeat(steps, [b], reflect)[0]


def columns(packed: Tensor, weights: Tensor, count: Size) -> Tensor:
    """The first `count` columns of Q."""
    return multiply(packed, weights, matrices.identity(packed, packed.shape[ROWS], count))
