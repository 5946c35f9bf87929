"""Transforms of frames, and those of dynamic size without PyTorch's questions on how to pad."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lowering.capture.decompositions.registry import (
    decomposition,
    for_dynamic_sizes,
    shapes_for_dynamic_sizes,
)

aten = torch.ops.aten
_SHORTEST_RUN, _LONGEST_RUN = 8, 256
_MOST_OVERLAPS = 16


def _frames(x: Tensor, size: int, step: int) -> Tensor:
    """`unfold`, which gathers whole vectors of samples if the frames are made of such."""
    run = math.gcd(size, step, _LONGEST_RUN) if isinstance(size * step, int) else 1
    if run < _SHORTEST_RUN:
        return x.unfold(-1, size, step)
    count = x.shape[-1] // run
    runs = x.narrow(-1, 0, count * run).unflatten(-1, (count, run))
    return runs.unfold(-2, size // run, step // run).mT.flatten(-2)


@decomposition(aten.stft.default)
def short_time(
    x: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """Transposes the frames and not their spectra, which a kernel then writes in place."""
    width = n_fft if win_length is None else win_length
    if width < n_fft:
        left = (n_fft - width) // 2
        window = x.new_ones(width) if window is None else window
        window = torch.constant_pad_nd(window, [left, n_fft - width - left])
        x = torch.constant_pad_nd(x, [left, left]) if align_to_window else x
    frames = _frames(x, n_fft, n_fft // 4 if hop_length is None else hop_length)
    frames = frames if window is None else frames * window
    is_halved = not frames.is_complex() if onesided is None else onesided
    transform = torch.fft.rfft if is_halved else torch.fft.fft
    spectra: Tensor = transform(frames.mT, dim=-2, norm="ortho" if normalized else None)
    is_complex = frames.is_complex() if return_complex is None else return_complex
    return spectra if is_complex else torch.view_as_real(spectra)


@decomposition(aten.unfold_backward.default)
def overlap_and_add(frames: Tensor, shape: Sequence[int], dim: int, size: int, step: int) -> Any:
    """As a sum of a few shifted copies, which needs no scatter."""
    is_last = len(shape) > 0 and dim % len(shape) == len(shape) - 1
    if not (
        is_last
        and isinstance(size, int)
        and isinstance(step, int)
        and 0 < size <= _MOST_OVERLAPS * step
    ):
        scatter = torch._decomp.decomposition_table[aten.unfold_backward.default]
        return scatter(frames, shape, dim, size, step)
    count = -(-size // step)
    pieces = [
        torch.constant_pad_nd(piece, [0, step - piece.shape[-1], i, count - 1 - i])
        for i, piece in enumerate(frames.split(step, -1))
    ]
    total = sum(pieces[1:], pieces[0])
    # The last frame may end up to a step before the signal does.
    total = torch.cat([total, total.new_zeros(*total.shape[:-2], 1, step)], -2)
    return total.flatten(-2).narrow(-1, 0, shape[-1])


def _fitted(op: Any, x: Tensor, lengths: Any = None, dims: Any = None, *rest: Any) -> Any:
    """Resizes the signal, after which PyTorch finds nothing to ask."""
    if lengths is None:
        return NotImplemented
    name = op._opname.removeprefix("fft_")
    if name.endswith("fft"):
        dims = -1 if dims is None else dims
        sizes, axes = [lengths], [dims]
    else:
        dims = list(range(-2 if name.endswith("2") else -len(lengths), 0)) if dims is None else dims
        sizes, axes = list(lengths), dims
    is_valid = len(sizes) == len(axes) > 0 and all(-x.ndim <= axis < x.ndim for axis in axes)
    if not is_valid or any(isinstance(n, int) and n < 1 and n != -1 for n in sizes):
        return NotImplemented
    amounts = [0] * (2 * x.ndim)
    for position, (axis, size) in enumerate(zip(axes, sizes, strict=True), 1):
        if not statically_known_true(size == -1):
            takes_half = position == len(axes) and name.startswith(("irfft", "hfft"))
            amounts[-2 * (axis % x.ndim) - 1] = (size // 2 + 1 if takes_half else size) - x.shape[
                axis
            ]
    if all(statically_known_true(amount == 0) for amount in amounts):
        return NotImplemented
    return op(torch.constant_pad_nd(x, amounts), lengths, dims, *rest)


for _kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft"):
    for _suffix in ("", "2", "n"):
        _op = getattr(aten, f"fft_{_kind}{_suffix}").default
        for_dynamic_sizes(_op)(functools.partial(_fitted, _op))


def _result(x: Tensor, axes: Sequence[int], length: Any, dtype: torch.dtype) -> Tensor:
    """As in eager, the transformed axes are innermost in memory, in the order that they had."""
    shape = [*x.shape]
    shape[axes[-1]] = length
    strides = [-(n.node.hint or 0) if isinstance(n, torch.SymInt) else -n for n in x.stride()]
    is_halved = x.is_complex() != dtype.is_complex
    order = sorted(
        range(x.ndim), key=lambda i: (i in axes, is_halved and i == axes[-1], strides[i])
    )
    order = order if torch.backends.mkl.is_available() else list(range(x.ndim))
    return torch.empty_permuted(shape, order, dtype=dtype, device=x.device)


@shapes_for_dynamic_sizes(aten._fft_c2c.default)
def between_complex(x: Tensor, axes: Sequence[int], *_: Any) -> Any:
    return _result(x, axes, x.shape[axes[-1]], x.dtype) if axes else NotImplemented


@shapes_for_dynamic_sizes(aten._fft_r2c.default)
def from_real(x: Tensor, axes: Sequence[int], _normalization: int, half: bool) -> Tensor:
    length = x.shape[axes[-1]]
    return _result(x, axes, length // 2 + 1 if half else length, x.dtype.to_complex())


@shapes_for_dynamic_sizes(aten._fft_c2r.default)
def to_real(x: Tensor, axes: Sequence[int], _normalization: int, length: Any) -> Tensor:
    return _result(x, axes, length, x.dtype.to_real())
