"""Pools whose window or result is given by a dynamic size, as in `avg_pool2d(x, x.shape[2:])`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.capture.sized_ops import TWINS, has_dynamic_size
from lowering.capture.substitutes.dynamic_ints import for_dynamic_ints
from lowering.capture.substitutes.registry import substitute

aten = torch.ops.aten


def _each(values: Any, rank: int) -> list[Any]:
    listed = list(values) if isinstance(values, Sequence) else [values]
    return listed * rank if len(listed) == 1 else listed


def _pool(name: str, rank: int, x: Tensor, settings: list[tuple[int, Any]], *rest: Any) -> Any:
    """`settings` has each list of ints, after the entry that a row adds to it to make a plane."""
    if rank > 1:
        twin = TWINS[getattr(aten, name.format(rank)).default]
        return twin(x, *(_each(values, rank) for _, values in settings), *rest)
    widened = [(0, [first, *_each(values, 1)]) for first, values in settings]
    results = _pool(name, 2, x.unsqueeze(-2), widened, *rest)
    return torch.utils._pytree.tree_map(lambda y: y.squeeze(-2), results)


def _windows(size: Any, stride: Any, padding: Any) -> list[tuple[int, Any]]:
    return [
        (1, size),
        (1, size if stride is None or not _each(stride, 1) else stride),
        (0, padding),
    ]


def _average(
    rank: int,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Tensor:
    windows = _windows(kernel_size, stride, padding)
    return _pool(
        "avg_pool{}d", rank, input, windows, ceil_mode, count_include_pad, divisor_override
    )


def _maximum(
    rank: int,
    with_indices: bool,
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    windows = [*_windows(kernel_size, stride, padding), (1, dilation)]
    results = _pool("max_pool{}d_with_indices", rank, input, windows, ceil_mode)
    return results if with_indices else results[0]


def _power_mean(rank: int, input: Tensor, norm_type: float, kernel_size: Any, **rest: Any) -> Any:
    if math.isinf(norm_type):
        return NotImplemented
    mean = _average(rank, input.pow(norm_type), kernel_size, **rest)
    return (mean * math.prod(_each(kernel_size, rank))).pow(1 / norm_type)


def _adaptive_maximum(
    function: Any, rank: int, with_indices: bool, input: Tensor, output_size: Any, **rest: Any
) -> Any:
    """A size of None stands for the input's own."""
    given = _each(output_size, rank)
    sizes = [input.shape[i] if n is None else n for i, n in enumerate(given, -len(given))]
    if not has_dynamic_size(sizes):
        return function(input, output_size, **rest)
    results = _pool("adaptive_max_pool{}d", rank, input, [(1, sizes)])
    return results if with_indices else results[0]


for _rank in (1, 2, 3):
    for_dynamic_ints(getattr(F, f"avg_pool{_rank}d"))(functools.partial(_average, _rank))
    for_dynamic_ints(getattr(F, f"lp_pool{_rank}d"))(functools.partial(_power_mean, _rank))
    for_dynamic_ints(getattr(torch, f"max_pool{_rank}d"))(functools.partial(_maximum, _rank, False))
    for _suffix in ("", "_with_indices"):
        _function = getattr(F, f"max_pool{_rank}d{_suffix}")
        for_dynamic_ints(_function)(functools.partial(_maximum, _rank, bool(_suffix)))
        _function = getattr(F, f"adaptive_max_pool{_rank}d{_suffix}")
        substitute(_function)(functools.partial(_adaptive_maximum, _function, _rank, bool(_suffix)))


@for_dynamic_ints(F.adaptive_avg_pool1d)
def adaptive_average(input: Tensor, output_size: Any) -> Tensor:
    (size,) = _each(output_size, 1)
    return F.adaptive_avg_pool2d(input.unsqueeze(-2), (1, size)).squeeze(-2)


@substitute(F.interpolate)
def interpolate(input: Tensor, **how: Any) -> Tensor:
    """By area along one dimension, it calls `adaptive_avg_pool1d`."""
    if how["mode"] != "area" or input.dim() != 3 or not has_dynamic_size(input, how["size"]):
        return F.interpolate(input, **how)
    for key in ("size", "scale_factor"):
        how[key] = None if how[key] is None else [1, *_each(how[key], 1)]
    return F.interpolate(input.unsqueeze(2), **how).squeeze(2)


def _fractional(function: Any, with_indices: bool, x: Tensor, window: Any, **how: Any) -> Any:
    sizes, ratios, samples = how["output_size"], how["output_ratio"], how["_random_samples"]
    if sizes is None and ratios is not None:
        sizes = [torch.sym_int(n * r) for n, r in zip(x.shape[-2:], _each(ratios, 2), strict=True)]
    if samples is None or not has_dynamic_size(sizes):
        return function(x, window, **how)
    results = _pool("fractional_max_pool{}d", 2, x, [(1, window), (1, sizes)], samples)
    return results if with_indices else results[0]


for _suffix in ("", "_with_indices"):
    _function = getattr(F, f"fractional_max_pool2d{_suffix}")
    substitute(_function)(functools.partial(_fractional, _function, bool(_suffix)))
