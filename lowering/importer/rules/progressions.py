"""Evenly spaced numbers, rounded where eager's kernels round them."""

from typing import Any

import torch

from lowering.importer.rules.arithmetic import scaled
from lowering.stablehlo import sizes
from lowering.stablehlo.numerics.exact import multiply_add
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise, where

_OVERLOADS = ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")


@rule("arange")
def count(op: Call, *_: Any) -> Tensor:
    return _progression(op, 0, 1)


@rule("arange.start", "range")
def count_from(op: Call, start: Any, *_: Any) -> Tensor:
    return _progression(op, start, 1)


@rule("arange.start_step", "range.step")
def count_by(op: Call, start: Any, _end: Any, step: Any, *_: Any) -> Tensor:
    return _progression(op, start, step)


@rule("prims::iota")
def iota(op: Call, _length: Any, start: Any, step: Any, *_: Any) -> Tensor:
    return _progression(op, start, step)


def _progression(op: Call, start: Any, step: Any) -> Tensor:
    # Eager accumulates in 64 bits and rounds once.
    is_exact = sizes.is_static((start, step)) or not op.dtype.is_floating_point
    steps = scaled(
        op.builder.iota(op.shape[0]).to(torch.int64 if is_exact else torch.float64), step
    )
    return steps if start == 0 else steps + start


@rule("fft_fftfreq", "fft_rfftfreq")
def frequencies(op: Call, count: Size, spacing: float, *_: Any) -> Tensor:
    steps = op.builder.iota(op.shape[0])
    if "rfft" not in op.name:
        steps = where(steps < sizes.ceil_divide(count, 2), steps, steps - count)
    unit = 1 / (op.builder.tensor(count, torch.float64) * spacing)
    return steps.to(op.math_dtype) * unit.to(op.math_dtype)


@rule(*(f"linspace.{overload}" for overload in _OVERLOADS))
def linspace(op: Call, start: Any, end: Any, *_: Any) -> Tensor:
    dtype = op.dtype if op.dtype.is_floating_point else torch.float64
    start, end = (op.builder.tensor(x, op.dtype).to(dtype) for x in (start, end))
    origin, distance = _from_nearer_end(op, start, end)
    step = (end - start) / op.builder.facts.maximum(op.shape[0] - 1, 1)
    if dtype == torch.float32:
        return multiply_add(step, distance.to(dtype), origin)
    if op.dtype.is_floating_point:
        return origin + step * distance.to(dtype)
    # Eager fuses the multiply and the add, which decides how an integer result truncates.
    # The product of either part of the step is exact.
    distance, high = distance.to(dtype), step.to(torch.float32).to(dtype)
    return origin + high * distance + (step - high) * distance


@rule(*(f"logspace.{overload}" for overload in _OVERLOADS))
def logspace(op: Call, start: Any, end: Any, _steps: Any, base: float, *_: Any) -> Tensor:
    if op.shape[0] == 1:
        return elementwise("power", base, op.builder.full(op.shape, start, torch.float64))
    start, end = (op.builder.tensor(x, op.dtype) for x in (start, end))
    origin, distance = (x.to(torch.float64) for x in _from_nearer_end(op, start, end))
    # As in C++, a difference of small integers does not wrap.
    dtype = op.dtype if op.dtype.is_floating_point else torch.int64
    span = (end.to(dtype) - start.to(dtype)).to(torch.float64)
    step = span / op.builder.facts.maximum(op.shape[0] - 1, 1)
    return elementwise("power", base, origin + step * distance)


def _from_nearer_end(op: Call, start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
    """The end that each element is counted from, so that both are exact, and its signed steps."""
    size, steps = op.shape[0], op.builder.iota(op.shape[0])
    is_early = steps < op.builder.facts.maximum(sizes.floor_divide(size, 2), 1)
    return where(is_early, start, end), where(is_early, steps, steps - (size - 1))
