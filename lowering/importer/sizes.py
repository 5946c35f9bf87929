"""Sizes that are integers or sympy expressions, and what is known about them."""

import functools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

Size: TypeAlias = Any  # An int, or a sympy expression that is not a constant.
Shape: TypeAlias = tuple[Size, ...]


def of(number: Any) -> Any:
    """A Python number, or a sympy expression where `number` is not constant."""
    if isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        number = number.node.expr
    if isinstance(number, sympy.Integer):
        return int(number)
    if isinstance(number, sympy.Float):
        return float(number)
    if isinstance(number, sympy.logic.boolalg.BooleanAtom):
        return bool(number)
    return number


def shape_of(sizes: Iterable[Any]) -> Shape:
    return tuple(of(size) for size in sizes)


def is_static(sizes: Iterable[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def product(sizes: Iterable[Size]) -> Size:
    return of(functools.reduce(operator.mul, sizes, 1))


def floor_divide(a: Size, b: Size) -> Size:
    return a // b if is_static((a, b)) else of(functions.FloorDiv(a, b))


def ceil_divide(a: Size, b: Size) -> Size:
    return floor_divide(a + b - 1, b)


def without_floats(expr: Any) -> Any:
    """Rewrites `trunc(1.5 * float(n))` as `3 * n // 2` where the float product is exact."""
    if isinstance(expr, functions.TruncToInt | functions.FloorToInt):
        factor, rest = expr.args[0].as_coeff_Mul()
        if isinstance(rest, functions.ToFloat) and 0 < factor < math.inf:
            numerator, denominator = float(factor).as_integer_ratio()
            if numerator < 2**16 and rest.args[0].is_nonnegative:
                return floor_divide(numerator * rest.args[0], denominator)
    return expr


class Facts:
    """The ranges of the inputs' size symbols, and the further conditions that rules rely on."""

    def __init__(self, ranges: Mapping[sympy.Symbol, tuple[int, int | None]]) -> None:
        self._ranges = {
            symbol: ValueRanges(low, int_oo if high is None else high)
            for symbol, (low, high) in ranges.items()
        }
        self._seen: set[Any] = set()
        self.required: list[Any] = []

    def holds(self, condition: Any) -> bool:
        """Whether `condition` is proven for all sizes in range."""
        if isinstance(condition := of(condition), bool):
            return condition
        if not condition.free_symbols <= self._ranges.keys():
            return False
        if isinstance(condition, sympy.Rel):
            condition = condition.func(sympy.expand(condition.lhs - condition.rhs), 0)
        try:
            return bool(bound_sympy(condition, self._ranges).lower == sympy.true)
        except (AssertionError, KeyError, NotImplementedError, TypeError):
            return False

    def require(self, condition: Any) -> None:
        """Has every call's sizes checked against `condition`, unless it is proven."""
        if condition not in self._seen:
            self._seen.add(condition)
            if not self.holds(condition):
                self.required.append(sympy.sympify(condition))

    def require_equal(self, a: Size, b: Size) -> None:
        if a != b:
            if is_static((a, b)):
                raise ValueError(f"sizes {a} and {b} differ")
            self.require(sympy.Eq(a, b))

    def minimum(self, a: Size, b: Size) -> Size:
        if self.holds(a <= b):
            return of(a)
        return of(b if self.holds(b <= a) else functions.Min(a, b))

    def maximum(self, a: Size, b: Size) -> Size:
        if self.holds(a >= b):
            return of(a)
        return of(b if self.holds(b >= a) else functions.Max(a, b))
