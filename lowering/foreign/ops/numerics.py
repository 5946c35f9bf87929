"""Ops that stand for a whole algorithm: transforms, factorizations and batch norms."""

import math

import torch

from lowering.foreign import values
from lowering.foreign.ops.elementwise import choose
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.numerics import elimination, fourier, matrices
from lowering.stablehlo.numerics.matrices import COLUMNS, ROWS
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.registry import math_dtype
from lowering.stablehlo.tensor import Tensor, where


@translates("fft", computes=True)
def fft(op: Op, x: Value) -> Value:
    kind, lengths = stablehlo.FftTypeAttr(op["fft_type"]).value, list(op["fft_length"])
    z = x if isinstance(x, Complex) else Complex.of(op.builder, x, x.dtype)
    last, length = len(z.shape) - 1, lengths[-1]
    half, outer = length and length // 2 + 1, z.shape[: -len(lengths)]
    z = op.shaped(z, [*outer, *lengths[:-1], half if kind == "IRFFT" else length])
    if 0 in z.shape:
        shape = z.real.resized(last, half if kind == "RFFT" else length)
        return op.builder.full(shape, 0, z.real.dtype)
    is_forward = kind in ("FFT", "RFFT")
    if kind != "IRFFT":
        z = fourier.transform(z, forward=is_forward)
    if kind == "RFFT":
        z = z.each(lambda part: hlo.narrow(part, last, 0, half))
    for axis in range(len(outer), last):
        order = [{axis: last, last: axis}.get(i, i) for i in range(last + 1)]
        z = fourier.transform(z.transpose(order), forward=is_forward).transpose(order)
    if kind == "IRFFT":
        # The missing frequencies are the conjugates of those that are there.
        mirror = z.conjugate().each(
            lambda y: hlo.reverse(hlo.narrow(y, last, 1, length - half), [last])
        )
        z = values.each(lambda *parts: hlo.concatenate(parts, last), z, mirror)
        z = fourier.transform(z, forward=False)
    return z if is_forward else z.each(lambda part: part / math.prod(lengths))


def _square(op: Op, a: Value) -> Value:
    side = op.plainest(a.shape[-2:])
    return op.shaped(a, [*a.shape[:-2], side, side])


def _interleaved(even: Tensor, odd: Tensor, axis: int) -> Tensor:
    apart = (*even.shape[: axis + 1], 1, *even.shape[axis + 1 :])
    both = hlo.concatenate([even.reshape(apart), odd.reshape(apart)], axis + 1)
    return both.reshape(even.resized(axis, 2 * even.shape[axis]))


def _real_matrix(a: Value) -> Tensor:
    """A complex number acts on pairs of reals as a block of 2 by 2, so real algorithms serve."""
    if not isinstance(a, Complex):
        return matrices.stack(a)
    real, imag = matrices.stack(a.real), matrices.stack(a.imag)
    return _interleaved(_interleaved(real, -imag, COLUMNS), _interleaved(imag, real, COLUMNS), ROWS)


def _from_rows(x: Tensor, like: Value) -> Value:
    if isinstance(like, Complex):
        count = like.shape[-2]
        return Complex(*(hlo.narrow(x, ROWS, i, count, 2).reshape(like.shape) for i in (0, 1)))
    return x.reshape(like.shape)


def _swapped(x: Value, condition: bool = True) -> Value:
    rank = len(x.shape)
    return x.transpose([*range(rank - 2), rank - 1, rank - 2]) if condition else x


@translates(
    "cholesky",
    computes=True,
    note="The other triangle is 0. A matrix that is not positive-definite gives NaN.",
)
def cholesky(op: Op, a: Value) -> Value:
    is_upper = not op.get("lower", False)
    a = _swapped(_square(op, a), is_upper)
    if 0 in a.shape:
        return a
    if isinstance(a, Complex):
        i, j = (hlo.positions(a.real, len(a.shape) - back) for back in (2, 1))
        a = Complex(a.real, where(i.eq(j), 0, a.imag))
    factor, info = elimination.cholesky(_real_matrix(a))
    factor = where(info.eq(0), factor, math.nan)
    if isinstance(a, Complex):
        factor = hlo.narrow(factor, COLUMNS, 0, a.shape[-1], 2)
    return _swapped(_from_rows(factor, a), is_upper)


