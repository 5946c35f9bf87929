"""Finds where a function of one tensor is complete, and writes an op in its place.

Algebra lets a model mix other tensors into such a function, as in `weight * x * rsqrt(...)`. So a
node matches if it is the function times some tensors, plus others.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from lowering.capture.patterns import algebra, axes, reading
from lowering.capture.patterns.algebra import Opaque, Other, Sum
from lowering.capture.patterns.axes import Placed
from lowering.capture.patterns.formulas import Formula, Formulas
from lowering.capture.patterns.reading import Miss, dtype, shape
from lowering.capture.patterns.writing import Found, Stretch, Writer

aten = torch.ops.aten

_FLOATS = {4: torch.float32, 8: torch.float64}
# Five decimals of a square root pass in float32, and move a result by less than its rounding.
_TOLERANCES = {2: 4e-3, 4: 5e-6, 8: 1e-11}


@dataclass(frozen=True)
class Function:
    """`arguments` gives those of `op` after its input, from the weight and bias that it takes."""

    op: Any
    value: Sum
    arguments: Callable[[Writer, Any, Any], tuple[Sequence[Any], dict[str, Any]]]
    trailing: tuple[int, ...] = ()  # The input's axes that the op needs last.
    parameters: int = 0  # 1 if the op takes a weight along those, and 2 if a bias too.
    has_stepwise_version: bool = True


@dataclass(frozen=True)
class Match:
    root: fx.Node
    formula: Formula
    factors: tuple[fx.Node, ...]
    addend: fx.Node | None


def tolerance(formulas: Formulas, formula: Formula) -> float:
    return _TOLERANCES[
        2 if formulas.has_rounded_constant and formula.is_stepwise else formula.widest
    ]


def matches(formulas: Formulas, anchor: fx.Node, function: Function) -> Iterator[Match]:
    for node, formula in formulas.after(anchor):
        try:
            if parts := _affine_parts(formula, function.value, tolerance(formulas, formula)):
                yield Match(node, formula, *parts)
        except Opaque:
            continue


def _affine_parts(
    formula: Formula, function: Sum, slack: float
) -> tuple[tuple[fx.Node, ...], fx.Node | None] | None:
    rest = formula.value.where(lambda term: all(isinstance(atom, Other) for atom, _ in term))
    addends = [atom.node for atom in rest.atoms()]
    if rest.terms and not (len(addends) == 1 and rest == algebra.atom(Other(addends[0]))):
        return None
    scaled = formula.value.where(lambda term: term not in rest.terms)
    factors = sorted(atom.node for atom in scaled.atoms() if isinstance(atom, Other))
    expected = math.prod((algebra.atom(Other(node)) for node in factors), start=function)
    if not scaled.is_close(expected, slack):
        return None
    return tuple(factors), next(iter(addends), None)


def replacement(
    stretch: Stretch, formulas: Formulas, function: Function, found: Sequence[Match]
) -> Found:
    """Takes the last match that one op computes with the same roundings, or else the first."""
    x, best = formulas.x, found[0]
    for match in found[1:]:
        between = reading.cone(match.root, [best.root])[:-1]
        is_chain = all(len(reading.readers(node)) == 1 for node in (best.root, *between))
        is_chain = is_chain and best.root in (between or [match.root])[0].all_input_nodes
        # Where every step rounds, so does the product with the weight, which the op would not.
        is_alike = not match.formula.is_stepwise or (
            best.formula.is_stepwise and _parts(match) == _parts(best)
        )
        is_needed = dtype(match.root) != dtype(best.root) or _parts(match) != _parts(best)
        if is_chain and is_alike and is_needed and _op_takes_all(function, match):
            best = match
    if not best.formula.is_stepwise:
        return _Replacement(stretch, x, function, best).exact()
    fits = function.has_stepwise_version and _op_takes_all(function, best)
    others = (best.root, *best.factors, *filter(None, [best.addend]))
    if not (fits and reading.is_half(dtype(x)) and all(dtype(y) == dtype(x) for y in others)):
        bits = 8 * best.formula.inner_rounding
        raise Miss(f"it rounds to {bits} bits on the way, and the op would not")
    return _Replacement(stretch, x, function, best).stepwise()


def _parts(match: Match) -> Any:
    return match.factors, match.addend


def _is_parameter(tensor: fx.Node, function: Function, match: Match) -> bool:
    """Whether it runs along the axes that the op normalises, and no others."""
    digits = axes.flat(axes.placed(tensor, match.formula.labels).labels)
    is_float = reading.holds(_FLOATS[match.formula.widest], dtype(tensor))
    return is_float and {digit.axis for digit in digits} == set(function.trailing)


def _op_takes_all(function: Function, match: Match) -> bool:
    needed = 2 if match.addend else len(match.factors)
    tensors = filter(None, (*match.factors, match.addend))
    fits = len(match.factors) < 2 and needed <= function.parameters
    return fits and all(_is_parameter(tensor, function, match) for tensor in tensors)


class _Replacement:
    def __init__(self, stretch: Stretch, x: fx.Node, function: Function, match: Match) -> None:
        self._writer, self._function, self._match = Writer(stretch, match.root), function, match
        self._x = Placed(x, axes.frame(shape(x)))
        order = sorted(range(len(shape(x))), key=lambda axis: axis in function.trailing)
        self._labels = tuple(self._x.labels[axis] for axis in order)
        self._trailing = self._labels[len(order) - len(function.trailing) :]

    def exact(self) -> Found:
        writer, match = self._writer, self._match
        is_whole = _op_takes_all(self._function, match)
        taken = match if is_whole else replace(match, factors=(), addend=None)
        tensors = (self._x.node, *taken.factors, taken.addend)
        kinds = {dtype(reading.before_widening(x)) for x in tensors if x} | {dtype(match.root)}
        is_uniform = is_whole and len(kinds) == 1 and match.formula.widest == 4
        kind = kinds.pop() if is_uniform else _FLOATS[match.formula.widest]
        call, _ = self._call(taken, kind)
        result = writer.arrange(Placed(call, self._labels), match.formula.labels)
        for factor in () if is_whole else match.factors:
            result = writer.pointwise(aten.mul.Tensor, result, writer.cast(factor, kind))
        if match.addend and not is_whole:
            result = writer.pointwise(aten.add.Tensor, result, writer.cast(match.addend, kind))
        return Found.of(match.root, writer.cast(result, dtype(match.root)), call)

    def stepwise(self) -> Found:
        root, labels = self._match.root, self._match.formula.labels
        call, operands = self._call(self._match, dtype(root))
        steps = reading.cone(root, [own.node for own, _ in operands])

        def body(writer: Writer) -> Any:
            given = {own.node: writer.arrange(new, own.labels) for own, new in operands}
            return writer.arrange(Placed(writer.replay(steps, given), labels), self._labels)

        result = Placed(self._writer.stepwise(call, body), self._labels)
        return Found.of(root, self._writer.arrange(result, labels), call)

    def _call(self, match: Match, kind: torch.dtype) -> tuple[fx.Node, list[tuple[Placed, Placed]]]:
        """Also gives each operand as the model has it, and as the op takes it."""
        writer, operands = self._writer, []

        def operand(own: Placed, labels: axes.Labels) -> Any:
            narrow = own._replace(node=reading.before_widening(own.node))
            operands.append(
                (own, Placed(writer.cast(writer.arrange(narrow, labels), kind), labels))
            )
            return operands[-1][1].node

        x = operand(self._x, self._labels)
        weight, bias = (
            tensor and operand(axes.placed(tensor, match.formula.labels), self._trailing)
            for tensor in (next(iter(match.factors), None), match.addend)
        )
        args, kwargs = self._function.arguments(writer, weight, bias)
        call = writer.preserved(self._function.op, x, *args, sizes=shape(x), kind=kind, **kwargs)
        return call, operands
