"""Sizes that are integers or sympy expressions, and what is known about them."""

import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy import functions
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.solve import try_solve
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

Size: TypeAlias = Any  # An int, or a sympy expression that is not a constant.
Shape: TypeAlias = tuple[Size, ...]
Ranges: TypeAlias = Mapping[sympy.Symbol, tuple[int, int | None]]
Check: TypeAlias = Callable[[Any, str], None]  # Writes a test of a condition, with its message.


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


def modulo(a: Size, b: Size) -> Size:
    """As Python's, for a positive `b`."""
    return a % b if is_static((a, b)) else of(functions.PythonMod(a, b))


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
    """The ranges of the size symbols, and the further conditions that rules rely on.

    A condition on the inputs' sizes is checked before a call starts. One that depends on data,
    or that only a branch or a loop's body needs, is checked where it arises.
    """

    def __init__(self, ranges: Ranges, ints: Collection[sympy.Symbol] = ()) -> None:
        """`ints` are the symbols that stand for arguments. To a program they are data."""
        self._ranges = {symbol: _between(*bounds) for symbol, bounds in ranges.items()}
        self._inputs, self._ints = frozenset(ranges).difference(ints), frozenset(ints)
        self._given: frozenset[Any] = frozenset()
        self._simplified: dict[Any, Any] = {}
        self._seen: set[Any] = set()
        self._serials = itertools.count()
        self._meanings: dict[sympy.Symbol, str] = {}
        self._check: Check | None = None
        self._is_conditional = False
        self.required: dict[Any, str] = {}  # With the words for what needs each.
        self.subject: Callable[[], str] = str

    def fork(self, check: Check, *, is_conditional: bool = False) -> "Facts":
        """The facts of a block, in which `check` writes a test. What it learns stays in it."""
        inner = copy.copy(self)
        inner._ranges, inner._seen, inner._check = dict(self._ranges), set(self._seen), check
        inner._is_conditional |= is_conditional
        return inner

    def restrict(self, ranges: Ranges, conditions: Iterable[Any]) -> None:
        """To the calls that get here, which have been checked against these."""
        self._ranges.update({symbol: _between(*bounds) for symbol, bounds in ranges.items()})
        self._given, self._simplified = self._given.union(conditions), {}
        for condition in self._given:
            if isinstance(condition, sympy.Eq) and condition.rhs.is_Integer:
                self._simplified[condition.lhs] = condition.rhs

    def simplified(self, size: Any) -> Any:
        """Without the clamps that never act, and with the sizes that can have only one value."""
        if not isinstance(size, sympy.Basic) or not size.free_symbols:
            return of(size)
        if size not in self._simplified:
            self._simplified[size] = sympy.sympify(self._simplify(size))
        return of(self._simplified[size])

    def _simplify(self, size: Any) -> Any:
        if size.is_Symbol:
            bounds = self._ranges.get(size)
            return bounds.lower if bounds is not None and bounds.is_singleton() else size
        parts = [sympy.sympify(self.simplified(part)) for part in size.args]
        if isinstance(size, functions.Min | functions.Max) and size.is_integer:
            choose = self.minimum if isinstance(size, functions.Min) else self.maximum
            return functools.reduce(choose, parts)
        return size if tuple(parts) == size.args else size.func(*parts)

    def new_symbol(self, low: int | None = 0, high: int | None = None) -> sympy.Symbol:
        """Stands for an integer that is computed at run time, and is known to be in this range."""
        symbol = sympy.Symbol(f"d{next(self._serials)}", integer=True)
        self._ranges[symbol] = _between(low, high)
        return symbol

    def new_float(self) -> sympy.Symbol:
        symbol = sympy.Symbol(f"d{next(self._serials)}", real=True)
        self._ranges[symbol] = ValueRanges.unknown()
        return symbol

    def symbol_for(self, size: Size) -> sympy.Symbol:
        """A new symbol that equals `size`."""
        symbol = self.new_symbol(None, None)
        if (bounds := self._bounds(size)) is not None and bounds.is_int:
            self._ranges[symbol] = bounds
        self._seen.add(sympy.Eq(size, symbol))
        return symbol

    def adopt(self, symbol: sympy.Symbol, inner: "Facts") -> None:
        """Takes over a symbol from a composite's body."""
        self._ranges[symbol] = inner._ranges[symbol]

    def knows(self, size: Size) -> bool:
        """Whether every symbol in `size` has a value in this block."""
        return not isinstance(size, sympy.Basic) or size.free_symbols <= self._ranges.keys()

    def depends_on_data(self, size: Size) -> bool:
        """Whether `size` takes more than the shapes of the inputs to compute."""
        return isinstance(size, sympy.Basic) and not size.free_symbols <= self._inputs

    def explain(self, symbol: sympy.Symbol, meaning: str | None) -> None:
        """Gives messages words for a symbol, unless they have some."""
        if meaning is not None:
            self._meanings.setdefault(symbol, meaning)

    def describe(self, condition: Any) -> str:
        """Leaves out the symbols' serial numbers, so that equal bodies stay equal."""
        symbols = sorted(condition.free_symbols, key=lambda symbol: (len(str(symbol)), str(symbol)))
        letters = {s: sympy.Symbol(f"n{i or ''}", **s.assumptions0) for i, s in enumerate(symbols)}
        text = PythonPrinter().doprint(condition.xreplace(letters))
        meanings = [f"{letters[s]} is {self._meanings[s]}" for s in symbols if s in self._meanings]
        return f"{text}, where {' and '.join(meanings)}" if meanings else str(text)

    def assume(self, condition: Any) -> None:
        """Learns a condition that has been checked, or that holds by construction."""
        self._seen.add(condition)
        if isinstance(condition, sympy.And):
            for part in condition.args:
                self.assume(part)
        elif isinstance(condition, sympy.Rel):
            for symbol in (condition.free_symbols - self._inputs) & self._ranges.keys():
                if symbol.is_integer:
                    self._narrow(symbol, condition)

    def _narrow(self, symbol: sympy.Symbol, condition: sympy.Rel) -> None:
        solved = try_solve(condition, symbol)
        if solved is None or solved[1].has(sympy.Pow):  # A division has no bounds in PyTorch.
            return
        if (limit := self._bounds(solved[1])) is None or not limit.is_int:
            return
        known, relation = self._ranges[symbol], solved[0].rel_op
        low, high = known.lower, known.upper
        if relation in (">", ">=", "=="):
            low = max(low, limit.lower + int(relation == ">"))
        if relation in ("<", "<=", "=="):
            high = min(high, limit.upper - int(relation == "<"))
        if low <= high:  # Otherwise the check always fails.
            self._ranges[symbol] = ValueRanges(low, high)

    def _bounds(self, expr: Any) -> Any:
        expr = sympy.sympify(expr)
        if not expr.free_symbols <= self._ranges.keys():
            return None
        try:
            return bound_sympy(expr, self._ranges)
        except (AssertionError, KeyError, NotImplementedError, TypeError):
            return None

    def may_overflow(self, number: Any) -> bool:
        """Where Python's ints would not. Sizes alone cannot, in a tensor that fits in memory."""
        is_large = any(abs(n) > 2**31 for n in number.atoms(sympy.Integer))
        if not is_large and self._ints.isdisjoint(number.free_symbols):
            return False
        bounds = self._bounds(number)
        return bounds is None or bounds.lower <= -(2**63) or bounds.upper >= 2**63

    def upper_bound(self, size: Size) -> int | None:
        bounds = self._bounds(size)
        return int(bounds.upper) if bounds is not None and bounds.upper.is_Integer else None

    def holds(self, condition: Any) -> bool:
        """Whether `condition` is proven for all sizes in range."""
        if isinstance(condition := of(condition), bool):
            return condition
        if condition in self._given or (condition in self._seen and not self._is_guard(condition)):
            return True
        if isinstance(condition, sympy.Rel):
            condition = condition.func(sympy.expand(condition.lhs - condition.rhs), 0)
        bounds = self._bounds(condition)
        return bounds is not None and bool(bounds.lower == sympy.true)

    def _is_guard(self, condition: Any) -> bool:
        return not self._is_conditional and condition.free_symbols <= self._inputs

    def require(self, condition: Any, rule: str | None = None) -> None:
        """Has every call checked against `condition`, unless it is proven."""
        if condition in self._seen or self.holds(condition):
            return
        condition = sympy.sympify(condition)
        if self._check is None or (self._is_guard(condition) and condition.free_symbols):
            self.required.setdefault(
                condition, f"{self.subject()}{f': {rule}' if rule else ' needs that'}"
            )
        else:
            self._check(condition, rule or f"it needs {self.describe(condition)}")
        self.assume(condition)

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


def _between(low: int | None, high: int | None) -> Any:
    return ValueRanges(-int_oo if low is None else low, int_oo if high is None else high)
