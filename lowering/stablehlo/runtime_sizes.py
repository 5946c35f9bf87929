"""Computes symbolic numbers at run time, from the shapes of a function's arguments."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import sympy
import torch

from lowering.calling.symbolic import linear_form
from lowering.stablehlo import attributes, sizes
from lowering.stablehlo.registry import Refusal
from lowering.stablehlo.tensor import Tensor, compare, elementwise, floor_divide, modulo, where

if TYPE_CHECKING:
    from lowering.stablehlo.builder import Builder

# Keyed by class name, which covers both sympy's functions and PyTorch's variants of them.
_FOLDS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": Tensor.maximum,
    "Min": Tensor.minimum,
    "And": operator.and_,
    "Or": operator.or_,
}
_OVERFLOWS = "an int needs more than 64 bits; take a remainder earlier, or pass the result in"
_COMPARISONS = {"==": "EQ", "!=": "NE", "<": "LT", "<=": "LE", ">": "GT", ">=": "GE"}
_FUNCTIONS = {"sqrt": "sqrt", "sin": "sine", "cos": "cosine", "tan": "tan", "tanh": "tanh"}
_ON_FLOATS: dict[str, Callable[..., Tensor]] = {
    "ToFloat": lambda x: x,
    "IntTrueDiv": operator.truediv,
    "FloatTrueDiv": operator.truediv,
    "FloatPow": lambda x, y: elementwise("power", x, y),
    **{
        f"OpaqueUnaryFn_{name}": operator.methodcaller("apply", op)
        for name, op in _FUNCTIONS.items()
    },
    "TruncToInt": lambda x: x.to(torch.int64),
    "FloorToInt": lambda x: x.apply("floor").to(torch.int64),
    "CeilToInt": lambda x: x.apply("ceil").to(torch.int64),
    "RoundToInt": lambda x: x.apply("round_nearest_even").to(torch.int64),
}


class RuntimeSizes:
    """Gives each expression one 0-d tensor: i64, f64 or i1."""

    def __init__(self, builder: "Builder") -> None:
        self._builder = builder
        # How a composite's body gets a size that does not follow from its operands.
        self.ask_caller: Callable[[sympy.Symbol], Tensor] | None = None
        self._values: dict[Any, Tensor] = {}
        self._dimensions: dict[Any, tuple[Tensor, int]] = {}

    def fork(self) -> "RuntimeSizes":
        """The numbers of a nested block, which sees those computed so far and keeps its own."""
        inner = copy.copy(self)
        inner._values, inner._dimensions = dict(self._values), dict(self._dimensions)
        return inner

    def add_argument(self, argument: Tensor) -> None:
        for axis, size in enumerate(argument.shape):
            if not isinstance(size, int):
                self._dimensions.setdefault(size, (argument, axis))

    def add_number(self, expr: Any, value: Tensor) -> None:
        self._values.setdefault(expr, value)

    def value(self, expr: Any) -> Tensor:
        if isinstance(number := sizes.of(expr), bool | int | float):
            dtype = {bool: torch.bool, int: torch.int64, float: torch.float64}[type(number)]
            return self._builder.tensor(number, dtype)
        if expr not in self._values:
            self._values[expr] = self._compute(expr)
        return self._values[expr]

    def _compute(self, expr: Any) -> Tensor:
        if expr in self._dimensions:
            argument, axis = self._dimensions[expr]
            return self._builder.emit(
                "get_dimension_size",
                [argument],
                (),
                torch.int32,
                dimension=attributes.integer(axis),
            ).to(torch.int64)
        if self.ask_caller is not None and isinstance(expr, sympy.Expr) and expr.is_integer:
            # Sympy flattens `size - 1`, which hides a size that is itself a sum.
            for size in self._dimensions:
                if size.is_Add and (offset := expr - size).is_Integer:
                    return self.value(size) + int(offset)
        if expr.is_Symbol:
            return self._solve(expr)
        if (exact := sizes.without_floats(expr)) is not expr:
            return self.value(exact)
        if expr.is_Rational:
            return self.value(float(expr))
        if isinstance(expr, sympy.Piecewise):
            *cases, (last, _) = expr.args
            result = self.value(last)
            for value, condition in reversed(cases):
                result = where(self.value(condition), self.value(value), result)
            return result
        return self._apply(expr, [self.value(argument) for argument in expr.args])

    def _apply(self, expr: Any, operands: list[Tensor]) -> Tensor:
        kind = type(expr).__name__
        if kind in _ON_FLOATS or any(x.dtype == torch.float64 for x in operands):
            operands = [operand.to(torch.float64) for operand in operands]
        if kind in _ON_FLOATS:
            return _ON_FLOATS[kind](*operands)
        if kind in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] > 0:
            kind, operands = "Mul", [operands[0]] * int(expr.args[1])
        if kind in ("Add", "Mul") and expr.is_integer and self._builder.facts.may_overflow(expr):
            rough = functools.reduce(_FOLDS[kind], [x.to(torch.float64) for x in operands])
            self._builder.check(
                abs(rough) < 2.0**63, f"{self._builder.subject or 'the model'}: {_OVERFLOWS}"
            )
        if kind in _FOLDS:
            return functools.reduce(_FOLDS[kind], operands)
        if isinstance(expr, sympy.Rel):
            return compare(_COMPARISONS[expr.rel_op], *operands)
        if kind == "ITE":
            return where(*operands)
        if kind == "Not":
            return ~operands[0]
        if kind == "Abs":
            return operands[0].apply("abs")
        if kind in ("FloorDiv", "CleanDiv", "Mod", "PythonMod") and expr.is_integer:
            a, b = operands
            facts = self._builder.facts
            facts.require(sympy.Ne(expr.args[1], 0))
            is_natural = facts.holds(expr.args[0] >= 0) and facts.holds(expr.args[1] > 0)
            if kind.endswith("Div"):
                return a / b if is_natural else floor_divide(a, b)
            return elementwise("remainder", a, b) if is_natural else modulo(a, b)
        raise Refusal(f"the size {expr} cannot be computed at run time", "make that size static")

    def _solve(self, symbol: sympy.Symbol) -> Tensor:
        for size in self._dimensions:
            form = linear_form(size)
            if form is not None and form[0] == symbol:
                _, scale, offset = form
                value = self.value(size) - offset if offset else self.value(size)
                return value if scale == 1 else value / scale
        if self.ask_caller is not None:
            return self.ask_caller(symbol)
        raise Refusal(
            "it needs a size that does not follow from the shapes of its inputs",
            "pass that size as the dimension of a tensor",
        )
