"""The three transforms that all of `torch.fft` comes down to."""

from collections.abc import Sequence

import torch

from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.complex_ops import complex_only, promoted
from lowering.stablehlo.numerics import fourier
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.registry import Call
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where

_UNSCALED, _BY_ROOT = 0, 1


def _along(z: Complex, axes: Sequence[int], *, forward: bool) -> Complex:
    last = len(z.shape) - 1
    for axis in axes:
        order = [{axis: last, last: axis}.get(i, i) for i in range(last + 1)]
        z = fourier.transform(z.transpose(order), forward=forward).transpose(order)
    return z


def _normalized(z: Complex, axes: Sequence[int], normalization: int) -> Complex:
    if normalization == _UNSCALED:
        return z
    count = z.real.builder.tensor(sizes.product(z.shape[axis] for axis in axes), torch.float64)
    factor = 1 / (count.apply("sqrt") if normalization == _BY_ROOT else count)
    return z.each(lambda part: part * factor.to(part.dtype))


def _is_own_mirror(z: Complex, axis: int, length: Size) -> Tensor:
    """Marks the frequencies at which the transform of a real signal is real."""
    frequency = hlo.positions(z.real, axis)
    return frequency.eq(0) | (frequency * 2).eq(length)


@complex_only("_fft_c2c")
def between_complex(
    op: Call, x: Tensor, axes: list[int], normalization: int, forward: bool
) -> Complex:
    return _normalized(_along(promoted(op, x)[0], axes, forward=forward), axes, normalization)


@complex_only("_fft_r2c")
def from_real(op: Call, x: Tensor, axes: list[int], normalization: int, _half: bool) -> Complex:
    *others, last = axes
    z = _normalized(_along(promoted(op, x)[0], [last], forward=True), axes, normalization)
    z = z.each(lambda part: hlo.narrow(part, last, 0, op.shape[last]))
    # Rounding noise here would send a phase to either side of the cut at pi.
    z = Complex(z.real, where(_is_own_mirror(z, last, x.shape[last]), 0, z.imag))
    return _along(z, others, forward=True)


@complex_only("_fft_c2r")
def to_real(op: Call, x: Tensor, axes: list[int], normalization: int, length: Size) -> Tensor:
    *others, last = axes
    half = sizes.floor_divide(length, 2) + 1
    z = promoted(op, x)[0].each(lambda part: hlo.narrow(part, last, 0, half))
    z = _along(z, others, forward=False)
    # A frequency and its missing mirror image add the same to the real part.
    is_single = _is_own_mirror(z, last, length)
    z = Complex(where(is_single, z.real, z.real * 2), where(is_single, 0, z.imag * 2))
    z = z.each(lambda part: hlo.pad(part, 0, {last: (0, length - half, 0)}))
    return _normalized(_along(z, [last], forward=False), axes, normalization).real
