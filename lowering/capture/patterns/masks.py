"""Proves facts about what is added to attention's scores, for every size and every weight.

Weights can be replaced, so a mask that is held in a buffer is never known to be causal.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, Literal

import sympy
import torch
from torch import fx
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from lowering.capture.patterns import axes, reading
from lowering.capture.patterns.reading import argument, dtype, is_tensor, op, shape

Kind = Literal["none", "causal", "shows_a_key", "unknown"]
Index = tuple[Any, ...]  # A sympy expression for each dimension, or None for any position.

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "rsub": lambda a, b: b - a,
    "mul": operator.mul,
    "neg": operator.neg,
}
_COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
_EXACT_IN_FLOAT32 = 2**24
_NEAR, _APART = (sympy.Symbol(name, integer=True, nonnegative=True) for name in ("near", "apart"))


def hides(score: float, kind: torch.dtype) -> bool:
    """Whether a key with this much added gets no weight beside one with nothing added."""
    return score <= (-6e4 if kind == torch.float16 else -1e30)


@reading.remembered
def classify(mask: fx.Node) -> Kind:
    """`mask` is `[..., queries, keys]` in full."""
    if (values := reading.evaluated(mask)) is not None:
        seen = torch.ones(values.shape[-2:], dtype=torch.bool).tril()
        if not values.any():
            return "none"
        if not values[..., seen].any() and hides(values[..., ~seen].max().item(), dtype(mask)):
            return "causal"
        return "shows_a_key" if (values != -math.inf).any(-1).all() else "unknown"
    queries, keys = shape(mask)[-2:]

    def element(query: Any, key: Any) -> float:
        index = (*[None] * (len(shape(mask)) - 2), query, key)
        value = _Elements(mask, max(_most(queries, mask), _most(keys, mask))).at(mask, index)
        return value if isinstance(value, int | float) else math.nan

    if element(_NEAR + _APART, _NEAR) == 0:
        later = element(_NEAR, _NEAR + _APART + 1)
        return "none" if later == 0 else "causal" if hides(later, dtype(mask)) else "shows_a_key"
    has_diagonal = queries == keys and math.isfinite(element(_NEAR, _NEAR))
    return "shows_a_key" if has_diagonal else "unknown"


def _most(size: reading.Size, beside: fx.Node) -> Any:
    return reading.size_range(size, beside)[1]


class _Elements:
    """An element is a Python number, an integer expression, or None if it is not known."""

    def __init__(self, mask: fx.Node, length: Any) -> None:
        environment = mask.meta["val"].fake_mode.shape_env
        self._ranges = dict(environment.var_to_range if environment else {})
        self._ranges |= dict.fromkeys((_NEAR, _APART), ValueRanges(0, max(length - 1, 0)))
        self.at = functools.cache(self._at)

    def _operand(self, value: Any, index: Index) -> Any:
        if not is_tensor(value):
            size = reading.size_of(value)
            return size if isinstance(size, int | float | sympy.Expr) else None
        own = index[len(index) - len(shape(value)) :]
        return self.at(
            value, tuple(0 if n == 1 else i for n, i in zip(shape(value), own, strict=True))
        )

    def _at(self, node: fx.Node, index: Index) -> Any:
        if (constant := reading.scalar(node)) is not None:
            return constant
        value = self._compute(node, op(node) or "", index)
        value = int(value) if getattr(value, "is_Integer", False) else value
        if isinstance(value, float) and not (math.isfinite(value) or reading.has_floats(node)):
            return None
        if isinstance(value, int | float):
            return reading.rounded(value, dtype(node)) if dtype(node) != torch.int64 else int(value)
        return value if value is not None and self._fits(value, dtype(node)) else None

    def _fits(self, value: sympy.Expr, kind: torch.dtype) -> bool:
        if not value.is_integer or kind in (torch.int64, torch.int32):
            return bool(value.is_integer)
        bounds = bound_sympy(value, self._ranges)
        is_small = max(-bounds.lower, bounds.upper) <= _EXACT_IN_FLOAT32
        return bool(is_small) and reading.holds(kind, torch.float32)

    def _compute(self, node: fx.Node, name: str, index: Index) -> Any:
        def operand(position: int) -> Any:
            return self._operand(node.args[position], index)

        if name == "expand" or axes.is_copy(node) or reading.is_cast(node):
            return operand(0)
        if name in _ARITHMETIC and argument(node, 2, "alpha", 1) == 1:
            values = [operand(position) for position in range(len(node.args[:2]))]
            return None if None in values else _ARITHMETIC[name](*values)
        if name in _COMPARISONS:
            return self._compare(_COMPARISONS[name], operand(0), operand(1))
        if name in ("where", "masked_fill"):
            condition, *sides = (0, 1, 2) if name == "where" else (1, 2, 0)
            if isinstance(holds := operand(condition), bool):
                return operand(sides[not holds])
            return value if (value := operand(sides[0])) == operand(sides[1]) else None
        if name.startswith(("logical_", "bitwise_")) and dtype(node) == torch.bool:
            values = [operand(position) for position in range(len(node.args))]
            truths = [self._compare(operator.ne, value, 0) for value in values]
            return _logic(name.partition("_")[2], truths)
        if name in ("abs", "maximum", "minimum"):
            first = operand(0)
            second = operand(1) if name != "abs" else None if first is None else -first
            is_first = self._compare(
                operator.le if name == "minimum" else operator.ge, first, second
            )
            is_second = self._compare(
                operator.ge if name == "minimum" else operator.le, first, second
            )
            return first if is_first else second if is_second else None
        return self._move(node, name, index)

    def _move(self, node: fx.Node, name: str, index: Index) -> Any:
        source = argument(node, 0)
        if name == "arange" and index[0] is not None:
            given = [self._operand(value, ()) for value in node.args]
            start, _, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
            return None if None in (start, step) else start + index[0] * step
        if axes.is_transpose(node):
            order = axes.permutation(node)
            return self.at(source, tuple(index[order.index(axis)] for axis in range(len(order))))
        if axes.is_reshape(node) or name == "repeat":
            return self.at(source, _same_dimensions(index, shape(node), shape(source), name))
        if name in ("tril", "triu") and None not in index[-2:]:
            compare = operator.le if name == "tril" else operator.ge
            offset = self._operand(argument(node, 1, "diagonal", 0), ())
            keeps = self._compare(compare, index[-1] - index[-2], offset)
            return None if keeps is None else self.at(source, index) if keeps else 0
        if name == "slice":
            axis, start = argument(node, 1, "dim", 0), argument(node, 2, "start") or 0
            is_plain = isinstance(start, int) and start >= 0 and index[axis] is not None
            position = start + index[axis] * argument(node, 4, "step", 1) if is_plain else None
            return self.at(source, _with(index, axis, position))
        if name == "cumsum":
            anywhere = sympy.Dummy(integer=True, nonnegative=True)
            self._ranges[anywhere] = ValueRanges(0, int_oo)
            return 0 if self.at(source, _with(index, argument(node, 1), anywhere)) == 0 else None
        if name == "index" and len(argument(node, 1)) == len(shape(source)):
            positions = [tensor and self._operand(tensor, index) for tensor in argument(node, 1)]
            are_numbers = all(x and dtype(x) == torch.int64 for x in argument(node, 1))
            known = [at if self._compare(operator.ge, at, 0) else None for at in positions]
            return self.at(source, tuple(known)) if are_numbers else None
        return self._prepended(node, index) if name == "cat" else None

    def _prepended(self, node: fx.Node, index: Index) -> Any:
        """One element and then a sequence, which has a formula if that element continues it."""
        parts, axis = argument(node, 0), argument(node, 1, "dim", 0)
        is_pair = len(parts) == 2 and all(len(shape(x)) == len(index) for x in parts)
        if not is_pair or shape(parts[0])[axis] != 1 or index[axis] is None:
            return None
        first = self.at(parts[0], _with(index, axis, 0))
        if first is None or first != self.at(parts[1], _with(index, axis, -1)):
            return None
        return self.at(parts[1], _with(index, axis, index[axis] - 1))

    def _compare(self, compare: Callable[[Any, Any], Any], a: Any, b: Any) -> bool | None:
        if a is None or b is None:
            return None
        if isinstance(a, int | float) and isinstance(b, int | float):
            return bool(compare(a, b))
        if not (difference := sympy.expand(a - b)).is_integer:
            return None
        bounds = bound_sympy(difference, self._ranges)
        cases = bounds.lower, bounds.upper, min(max(0, bounds.lower), bounds.upper)
        answers = {bool(compare(case, 0)) for case in cases}
        return answers.pop() if len(answers) == 1 else None


def _logic(name: str, truths: list[bool | None]) -> bool | None:
    deciding = {"and": False, "or": True}.get(name)
    if deciding is not None and deciding in truths:
        return deciding
    if None in truths:
        return None
    return {"and": True, "or": False, "not": not truths[0], "xor": len(set(truths)) > 1}.get(name)


def _with(index: Index, axis: int, position: Any) -> Index:
    axis %= len(index)
    return (*index[:axis], position, *index[axis + 1 :])


def _same_dimensions(index: Index, sizes: reading.Shape, before: reading.Shape, name: str) -> Index:
    """The index before a reshape or a repetition, for the last dimensions that it left alone."""
    if name == "repeat":
        triples = zip(index[::-1], sizes[::-1], before[::-1], strict=False)
        return tuple(0 if old == 1 else i if new == old else None for i, new, old in triples)[::-1]
    pending = [(i, size) for i, size in zip(index, sizes, strict=True) if size != 1]
    found = []
    for size in reversed(before):
        if size != 1 and not (pending and pending[-1][1] == size):
            pending = []
        found.append(0 if size == 1 else pending.pop()[0] if pending else None)
    return tuple(reversed(found))