@translates("triangular_solve", computes=True)
def triangular_solve(op: Op, a: Value, b: Value) -> Value:
    how, is_right = stablehlo.TransposeAttr(op["transpose_a"]).value, not op["left_side"].value
    is_turned, is_unit = (how != "NO_TRANSPOSE") != is_right, op["unit_diagonal"].value
    a, b = _swapped(_square(op, a), is_turned), _swapped(b, is_right)
    b = op.shaped(b, [*a.shape[:-1], b.shape[-1]])
    if 0 in b.shape:
        return _swapped(b, is_right)
    x, y = values.each(matrices.stack, [a, b])
    if isinstance(x, Complex):
        # With ones on the diagonal, the blocks of reals make a triangle too.
        x = x.conjugate() if how == "ADJOINT" else x
        if not is_unit:
            x, y = (z / x.each(matrices.diagonal) for z in (x, y))
        i, j = matrices.coordinates(x.real)
        x = choose(i.eq(j), Complex.of(op.builder, 1, torch.float64), x)
        x, y, is_unit = _real_matrix(x), _interleaved(y.real, y.imag, ROWS), True
    solved = elimination.solve_triangular(x, y, upper=op["lower"].value == is_turned, unit=is_unit)
    return _swapped(_from_rows(solved, b), is_right)


class _Features:
    """Sums over all but the feature axis of `x`, and spreads statistics along it."""

    def __init__(self, op: Op, x: Tensor) -> None:
        self._op, self._axis, self.x = op, op["feature_index"].value, x.to(math_dtype(x.dtype))
        self._others = [axis for axis in range(x.rank) if axis != self._axis]

    def spread(self, vector: Tensor) -> Tensor:
        vector = self._op.shaped(vector, [self.x.shape[self._axis]])
        return vector.to(self.x.dtype).broadcast(self.x.shape, [self._axis])

    def total(self, y: Tensor) -> Tensor:
        return hlo.reduce("add", y, self._others)

    def mean(self, y: Tensor) -> Tensor:
        return self.total(y) / sizes.product(y.shape[axis] for axis in self._others)

    def deviation(self, variance: Tensor) -> Tensor:
        return self.spread((variance.to(self.x.dtype) + self._op["epsilon"].value).apply("sqrt"))


@translates("batch_norm_inference", computes=True)
def normalize(op: Op, x: Tensor, scale: Tensor, offset: Tensor, *statistics: Tensor) -> Tensor:
    features, (mean, variance) = _Features(op, x), statistics
    normal = (features.x - features.spread(mean)) / features.deviation(variance)
    return normal * features.spread(scale) + features.spread(offset)


@translates("batch_norm_training", computes=True)
def normalize_by_batch(op: Op, x: Tensor, scale: Tensor, offset: Tensor) -> list[Tensor]:
    features = _Features(op, x)
    centered = features.x - features.spread(mean := features.mean(features.x))
    variance = features.mean(centered * centered)
    return [normalize(op, x, scale, offset, mean, variance), mean, variance]


@translates("batch_norm_grad", computes=True)
def norm_gradient(
    op: Op, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, gradient: Tensor
) -> list[Tensor]:
    features = _Features(op, x)
    spread, deviation = features.spread, features.deviation(variance)
    gradient = op.shaped(gradient, x.shape).to(features.x.dtype)
    normal = (features.x - spread(mean)) / deviation
    aligned = gradient * normal
    own = gradient - spread(features.mean(gradient)) - normal * spread(features.mean(aligned))
    return [own * spread(scale) / deviation, features.total(aligned), features.total(gradient)]
