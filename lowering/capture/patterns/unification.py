"""Matches a traced function against a model's nodes, whatever the order of sums and products."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from lowering.capture.graphs.nodes import named_arguments
from lowering.capture.patterns import axes, reading
from lowering.capture.patterns.formulas import POWERS
from lowering.capture.patterns.reading import argument, dtype, is_tensor, op, scalar, shape

Bound = dict[Any, Any]  # A model's node for each placeholder, and a number for each setting.
_Items = tuple[tuple[fx.Node, float], ...]  # Terms with their signs, or factors with exponents.

_SUMS = ("add", "sub", "rsub")
_TOLERANCE = 1e-7  # A constant may have been rounded to float32.
_MOST_GROUPINGS = 64


def loosely(template: fx.Node, node: fx.Node, stand_ins: Mapping[str, float]) -> Iterator[Bound]:
    """By the ops alone. Also reads the settings that the template has `stand_ins` for."""
    return _Unifier(stand_ins, is_exact=False).unify(template, node, {})


def exactly(template: fx.Node, node: fx.Node, bound: Bound) -> bool:
    return next(_Unifier({}, is_exact=True).unify(template, node, bound), None) is not None


def may_be(template: fx.Node, node: fx.Node) -> bool:
    return _family(_plain(template)) == _family(node)


def _family(node: fx.Node) -> str | None:
    if _sum_parts(node):
        return "+"
    if _product_parts(node):
        return "*"
    return (
        "reshape" if axes.is_reshape(node) else "transpose" if axes.is_transpose(node) else op(node)
    )


def _plain(node: fx.Node) -> fx.Node:
    while axes.is_copy(node):
        node = argument(node, 0)
    return node


def _sum_parts(node: fx.Node) -> list[tuple[Any, float]]:
    alpha = scalar(argument(node, 2, "alpha", 1)) if op(node) in _SUMS else None
    if alpha is None or not all(is_tensor(x) or scalar(x) is not None for x in node.args):
        return []
    first, second = node.args[:2][:: -1 if op(node) == "rsub" else 1]
    return [(first, 1), (second, alpha if op(node) == "add" else -alpha)]


def _product_parts(node: fx.Node) -> list[tuple[Any, float]]:
    name = op(node)
    is_plain = all(is_tensor(x) or _is_size(x) or scalar(x) is not None for x in node.args)
    if name in ("mul", "div") and is_plain and not node.kwargs:
        return [(node.args[0], 1), (node.args[1], 1 if name == "mul" else -1)]
    if name == "neg":
        return [(node.args[0], 1), (-1, 1)]
    power = POWERS.get(name or "") or (scalar(node.args[1]) if name == "pow" else None)
    return [(node.args[0], power)] if power and is_tensor(node.args[0]) else []


@dataclass(frozen=True)
class _Grouping:
    """A sum or a product, with some of those inside it multiplied out."""

    is_sum: bool
    constant: float
    items: _Items

    def opened(self, position: int) -> "_Grouping | None":
        node, outer = self.items[position]
        parts = _sum_parts(node) if self.is_sum else _product_parts(node)
        # The root of a product is not the product of roots, where factors are negative.
        if not parts or not (self.is_sum or float(outer).is_integer()):
            return None
        constant, items = self.constant, [*self.items[:position], *self.items[position + 1 :]]
        for part, inner in parts:
            if (number := scalar(part)) is None:
                # A square is two factors, which two operands may stand for.
                count = 1 if self.is_sum or abs(inner) not in (2, 3) else int(abs(inner))
                items += [(_plain(part), outer * inner / count)] * count
            elif self.is_sum:
                constant += number * outer * inner
            elif number:
                constant *= number ** (outer * inner)
            else:
                return None
        return _Grouping(self.is_sum, constant, tuple(sorted(items)))

    def all(self) -> list["_Grouping"]:
        """This one first, and the one with nothing left to open last."""
        found = [self]
        for grouping in found:
            more = map(grouping.opened, range(len(grouping.items)))
            found += [x for x in dict.fromkeys(more) if x and x not in found]
            if len(found) > _MOST_GROUPINGS:
                break
        return found

    def flattened(self) -> "_Grouping":
        more = next(filter(None, map(self.opened, range(len(self.items)))), None)
        return more.flattened() if more else self


@dataclass(frozen=True)
class _Unifier:
    stand_ins: Mapping[str, float]
    is_exact: bool

    def unify(
        self, template: fx.Node, node: fx.Node, bound: Bound, sign: float = 1
    ) -> Iterator[Bound]:
        """Each way in which `template` is `sign` times `node`."""
        template, node = _plain(template), _plain(node)
        if _is_size(template) or _is_size(node):
            is_same = _is_size(template) and _is_size(node) and _sizes(template) == _sizes(node)
            yield from [bound] * (is_same and sign == 1)
            return
        family = _family(template)
        if self.is_exact and (shape(template), dtype(template)) != (shape(node), dtype(node)):
            return
        if family == "+" and sign == 1:
            yield from self._groups(_Grouping(True, 0, ((template, 1),)), node, bound, 0)
        elif family == "*" or sign != 1:
            yield from self._groups(_Grouping(False, 1, ((template, 1),)), node, bound, sign)
        elif _constant(template) is not None:
            yield from self._value(template, node, bound)
        elif template.op == "placeholder":
            if bound.get(template, node) is node:
                yield {**bound, template: node}
        elif family == _family(node) and family is not None:
            yield from self._values(_arguments(template), _arguments(node), bound)

    def _groups(self, own: _Grouping, node: fx.Node, bound: Bound, start: float) -> Iterator[Bound]:
        own = own.flattened()
        for other in _Grouping(own.is_sum, start, ((node, 1),)).all():
            # The example's sizes are constants, where the model's may be dynamic.
            items = tuple(x for x in other.items if self.is_exact or not _is_size(x[0]))
            if len(items) == len(own.items):
                for more in self._number(own.constant, other.constant, bound):
                    yield from self._items(own.is_sum, own.items, items, more)

    def _items(self, is_sum: bool, own: _Items, others: _Items, bound: Bound) -> Iterator[Bound]:
        if not own:
            yield bound
            return
        (template, wanted), rest = own[0], own[1:]
        for position, (node, given) in enumerate(others):
            if is_sum and wanted:
                matches = self.unify(template, node, bound, given / wanted)
            else:
                agreeing = self._number(wanted, given, bound, is_needed=True)
                matches = (more for x in agreeing for more in self.unify(template, node, x))
            for more in matches:
                yield from self._items(
                    is_sum, rest, others[:position] + others[position + 1 :], more
                )

    def _values(self, own: Sequence[Any], others: Sequence[Any], bound: Bound) -> Iterator[Bound]:
        if len(own) != len(others):
            return
        if not own:
            yield bound
            return
        for more in self._value(own[0], others[0], bound):
            yield from self._values(own[1:], others[1:], more)

    def _value(self, own: Any, other: Any, bound: Bound) -> Iterator[Bound]:
        numbers = scalar(own), scalar(other)
        if numbers[0] is not None and numbers[1] is not None:
            yield from self._number(numbers[0], numbers[1], bound)
        elif (values := _constant(own)) is not None:
            others = _constant(other)
            yield from [bound] * (others is not None and values.tolist() == others.tolist())
        elif is_tensor(own) and is_tensor(other):
            yield from self.unify(own, other, bound)
        elif _is_tuple(own) and _is_tuple(other):
            if op(own) == op(other):
                yield from self._values(_arguments(own), _arguments(other), bound)
        elif isinstance(own, list | tuple) and any(map(is_tensor, own)):
            yield from self._values(own, other, bound) if isinstance(other, list | tuple) else ()
        elif is_tensor(own) or is_tensor(other):
            return
        elif not self.is_exact or _sizes(own) == _sizes(other):
            yield bound

    def _number(
        self, own: float, other: float, bound: Bound, *, is_needed: bool = False
    ) -> Iterator[Bound]:
        for name, stand_in in self.stand_ins.items():
            for sign, power in ((1, 1), (-1, 1), (1, -1), (-1, -1)):
                if math.isclose(own, sign * stand_in**power) and (other or power == 1):
                    yield {**bound, name: float(sign * other) ** power}
                    return
        if math.isclose(own, other, rel_tol=_TOLERANCE) or not (self.is_exact or is_needed):
            yield bound


def _is_size(value: Any) -> bool:
    return isinstance(value, fx.Node) and isinstance(value.meta.get("val"), torch.SymInt)


def _is_tuple(value: Any) -> bool:
    return isinstance(value, fx.Node) and isinstance(value.meta.get("val"), tuple | list)


def _constant(value: Any) -> Any:
    return reading.evaluated(value) if is_tensor(value) else None


def _sizes(value: Any) -> Any:
    return list(map(_sizes, value)) if isinstance(value, list | tuple) else reading.size_of(value)


def _arguments(node: fx.Node) -> list[Any]:
    """What decides its result, beside the shape and the dtype of that."""
    if axes.is_reshape(node) or reading.is_cast(node) or op(node) == "expand":
        return [node.args[0]]
    if axes.is_transpose(node):
        return [node.args[0], axes.permutation(node)]
    if op(node) == "getitem":
        return list(node.args)
    given = named_arguments(node)
    rank = len(shape(operands[0])) if (operands := reading.operands(node)) else 0
    for name in given.keys() & {"dim", "dims"} if rank else ():
        dims = given[name]
        given[name] = dims % rank if isinstance(dims, int) else dims and [x % rank for x in dims]
    return [
        value for name, value in given.items() if name not in ("device", "pin_memory", "layout")
    ]
