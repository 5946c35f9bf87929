"""Writes the nodes after a tensor as formulas in that tensor."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from lowering.capture.graphs.nodes import named_arguments
from lowering.capture.patterns import algebra, axes, reading
from lowering.capture.patterns.algebra import Opaque, Other, Sum
from lowering.capture.patterns.axes import Labels
from lowering.capture.patterns.reading import argument, dtype, is_tensor, op, shape

POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
_FUNCTIONS = ("abs", "erf", "erfc", "exp", "sigmoid", "tanh")
_FLOORS = ("relu", "clamp", "clamp_min")
_ARITHMETIC = ("add", "sub", "rsub", "mul", "div", "neg", "pow", *POWERS, *_FUNCTIONS, *_FLOORS)
_MOMENTS = ("var", "std", "var_mean", "std_mean")
REDUCTIONS = ("mean", "sum", "amax", "max", "linalg_vector_norm", *_MOMENTS)
_FURTHEST_BACK = 12  # Nodes that are tried as a pattern's input.
_FURTHEST_ON = 16  # Nodes that are tried as its result.


@dataclass(frozen=True)
class Formula:
    """The precisions are in bytes."""

    value: Sum
    labels: Labels  # In the input's axes. A dimension that does not follow one has no digits.
    widest: int = 4
    rounding: int = 8  # The narrowest so far.
    inner_rounding: int = 8  # The narrowest before the last.
    is_widened: bool = False  # Since the last rounding, which the dtype then does not show.

    @property
    def is_stepwise(self) -> bool:
        """Whether it rounds on the way, where one op would not."""
        return self.inner_rounding < self.widest


def is_algebraic(node: fx.Node) -> bool:
    is_known = op(node) in (*_ARITHMETIC, *REDUCTIONS, "expand", "getitem")
    return is_known or reading.is_cast(node) or axes.is_view(node)


def inputs_before(anchor: fx.Node) -> Iterator[fx.Node]:
    """The tensors that `anchor` may be a function of, nearest first."""
    pending, seen = [anchor], {anchor}
    while pending and len(seen) < _FURTHEST_BACK:
        node = max(pending)
        pending.remove(node)
        if node is not anchor and reading.has_floats(node) and not reading.widens(node):
            yield node
        for source in node.all_input_nodes if is_algebraic(node) else ():
            is_data = isinstance(source.meta.get("val"), torch.Tensor | tuple | list)
            if source not in seen and is_data and reading.scalar(source) is None:
                seen.add(source)
                pending.append(source)


class Formulas:
    """With `opens_factors`, a constant is taken out of another tensor, as in `0.5 * up`."""

    def __init__(self, x: fx.Node, *, opens_factors: bool = False) -> None:
        self.has_rounded_constant, self._opens_factors = False, opens_factors
        self.x, self.frame = x, axes.frame(shape(x))
        self.input = algebra.atom(algebra.Input(frozenset(d.axis for d in axes.flat(self.frame))))
        self._known: dict[fx.Node, Formula | None] = {x: Formula(self.input, self.frame)}

    def of(self, node: fx.Node) -> Formula | None:
        """`None` if the node does not follow from the input by algebra."""
        if node not in self._known:
            is_candidate = is_tensor(node) and node > self.x and is_algebraic(node)
            try:
                self._known[node] = self._derive(node) if is_candidate else None
            except (Opaque, OverflowError):
                self._known[node] = None
        return self._known[node]

    def after(self, anchor: fx.Node) -> Iterator[tuple[fx.Node, Formula]]:
        """The nodes from `anchor` on that have an element for each of the input's."""
        pending, seen = [anchor], {anchor}
        while pending and len(seen) < _FURTHEST_ON:
            if (formula := self.of(node := heapq.heappop(pending))) is None:
                continue
            is_whole = set(axes.flat(formula.labels)) == set(axes.flat(self.frame))
            if is_whole and not formula.is_widened and axes.fill(formula.labels, shape(node)):
                yield node, formula
            for reader in set(reading.readers(node)) - seen:
                seen.add(reader)
                heapq.heappush(pending, reader)

    def _derive(self, node: fx.Node) -> Formula | None:
        if not reading.has_floats(node):
            return None
        if op(node) in _ARITHMETIC:
            return self._arithmetic(node)
        call, item = node.args[:2] if op(node) == "getitem" else (node, 0)
        assert isinstance(call, fx.Node) and isinstance(item, int)
        if op(node) == "getitem" and op(call) not in REDUCTIONS:
            return None
        if (source := self.of(argument(call, 0))) is None:
            return None
        if axes.is_copy(node):
            return source
        if reading.widens(node):
            return replace(source, is_widened=True)
        if reading.is_cast(node):
            return _computed(node, source.value, source.labels, [source])
        if op(node) == "expand":
            return replace(source, labels=_padded(source.labels, len(shape(node))))
        # Other tensors broadcast by position, which these ops would change.
        if any(isinstance(atom, Other) for atom in _leaves(source.value)):
            return None
        if op(call) in REDUCTIONS:
            return self._reduction(node, call, item, source)
        labels = axes.forward(node, source.labels)
        return None if labels is None else replace(source, labels=labels)

    def _arithmetic(self, node: fx.Node) -> Formula | None:
        sources = [x for x in map(self.of, reading.operands(node)) if x is not None]
        if not sources or node.kwargs.get("rounding_mode"):
            return None
        labels = []
        for column in zip(*(_padded(x.labels, len(shape(node))) for x in sources), strict=True):
            given = {label for label in column if label}
            if len(given) > 1:
                return None
            labels.append(given.pop() if given else ())
        for axis in {digit.axis for digit in axes.flat(labels)}:
            if all(_along(axis, labels) != _along(axis, x.labels) for x in sources):
                return None  # The operands have it in different dimensions.
        return _computed(node, self._apply(node), tuple(labels), sources)

    def _apply(self, node: fx.Node) -> Sum:
        name, first = op(node) or "", self._operand(node.args[0])
        if name in _FUNCTIONS:
            return algebra.call(name, first)
        if name in _FLOORS:
            # A variance is below 0 only by rounding.
            limits = (
                (0, None)
                if name == "relu"
                else (argument(node, 1, "min"), argument(node, 2, "max"))
            )
            if limits != (0, None) or not algebra.is_variance(first):
                raise Opaque
            return first
        if name == "neg":
            return first * -1
        if name in POWERS or name == "pow":
            if (exponent := POWERS.get(name) or reading.scalar(node.args[1])) is None:
                raise Opaque
            return first**exponent
        second = self._operand(node.args[1])
        if name in ("mul", "div"):
            if not first.terms:
                raise Opaque
            return first * (second if name == "mul" else second**-1)
        alpha = self._operand(argument(node, 2, "alpha", 1))
        if name == "rsub":
            first, second = second, first
        return first + second * alpha if name == "add" else first - second * alpha

    def _operand(self, value: Any) -> Sum:
        if (number := reading.scalar(value)) is not None:
            self.has_rounded_constant |= is_tensor(value) and reading.is_half(dtype(value))
            return algebra.number(number)
        if is_tensor(value) and (formula := self.of(value)):
            return formula.value
        if is_tensor(value):
            multiple = reading.as_multiple(value) if self._opens_factors else None
            other, factor = multiple or (value, 1)
            return algebra.atom(Other(other)) * factor
        if isinstance(value, fx.Node) and isinstance(value.meta["val"], torch.SymInt):
            return algebra.extent(reading.size_of(value))
        raise Opaque

    def _reduction(self, node: fx.Node, call: fx.Node, item: int, x: Formula) -> Formula | None:
        name, given, sizes = op(call), named_arguments(call), shape(argument(call, 0))
        named = given.get("dim")
        dims = [named] if isinstance(named, int) else named or range(len(sizes))
        if (
            not sizes
            or "other" in given
            or dtype(node).itemsize < dtype(argument(call, 0)).itemsize
        ):
            return None
        dims = {dim % len(sizes) for dim in dims}
        digits = axes.flat(x.labels[dim] for dim in dims)
        if not set(digits) <= set(axes.flat(self.frame)):
            return None
        along = frozenset(digit.axis for digit in digits)
        count = algebra.extent(axes.product(sizes[dim] for dim in dims))
        value = mean = algebra.mean(x.value, along)
        if name in ("amax", "max"):
            value = algebra.atom(algebra.Reduction("max", x.value, along))
        elif name == "sum":
            value = mean * count
        elif name == "linalg_vector_norm":
            if given["ord"] != 2:
                return None
            value = (algebra.mean(x.value**2, along) * count) ** 0.5
        elif name in _MOMENTS and item == 0:
            correction = 1 if given["correction"] is None else given["correction"]
            value = (algebra.mean(x.value**2, along) - mean**2) * count * (count - correction) ** -1
            value = value**0.5 if name in ("std", "std_mean") else value
        labels = [() if dim in dims else label for dim, label in enumerate(x.labels)]
        kept = [x for dim, x in enumerate(labels) if given.get("keepdim") or dim not in dims]
        return _computed(node, value, tuple(kept), [x])


def _computed(node: fx.Node, value: Sum, labels: Labels, sources: list[Formula]) -> Formula:
    own, before = dtype(node).itemsize, min(x.rounding for x in sources)
    return Formula(value, labels, max(own, *(x.widest for x in sources)), min(own, before), before)


def _along(axis: int, labels: Sequence[axes.Label]) -> list[axes.Digit]:
    return [digit for digit in axes.flat(labels) if digit.axis == axis]


def _padded(labels: Labels, rank: int) -> Labels:
    return ((),) * (rank - len(labels)) + labels


def _leaves(value: Sum) -> Iterator[Any]:
    for atom in value.atoms():
        yield from _leaves(atom.inner) if hasattr(atom, "inner") else (atom,)
