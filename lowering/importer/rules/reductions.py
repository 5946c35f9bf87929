"""Reductions and statistics."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, math_dtype, rule
from lowering.stablehlo.tensor import Tensor, elementwise, where


def accumulator_dtype(dtype: torch.dtype) -> torch.dtype:
    """The wider type in which eager keeps a variance or a running total."""
    return torch.float64 if dtype == torch.float32 else math_dtype(dtype)


def average(x: Tensor, axes: Sequence[int]) -> Tensor:
    return hlo.reduce("add", x, axes) / sizes.product(x.shape[axis] for axis in axes)


def _extreme(op: Call, combiner: str, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        op.require(x.shape[axis] >= 1, "an empty dimension has no maximum or minimum")
    return hlo.reduce(combiner, x, axes)


def _reduction(combiner: str, *, has_dim: bool) -> Callable[..., Tensor]:
    def lower(op: Call, x: Tensor, dim: Any = None, *_: Any) -> Tensor:
        x, axes = x.to(op.dtype).to(op.math_dtype), x.axes(dim if has_dim else None)
        if combiner in ("maximum", "minimum"):
            return _extreme(op, combiner, x, axes).reshape(op.shape)
        return hlo.reduce(combiner, x, axes).reshape(op.shape)

    return lower


for _combiner, (_whole, _along) in {
    "add": ("sum", "sum.dim_IntList"),
    "multiply": ("prod", "prod.dim_int"),
    "maximum": ("max", "amax"),
    "minimum": ("min", "amin"),
}.items():
    rule(_whole)(_reduction(_combiner, has_dim=False))
    rule(_along)(_reduction(_combiner, has_dim=True))


@rule("any", "any.dim", "any.dims", "all", "all.dim", "all.dims", "_is_any_true", "_is_all_true")
def quantify(op: Call, x: Tensor, dim: Any = None, *_: Any) -> Tensor:
    # Here, unlike in sum, an empty list reduces nothing.
    axes = [] if dim == [] else x.axes(dim)
    combiner = "or" if "any" in op.name else "and"
    return hlo.reduce(combiner, x.to(torch.bool), axes).reshape(op.shape)


@rule("mean")
def mean_of_all(op: Call, x: Tensor, *_: Any) -> Tensor:
    return mean(op, x, None)


@rule("mean.dim")
def mean(op: Call, x: Tensor, dim: Any, *_: Any) -> Tensor:
    return average(x.to(op.math_dtype), x.axes(dim)).reshape(op.shape)


@rule("var.correction", "std.correction", "var_mean.correction", "std_mean.correction")
def spread(op: Call, x: Tensor, dim: Any, correction: Any, *_: Any) -> list[Tensor]:
    x, axes = x.to(accumulator_dtype(op.dtype)), x.axes(dim)
    centre = average(x, axes)
    deviation = x - hlo.restore(centre, x.shape, axes)
    count = op.builder.tensor(sizes.product(x.shape[axis] for axis in axes), x.dtype)
    freedom = (count - (1 if correction is None else correction)).maximum(0)
    if not isinstance(correction, int | float | None) or (correction or 0) < 0:
        freedom = where(count > 0, freedom, 0)
    result = hlo.reduce("add", deviation * deviation, axes) / freedom
    if op.name.startswith("aten.std"):
        result = result.apply("sqrt")
    return [value.reshape(op.shape) for value in (result, centre)[: len(op.results)]]


@rule("linalg_vector_norm")
def vector_norm(op: Call, x: Tensor, order: float, dim: Any, *_: Any) -> Tensor:
    x, axes = x.to(op.math_dtype), x.axes(dim)
    for axis in axes if order < 0 else ():
        op.require(x.shape[axis] >= 1, "an empty dimension has no norm of negative order")
    if order == 2:
        norm = hlo.reduce("add", x * x, axes).apply("sqrt")
    elif order in (0, 1):
        norm = hlo.reduce("add", x.apply("abs") if order else x.ne(0).to(x.dtype), axes)
    elif math.isinf(order):
        norm = _extreme(op, "maximum" if order > 0 else "minimum", x.apply("abs"), axes)
    else:
        total = hlo.reduce("add", elementwise("power", x.apply("abs"), order), axes)
        norm = elementwise("power", total, 1 / order)
    return norm.reshape(op.shape)


@rule("max.dim", "min.dim")
def extreme_and_position(op: Call, x: Tensor, dim: int | None, *_: Any) -> list[Tensor]:
    """The first of equal extremes wins, and NaN beats every number."""
    x = x.to(math_dtype(x.dtype))
    if dim is None or not x.rank:
        x, dim = x.reshape([sizes.product(x.shape)]), 0
    axis = x.axis(dim)
    extreme = _extreme(op, "maximum" if "max" in op.name else "minimum", x, [axis])
    is_extreme = x.eq(hlo.restore(extreme, x.shape, [axis]))
    if x.dtype.is_floating_point:
        is_extreme = is_extreme | x.ne(x)
    positions = op.builder.iota(x.shape[axis]).broadcast(x.shape, [axis])
    first = hlo.reduce("minimum", where(is_extreme, positions, x.shape[axis]), [axis])
    return [extreme.reshape(op.shape), first.reshape(op.shape)]


@rule("argmax", "argmin")
def position_of_extreme(op: Call, x: Tensor, dim: int | None, *_: Any) -> Tensor:
    return extreme_and_position(op, x, dim)[1]
