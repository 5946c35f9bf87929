"""The three transforms that all of `torch.fft` comes down to."""

from collections.abc import Sequence

import torch

from lowering.stablehlo import sizes
from lowering.stablehlo.complex_ops import complex_only, promoted
from lowering.stablehlo.numerics import fourier
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.registry import Call, math_dtype
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor

_UNSCALED, _BY_ROOT = 0, 1


def _along(z: Complex, axes: Sequence[int], *, forward: bool) -> Complex:
    for axis in axes:
        z = fourier.along(z, axis, forward=forward)
    return z


def _normalized(x: Tensor, signal: Shape, axes: Sequence[int], normalization: int) -> Tensor:
    if normalization == _UNSCALED:
        return x
    count = x.builder.tensor(sizes.product(signal[axis] for axis in axes), torch.float64)
    return x * (1 / (count.apply("sqrt") if normalization == _BY_ROOT else count)).to(x.dtype)


@complex_only("_fft_c2c")
def between_complex(
    op: Call, x: Tensor, axes: list[int], normalization: int, forward: bool
) -> Complex:
    z = _along(promoted(op, x)[0], axes, forward=forward)
    return Complex.split(_normalized(z.interleaved(), x.shape, axes, normalization))


@complex_only("_fft_r2c")
def from_real(op: Call, x: Tensor, axes: list[int], normalization: int, half: bool) -> Complex:
    *others, last = axes
    if not half:
        return between_complex(op, x, axes, normalization, forward=True)
    z = _along(fourier.from_real(x.to(math_dtype(x.dtype)), last), others, forward=True)
    return Complex.split(_normalized(z.interleaved(), x.shape, axes, normalization))


@complex_only("_fft_c2r")
def to_real(op: Call, x: Tensor, axes: list[int], normalization: int, length: Size) -> Tensor:
    *others, last = axes
    signal = fourier.to_real(_along(promoted(op, x)[0], others, forward=False), last, length)
    return _normalized(signal, signal.shape, axes, normalization)
