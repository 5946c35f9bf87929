"""Transforms of dynamic size, without PyTorch's questions on how to pad and fold the signal."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lowering.capture.decompositions.registry import for_dynamic_sizes, shapes_for_dynamic_sizes

aten = torch.ops.aten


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
