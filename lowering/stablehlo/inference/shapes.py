"""Recovers the formula behind each dynamic size, which StableHLO's types show only as `?`."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from torch.utils._sympy import functions
from torch_mlir import ir

from lowering.calling.symbolic import Ranges, linear_form
from lowering.stablehlo import blocks, kinds, sizes
from lowering.stablehlo.inference import rules
from lowering.stablehlo.inference.arithmetic import floor_divide, symbols_in
from lowering.stablehlo.inference.rules import Found
from lowering.stablehlo.sizes import Facts, Shape, Size

_LONGEST_VECTOR = 64  # Of sizes, which is a tensor's rank.
_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "maximum": functions.Max,
    "minimum": functions.Min,
}
_NOT_POLYNOMIAL = ("maximum", "minimum", "divide", "remainder")


class Shapes:
    """The shape of each value, and the entries of each small integer tensor.

    What has no formula gets a symbol of its own, such as a count that comes from data. A question
    about a value that `infer` has not come to is answered from the sums and products just before
    it, so that a long chain of clamps costs nothing.
    """

    def __init__(
        self, functions: Mapping[str, ir.Operation] | None = None, ranges: Ranges | None = None
    ) -> None:
        # The tensor with a size that gives the symbol, or the scalar that is the symbol.
        self.origins: dict[sympy.Symbol, ir.Value] = {}
        self._functions, self._facts = functions or {}, Facts(ranges or {})
        self._shapes: dict[ir.Value, Shape] = {}
        self._entries: dict[ir.Value, Shape] = {}  # Empty where they are not known.
        self._assumed: list[Any] = []

    def of(self, value: ir.Value) -> Shape:
        if value not in self._shapes:
            self.set_shape(value, ())
        return self._shapes[value]

    def entries(self, value: ir.Value) -> Found:
        """Those of a small integer tensor, or None for each. A scalar's one is never None."""
        return self._known_entries(value) or [None] * math.prod(value.type.shape)

    def result_shape(self, op: ir.Operation) -> Found:
        """For an op that is not a composite or control flow."""
        found = rules.result_shape(op, self)
        return [
            extent if extent >= 0 else sizes.of(found[axis]) if found else None
            for axis, extent in enumerate(op.results[0].type.shape)
        ]

    def infer(self, op: ir.Operation) -> list[Any]:
        """Notes its results, and returns what it takes for granted about its operands' sizes."""
        self._assumed = []
        self._infer(op)
        return self._assumed

    def assume(self, relation: Any, a: Size | None, b: Size | None) -> None:
        if a is not None and b is not None and a != b and not sizes.is_static((a, b)):
            self._assumed.append(relation(a, b))

    def set_shape(self, value: ir.Value, shape: Found) -> None:
        """A size that the type leaves open is a symbol even where it has only one value."""

        def size(axis: int, extent: int) -> Size:
            if extent >= 0:
                return extent
            found = sizes.of(sympy.expand(shape[axis])) if shape and shape[axis] is not None else 0
            return self._new_symbol(value, 0) if isinstance(found, int) else found

        self._shapes[value] = tuple(size(*pair) for pair in enumerate(value.type.shape))

    def _infer(self, op: ir.Operation) -> None:
        kind = kinds.of(op)
        if kind == "composite":
            self._infer_call(op)
            return
        shapes: Sequence[Found] = [()] * len(op.results)
        if not blocks.is_static(op.results):
            if kind == "while":
                shapes = self._infer_loop(op)
            elif kind in ("if", "case"):
                shapes = self._infer_branches(op)
            else:
                shapes = [self.result_shape(op)] * len(op.results)
        for result, shape in zip(op.results, shapes, strict=True):
            self.set_shape(result, shape)
            self._set_entries(result, self._compute(result))

    def _infer_block(self, block: ir.Block, shapes: Sequence[Found] = ()) -> list[ir.Value]:
        """Returns what the block does."""
        for argument, shape in zip(block.arguments, shapes, strict=True):
            self.set_shape(argument, shape)
        ops, end = blocks.split(block)
        for op in ops:
            self._infer(op)
        return list(end.operands)

    def _infer_call(self, op: ir.Operation) -> None:
        body = blocks.entry_block(self._functions[blocks.callee(op)])
        for argument, operand in zip(body.arguments, op.operands, strict=True):
            self._entries[argument] = self._known_entries(operand)
        shapes, outer = [self.of(operand) for operand in op.operands], set(self.origins)
        returned = self._infer_block(body, shapes)
        for result, inner in zip(op.results, returned, strict=True):
            scalar = self._known_entries(inner) if inner.type.rank == 0 else ()
            for size in (*self.of(inner), *scalar):
                form = None if isinstance(size, int) else linear_form(size)
                if form and form[0] not in outer and (not scalar or size.is_Symbol):
                    outer.add(form[0])
                    self.origins[form[0]] = result
        for result, inner in zip(op.results, returned, strict=True):
            self.set_shape(result, _only_in(outer, self.of(inner)))
            self._set_entries(result, _only_in(outer, self._known_entries(inner)))

    def _infer_branches(self, op: ir.Operation) -> list[Found]:
        # What a branch or a body assumes need not hold outside it.
        assumed, self._assumed = self._assumed, []
        ends = [self._infer_block(region.blocks[0]) for region in op.regions]
        self._assumed = assumed
        return [_common(*map(self.of, values)) for values in zip(*ends, strict=True)]

    def _infer_loop(self, op: ir.Operation) -> list[Found]:
        """Takes every size to stay as it starts, and strikes out those that do not."""
        assumed, self._assumed = self._assumed, []
        shapes: list[Found] = [self.of(operand) for operand in op.operands]
        before = None
        while shapes != before:
            before, returned = shapes, self._infer_block(op.regions[1].blocks[0], shapes)
            shapes = [_common(shape, self.of(x)) for shape, x in zip(before, returned, strict=True)]
        self._assumed = assumed
        return shapes

    def _known_entries(self, value: ir.Value) -> Shape:
        if value not in self._entries:
            is_opaque = kinds.producer(value)[0] in _NOT_POLYNOMIAL
            self._set_entries(value, () if is_opaque else self._compute(value))
        return self._entries[value]

    def _compute(self, value: ir.Value) -> Found:
        if not may_hold_sizes(value):
            return ()
        kind, op = kinds.producer(value)
        if kind == "constant":
            return np.array(op.attributes["value"]).reshape(-1).tolist()
        if kind == "get_dimension_size":
            return [self.of(op.operands[0])[op.attributes["dimension"].value]]
        # StableHLO gives a size in 32 bits. Any other conversion starts a number of its own.
        widens_size = (
            kind == "convert" and kinds.producer(op.operands[0])[0] == "get_dimension_size"
        )
        moves = widens_size or kind in ("reshape", "concatenate")
        divides = kind in ("divide", "remainder") and value.type.rank == 0
        if not (moves or divides or kind in _ARITHMETIC):
            return ()
        operands = [self._known_entries(operand) for operand in op.operands]
        if not all(operands):
            return ()
        if moves:
            return [entry for entries in operands for entry in entries]
        if not divides:
            return list(map(_ARITHMETIC[kind], *operands))
        (a,), (b,) = operands
        # StableHLO truncates, which is the floor only from zero up.
        if isinstance(b, int) and b > 0 and self._facts.holds(a >= 0):
            return [floor_divide(a, b) if kind == "divide" else a - b * floor_divide(a, b)]
        return ()

    def _set_entries(self, value: ir.Value, entries: Found) -> None:
        if entries and None not in entries:
            self._entries[value] = sizes.shape_of(map(sympy.expand, entries))
        elif may_hold_sizes(value) and value.type.rank == 0:
            self._entries[value] = (self._new_symbol(value, None),)
        else:
            self._entries[value] = ()

    def _new_symbol(self, origin: ir.Value, low: int | None) -> sympy.Symbol:
        symbol = self._facts.new_symbol(low)
        self.origins[symbol] = origin
        return symbol


def may_hold_sizes(value: ir.Value) -> bool:
    shape, element = value.type.shape, str(value.type.element_type)
    if not shape:
        return element in ("i32", "i64")
    return len(shape) == 1 and 0 < shape[0] <= _LONGEST_VECTOR and element in ("i32", "i64")


def _only_in(known: set[sympy.Symbol], sizes: Found) -> Found:
    return [size if symbols_in([size]) <= known else None for size in sizes]


def _common(*shapes: Found) -> Found:
    return tuple(one[0] if len(set(one)) == 1 else None for one in zip(*shapes, strict=True))
