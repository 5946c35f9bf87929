"""Finds the ops that change nothing, alone or together with the op before them."""

import math
from collections.abc import Callable

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, kinds
from lowering.stablehlo.cleaning.zeros import Zeros
from lowering.stablehlo.folding import Constants

# The operand that leaves the other as it is, and whether it may come first.
_NEUTRAL = {
    "add": (0, True),
    "subtract": (0, False),
    "multiply": (1, True),
    "divide": (1, False),
    "power": (1, False),
    "or": (0, True),
    "xor": (0, True),
    "and": (-1, True),
}
_RESHAPES = ("reshape", "dynamic_reshape")


class Identities:
    def __init__(self, module: ir.Module, constants: Constants) -> None:
        self._constants, self._zeros = constants, Zeros(module, constants)

    def simplify(self, kind: str, op: ir.Operation) -> ir.Value | None:
        """A value that equals the op's result. Or None, perhaps after shortening its way there."""
        if kind in _NEUTRAL:
            same = self._without_neutral(kind, op)
        elif kind == "select":
            same = self._chosen(*op.operands)
        else:
            same = _RULES[kind](op) if kind in _RULES else None
        return same if same is not None and same.type == op.result.type else None

    def _without_neutral(self, kind: str, op: ir.Operation) -> ir.Value | None:
        (neutral, commutes), (a, b) = _NEUTRAL[kind], op.operands
        for x, other in [(a, b), (b, a)][: 1 + commutes]:
            number = self._constants.number(other)
            if number is None or number != (bool(neutral) if isinstance(number, bool) else neutral):
                continue
            # -0.0 + 0.0 is 0.0.
            is_zero = isinstance(number, float) and not number
            clears_sign = is_zero and (math.copysign(1, number) > 0) == (kind == "add")
            if not clears_sign or self._zeros.may_skip_clearing(x, op.result):
                return x
        return None

    def _chosen(self, condition: ir.Value, a: ir.Value, b: ir.Value) -> ir.Value | None:
        if (number := self._constants.number(condition)) is not None:
            return a if number else b
        return a if a == b else None


def _reshape(op: ir.Operation) -> ir.Value | None:
    kind, before = kinds.producer(op.operands[0])
    # A list of sizes stays made of scalars, where `blocks.parts_of` looks for them.
    is_entry = not op.operands[0].type.rank and str(op.result.type.element_type) in ("i32", "i64")
    if (
        kind in _RESHAPES
        and not is_entry
        and (kind == "reshape" or kinds.of(op) == "dynamic_reshape")
    ):
        op.operands[0] = before.operands[0]
    return _if_static(op)


def _if_static(op: ir.Operation) -> ir.Value | None:
    return op.operands[0] if op.result.type.has_static_shape else None


def _slice(op: ir.Operation) -> ir.Value | None:
    """All of its operand, or one part of a concatenation."""
    kind, before = kinds.producer(op.operands[0])
    if kind != "concatenate" or not op.operands[0].type.has_static_shape:
        return _if_static(op)
    axis = before.attributes["dimension"].value
    start, stride = (op.attributes[name][axis] for name in ("start_indices", "strides"))
    for part in before.operands:
        if (start, stride) == (0, 1) and part.type == op.result.type:
            return part
        start -= part.type.shape[axis]
    return _if_static(op)


def _rearranging(name: str, compose: Callable[[list[int], list[int]], list[int]]) -> "_Rule":
    """For an op with a list of axes, which takes that of an equal op before it into its own."""

    def rule(op: ir.Operation) -> ir.Value | None:
        axes = list(op.attributes[name])
        kind, before = kinds.producer(op.operands[0])
        if kind == kinds.of(op):
            axes = compose(list(before.attributes[name]), axes)
            op.operands[0], op.attributes[name] = before.operands[0], attributes.array(axes)
        return op.operands[0] if axes == sorted(axes) else None

    return rule


def _convert(op: ir.Operation) -> ir.Value:
    """There and back again, through a type that holds every value."""
    kind, before = kinds.producer(x := op.operands[0])
    if kind != "convert" or x.type == op.result.type:
        return x
    names = (str(value.type.element_type) for value in (before.operands[0], x))
    first, between = map(attributes.DTYPES.get, names)
    if first is None or between is None or first.itemsize >= between.itemsize:
        return x
    if first.is_floating_point:
        holds = between in (torch.float32, torch.float64)
    else:
        holds = not between.is_floating_point
    return before.operands[0] if holds else x


_Rule = Callable[[ir.Operation], ir.Value | None]
_RULES: dict[str, _Rule] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    "broadcast_in_dim": _rearranging("broadcast_dimensions", lambda a, b: [b[i] for i in a]),
    "convert": _convert,
    "slice": _slice,
    "transpose": _rearranging("permutation", lambda a, b: [a[i] for i in b]),
}
