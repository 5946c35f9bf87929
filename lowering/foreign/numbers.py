"""Reads the integer tensors from which a foreign module computes its shapes, as formulas.

What has no formula becomes a symbol for the value at run time. That is as right, but is checked
only once the call runs.
"""

import contextlib
import functools
import operator
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sympy
import torch
from torch.utils._sympy import functions
from torch_mlir import ir

from lowering.foreign.values import Value
from lowering.stablehlo import blocks, folding, hlo, kinds, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.inference.arithmetic import floor_divide
from lowering.stablehlo.registry import Refusal
from lowering.stablehlo.sizes import Size

_DEEPEST, _MOST_ENTRIES = 60, 256
_SIZE_TYPES = ("i32", "i64")
_RELATIONS = {name.upper(): getattr(sympy, name) for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge")}
_FLOOR_DIVISION = (
    "select(and(NE(sign(a),sign(b)),NE(remainder(a,b),0)),subtract(divide(a,b),1),divide(a,b))"
)


class _NoFormula(Exception):
    pass


class Numbers:
    def __init__(self, builder: Builder, translated: Callable[[ir.Value], Value]) -> None:
        self._builder, self._translated = builder, translated
        self._known: ChainMap[ir.Value, np.ndarray] = ChainMap()

    @contextlib.contextmanager
    def in_region(self) -> Iterator[None]:
        """What is learnt there does not hold outside."""
        outer, self._known = self._known, self._known.new_child()
        try:
            yield
        finally:
            self._known = outer

    def of(self, value: ir.Value, depth: int = 0) -> np.ndarray:
        """An array of sizes, or of conditions for booleans."""
        if value not in self._known:
            shape = self._translated(value).shape
            if not sizes.is_static(shape) or sizes.product(shape) > _MOST_ENTRIES:
                raise Refusal(f"it takes sizes from a {value.type}", "give each as a scalar")
            try:
                found = self._derive(value, shape, depth + 1)
            except (_NoFormula, Refusal):
                found = self._read(value)
            entries = [sizes.of(x) for x in np.array(found, object).reshape(-1)]
            self._known[value] = np.array(entries, object).reshape(shape)
        return self._known[value]

    def _read(self, value: ir.Value) -> Any:
        x = self._translated(value)
        with folding.constants() as constants:
            if (known := constants.of(x.value)) is not None:
                return known.tolist()
        count = sizes.product(x.shape)
        scalars = [hlo.narrow(x.reshape([count]), 0, i, 1).reshape(()) for i in range(count)]
        symbols = [self._builder.size_from(scalar, None) for scalar in scalars]
        return [sympy.Ne(symbol, 0) for symbol in symbols] if x.dtype == torch.bool else symbols

    def _derive(self, value: ir.Value, shape: sizes.Shape, depth: int) -> Any:
        kind, op = kinds.producer(value)
        if kind == "get_dimension_size":
            return self._translated(op.operands[0]).shape[op.attributes["dimension"].value]
        is_known = kind in (
            "reshape",
            "concatenate",
            "slice",
            "broadcast_in_dim",
            *self._arithmetic,
        )
        if not is_known or depth > _DEEPEST:
            raise _NoFormula
        types = {str(x.type.element_type) for x in (value, *op.operands)}
        if not types <= {*_SIZE_TYPES, "i1"} or ("i1" in types) != (kind in _ON_BOOLEANS):
            raise _NoFormula
        if kind == "select" and (pair := _floor_division(op)):
            return _each(self._floor_divide, *(self.of(x, depth) for x in pair))
        operands = [self.of(x, depth) for x in op.operands]
        if kind == "concatenate":
            return np.concatenate(operands, op.attributes["dimension"].value)
        if kind == "slice":
            bounds = (op.attributes[x] for x in ("start_indices", "limit_indices", "strides"))
            return operands[0][tuple(map(slice, *bounds))]
        if kind == "broadcast_in_dim" and operands[0].size != 1:
            raise _NoFormula
        if kind in ("reshape", "broadcast_in_dim"):
            return np.resize(operands[0], shape)
        if kind in ("and", "or", "not") and len(types) > 1:
            raise _NoFormula
        how = [_direction(op)] if kind == "compare" else []
        return _each(functools.partial(self._arithmetic[kind], *how), *operands)

    @functools.cached_property
    def _arithmetic(self) -> dict[str, Callable[..., Any]]:
        return {
            "abs": lambda a: self._maximum(a, -a),
            "add": operator.add,
            "and": sympy.And,
            "clamp": lambda low, a, high: self._minimum(self._maximum(a, low), high),
            "compare": self._compare,
            "convert": lambda a: a,
            "divide": lambda a, b: self._floor_divide(self._natural(a), b),
            "maximum": self._maximum,
            "minimum": self._minimum,
            "multiply": lambda a, b: sympy.expand(a * b),
            "negate": operator.neg,
            "not": sympy.Not,
            "or": sympy.Or,
            "remainder": self._remainder,
            "select": lambda flag, a, b: a if a == b or self._decided(flag) else b,
            "subtract": operator.sub,
        }

    def _maximum(self, a: Size, b: Size) -> Size:
        return self._builder.facts.maximum(a, b)

    def _minimum(self, a: Size, b: Size) -> Size:
        return self._builder.facts.minimum(a, b)

    def _natural(self, a: Size) -> Size:
        """StableHLO truncates, which is the floor only from zero up."""
        if not self._builder.facts.holds(a >= 0):
            raise _NoFormula
        return a

    def _floor_divide(self, a: Size, b: Size) -> Size:
        self._natural(b - 1)
        return floor_divide(a, b)

    def _remainder(self, a: Size, b: Size) -> Size:
        rest = sympy.expand(a - b * self._floor_divide(self._natural(a), b))
        return functions.Mod(a, b) if rest.free_symbols else rest

    def _compare(self, direction: str, a: Any, b: Any) -> Any:
        if not all(type(x) is int or isinstance(x, sympy.Expr) for x in (a, b)):
            if direction not in ("EQ", "NE"):
                raise _NoFormula
            return sympy.Xor(a, b) if direction == "NE" else sympy.Not(sympy.Xor(a, b))
        condition = _RELATIONS[direction](a, b)
        with contextlib.suppress(_NoFormula):
            return self._decided(condition)
        return condition

    def _decided(self, condition: Any) -> bool:
        for answer, claim in ((True, condition), (False, sympy.Not(condition))):
            if self._builder.facts.holds(claim):
                return answer
        raise _NoFormula


_ON_BOOLEANS = ("and", "or", "not", "compare", "select")


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> list[Any]:
    return [
        function(*row) for row in zip(*(x.flat for x in np.broadcast_arrays(*arrays)), strict=True)
    ]


def _direction(compare: ir.Operation) -> str:
    return str(stablehlo.ComparisonDirectionAttr(compare.attributes["comparison_direction"]).value)


def _floor_division(select: ir.Operation) -> list[ir.Value]:
    """The two operands, if this is how JAX rounds a quotient down."""
    kind, quotient = kinds.producer(select.operands[2])
    if kind != "divide":
        return []
    names = dict(zip(quotient.operands, "ab", strict=True))

    def spell(value: ir.Value, depth: int, is_literal: bool = False) -> str:
        kind, op = kinds.producer(value)
        if is_literal and not value.type.rank and (one := blocks.constant_value(value)) is not None:
            return str(np.array(one))
        if value in names or op is None or not depth:
            return names.get(value, "?")
        name = _direction(op) if kind == "compare" else kind
        has_literal = kind in ("compare", "subtract")
        return f"{name}({','.join(spell(x, depth - 1, has_literal) for x in op.operands)})"

    is_plain = all(str(x.type.element_type) in _SIZE_TYPES for x in names)
    return (
        list(quotient.operands) if is_plain and spell(select.result, 4) == _FLOOR_DIVISION else []
    )
