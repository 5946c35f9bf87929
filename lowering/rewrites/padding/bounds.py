"""How large the integers in a function can be, provided that its checks hold."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import sympy
from torch_mlir import ir

from lowering.stablehlo import kinds
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.inference.shapes import Shapes, may_hold_sizes

Integer = Any  # An int, or a value of the function.


class Interval(NamedTuple):
    low: Any = -math.inf
    high: Any = math.inf

    def meet(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def join(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def plus(self, other: "Interval") -> "Interval":
        return Interval(self.low + other.low, self.high + other.high)

    def times(self, other: "Interval") -> "Interval":
        corners = [a * b if a and b else 0 for a in self for b in other]
        return Interval(min(corners), max(corners))

    def negated(self) -> "Interval":
        return Interval(-self.high, -self.low)


def exactly(number: int) -> Interval:
    return Interval(number, number)


def _quotient(a: Interval, b: Interval) -> Interval:
    if b.low < 1:
        return Interval()
    return Interval(min(a.low, 0), a.high if math.isinf(a.high) else max(a.high, 0) // b.low)


_ARITHMETIC: dict[str, Callable[..., Interval]] = {
    "add": Interval.plus,
    "subtract": lambda a, b: a.plus(b.negated()),
    "multiply": Interval.times,
    "negate": Interval.negated,
    "divide": _quotient,
    "maximum": lambda a, b: Interval(max(a.low, b.low), max(a.high, b.high)),
    "minimum": lambda a, b: Interval(min(a.low, b.low), min(a.high, b.high)),
    "remainder": lambda a, b: Interval(min(a.low, 0), b.high - 1) if b.low > 0 else Interval(),
    "select": lambda _, a, b: a.join(b),
    "concatenate": lambda *parts: functools.reduce(Interval.join, parts),
}
# Their elements are those of their first operand.
_MOVES = (
    *("convert", "reshape", "dynamic_reshape", "transpose", "gather", "dynamic_gather"),
    *("slice", "dynamic_slice", "real_dynamic_slice"),
    *("broadcast_in_dim", "dynamic_broadcast_in_dim"),
)
# What a comparison says of the difference of its operands.
_DIFFERENCES = {
    "LE": Interval(high=0),
    "LT": Interval(high=-1),
    "GE": Interval(low=0),
    "GT": Interval(low=1),
    "EQ": exactly(0),
}


class Bounds:
    """`dimension` tells what is known so far of a tensor's size along an axis.

    What is learnt is kept by formula, since one size is often computed in two ways.
    """

    def __init__(self, dimension: Callable[[ir.Value, int], Interval]) -> None:
        self._dimension = dimension
        self._shapes = Shapes()
        self._others: dict[ir.Value, sympy.Expr] = defaultdict(sympy.Dummy)
        self._learnt: dict[sympy.Expr, Interval] = {}
        self._intervals: dict[ir.Value, Interval] = {}

    @contextlib.contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        """A check holds in the whole of its block, even before it."""
        outer = dict(self._learnt)
        for op in block.operations:
            if kinds.is_check(op.operation):
                self._assume(op.operands[0])
        try:
            yield
        finally:
            self._learnt, self._intervals = outer, {}

    def of(self, number: Integer, minus: Integer = 0) -> Interval:
        difference = self._interval(number).plus(self._interval(minus).negated())
        return difference.meet(self._recall(self._formula(number) - self._formula(minus)))

    def learn(self, number: Integer, minus: Integer, interval: Interval) -> None:
        offset, rest = (self._formula(number) - self._formula(minus)).as_coeff_Add()
        shifted = interval.plus(exactly(-int(offset)))
        for key, known in ((rest, shifted), (-rest, shifted.negated())):
            self._learnt[key] = known.meet(self._learnt.get(key, Interval()))
        self._intervals = {}

    def _assume(self, condition: ir.Value) -> None:
        name, op = kinds.producer(condition)
        if name == "and":
            for part in op.operands:
                self._assume(part)
        elif name == "compare" and _bits(op.operands[0]):
            direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"])
            a, b = op.operands
            self.learn(a, b, _DIFFERENCES.get(direction.value, Interval()))

    def _recall(self, formula: sympy.Expr) -> Interval:
        offset, rest = formula.as_coeff_Add()
        known = exactly(0) if rest == 0 else self._learnt.get(rest, Interval())
        return known.plus(exactly(int(offset)))

    def _formula(self, number: Integer) -> sympy.Expr:
        if isinstance(number, int):
            return sympy.Integer(number)
        if number.type.rank == 0 and may_hold_sizes(number):
            return sympy.sympify(self._shapes.entries(number)[0])
        return self._others[number]

    def _interval(self, number: Integer) -> Interval:
        if isinstance(number, int):
            return exactly(number)
        if number not in self._intervals:
            found, bits = self._derive(number) if _bits(number) else Interval(), _bits(number)
            if bits == 1:
                found = Interval(0, 1)
            elif bits < 32 and not 0 <= found.low <= found.high < 2 ** (bits - 1):
                found = Interval()  # It may have wrapped.
            self._intervals[number] = found.meet(self._recall(self._formula(number)))
        return self._intervals[number]

    def _derive(self, value: ir.Value) -> Interval:
        name, op = kinds.producer(value)
        if name == "constant" and _bits(value) > 1 and 0 not in value.type.shape:
            numbers = np.array(op.attributes["value"])
            return Interval(int(numbers.min()), int(numbers.max()))
        if name in _MOVES:
            return self._interval(op.operands[0])
        if name in _ARITHMETIC:
            return _ARITHMETIC[name](*map(self._interval, op.operands))
        if name == "get_dimension_size":
            return self._dimension(op.operands[0], op.attributes["dimension"].value)
        if name == "reduce":
            return self._sum(op)
        return Interval()

    def _sum(self, op: ir.Operation) -> Interval:
        if op.regions[0].blocks[0].operations[0].name != "stablehlo.add":
            return Interval()
        total = self._interval(op.operands[0])
        for axis in op.attributes["dimensions"]:
            total = total.times(self._dimension(op.operands[0], axis))
        return total.plus(self._interval(op.operands[1]))


def _bits(value: ir.Value) -> int:
    """The width of its integers, or 0 for floats."""
    element = value.type.element_type
    return int(element.width) if isinstance(element, ir.IntegerType) else 0
