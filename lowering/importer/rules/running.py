"""Running sums, products and extremes along an axis."""

from typing import Any

import torch

from lowering.importer.rules.reductions import accumulator_dtype
from lowering.stablehlo import hlo, prefixes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, where


@rule("cumsum", "cumprod")
def running_total(op: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    if not x.rank:
        return x
    x = x.to(op.dtype).to(accumulator_dtype(op.dtype))
    return prefixes.cumulative("add" if "sum" in op.name else "multiply", x, x.axis(dim))


@rule("cummax", "cummin")
def running_extreme(op: Call, x: Tensor, dim: int) -> list[Tensor]:
    """The last of equal extremes wins, and NaN beats every number."""
    if not x.rank:
        return [x, op.builder.tensor(0, torch.int64)]
    x, axis = x.to(op.math_dtype), x.axis(dim)
    extremes = prefixes.cumulative("maximum" if "max" in op.name else "minimum", x, axis)
    records = where(x.eq(extremes) | x.ne(x), hlo.positions(x, axis), 0)
    return [extremes, prefixes.cumulative("maximum", records, axis)]


@rule("logcumsumexp", "_logcumsumexp")
def running_log_sum_exp(op: Call, x: Tensor, dim: int) -> Tensor:
    wide = x.to(accumulator_dtype(op.dtype))
    return prefixes.scan(_log_add_exp, wide, x.axis(dim)) if x.rank else x


def _log_add_exp(a: Tensor, b: Tensor) -> Tensor:
    # Two equal infinities would otherwise differ by NaN.
    gap = where(a.eq(b), 0, -(a - b).apply("abs"))
    return a.maximum(b) + gap.apply("exponential").apply("log_plus_one")
