"""Comparisons, logical and bitwise ops, and choices between values."""

import math
from collections.abc import Callable
from typing import Any

import sympy
import torch

from lowering.importer.rules.arithmetic import promoted
from lowering.stablehlo.registry import Call, math_dtype, rule
from lowering.stablehlo.tensor import Tensor, compare, elementwise, where


def _stand_in(operand: Any) -> Any:
    """Something that promotes as `operand` does."""
    if isinstance(operand, Tensor):
        return torch.empty([1] * min(operand.rank, 1), dtype=operand.dtype, device="meta")
    if isinstance(operand, sympy.Expr):
        return 1 if operand.is_integer else 1.0
    return True if isinstance(operand, sympy.Basic) else operand


def _comparison(direction: str) -> Callable[..., Tensor]:
    def lower(op: Call, a: Any, b: Any) -> Tensor:
        dtype = torch.result_type(_stand_in(a), _stand_in(b))
        return compare(
            direction, *(op.builder.tensor(x, dtype).to(math_dtype(dtype)) for x in (a, b))
        )

    return lower


def _logical(name: str) -> Callable[..., Tensor]:
    return lambda op, *operands: elementwise(name, *(x.to(torch.bool) for x in operands))


def _bitwise(name: str) -> Callable[..., Tensor]:
    return lambda op, *operands: elementwise(name, *promoted(op, *operands))


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(f"{_name}.Tensor", f"{_name}.Scalar")(_comparison(_name.upper()))
for _name in ("and", "or", "xor"):
    rule(f"logical_{_name}")(_logical(_name))
    rule(*(f"bitwise_{_name}.{kind}" for kind in ("Tensor", "Scalar", "Scalar_Tensor")))(
        _bitwise(_name)
    )
rule("logical_not")(_logical("not"))
rule("bitwise_not")(_bitwise("not"))


def _shifts(side: str) -> list[str]:
    kinds = ("Tensor", "Tensor_Scalar", "Scalar_Tensor")
    operators = (f"__{side[0]}shift__.{kind}" for kind in ("Tensor", "Scalar"))
    return [*(f"bitwise_{side}_shift.{kind}" for kind in kinds), *operators]


rule(*_shifts("left"))(_bitwise("shift_left"))


@rule(*_shifts("right"))
def shift_right(op: Call, a: Any, b: Any) -> Tensor:
    kind = "arithmetic" if op.dtype.is_signed else "logical"
    return elementwise(f"shift_right_{kind}", *promoted(op, a, b))


@rule("isnan")
def is_nan(op: Call, x: Tensor) -> Tensor:
    x = x.to(math_dtype(x.dtype))
    return x.ne(x)


@rule("isinf")
def is_infinite(op: Call, x: Tensor) -> Tensor:
    if not x.dtype.is_floating_point:
        return op.builder.full(op.shape, False, torch.bool)
    return x.to(math_dtype(x.dtype)).apply("abs").eq(math.inf)


@rule("where.self")
def select(op: Call, condition: Tensor, a: Any, b: Any) -> Tensor:
    return where(condition.to(torch.bool), *(op.builder.tensor(x, op.dtype) for x in (a, b)))


@rule("masked_fill.Scalar", "masked_fill.Tensor")
def masked_fill(op: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return select(op, mask, value, x)


@rule("clamp", "clamp.Tensor", "hardtanh")
def clamp(op: Call, x: Tensor, low: Any, high: Any) -> Tensor:
    [x] = promoted(op, x)
    if low is not None:
        x = x.maximum(*promoted(op, low))
    return x if high is None else x.minimum(*promoted(op, high))


@rule("clamp_min", "clamp_min.Tensor")
def clamp_below(op: Call, x: Tensor, low: Any) -> Tensor:
    return clamp(op, x, low, None)


@rule("clamp_max", "clamp_max.Tensor")
def clamp_above(op: Call, x: Tensor, high: Any) -> Tensor:
    return clamp(op, x, None, high)


@rule("tril", "triu")
def triangle(op: Call, x: Tensor, diagonal: Any) -> Tensor:
    plane = x.shape[-2:]
    rows = (op.builder.iota(plane[0]) + diagonal).broadcast(plane, [0])
    columns = op.builder.iota(plane[1])
    return where(rows >= columns if "tril" in op.name else rows <= columns, x, 0)
