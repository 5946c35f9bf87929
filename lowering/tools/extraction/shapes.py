"""Recovers the formula behind each dynamic size, which StableHLO's types show only as `?`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from torch.utils._sympy import functions
from torch_mlir import ir

from lowering.calling.signature import Signature, SymbolicSize
from lowering.calling.symbolic import linear_form
from lowering.stablehlo import blocks, sizes
from lowering.stablehlo.sizes import Facts, Shape, Size
from lowering.support import formula
from lowering.tools.extraction import shape_rules
from lowering.tools.extraction.arithmetic import floor_divide

_LONGEST_VECTOR = 32  # Of sizes, which is a tensor's rank.
_ARITHMETIC: dict[str, Any] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "maximum": functions.Max,
    "minimum": functions.Min,
}


class Shapes:
    """The shape of each value of `main`, and the entries of its small integer tensors.

    What has no formula gets a symbol of its own, such as a count that comes from data.
    """

    def __init__(self, functions: Mapping[str, ir.Operation], signature: Signature) -> None:
        self.ranges = {_symbol(name): bounds for name, bounds in signature.ranges.items()}
        # The tensor with a size that gives the symbol, or the scalar that is the symbol.
        self.origins: dict[sympy.Symbol, ir.Value] = {}
        # For each op of `main`, what it takes for granted about its operands' sizes.
        self.conditions: dict[ir.Operation, list[Any]] = {}
        self._functions, self._facts = functions, Facts(self.ranges)
        self._shapes: dict[ir.Value, Shape] = {}
        self._entries: dict[ir.Value, Shape] = {}
        self._assumed: list[Any] = []

        main = functions["main"]
        arguments = list(blocks.entry_block(main).arguments)
        ops = blocks.operations(main)[:-1]
        values = [*arguments, *(result for op in ops for result in op.results)]
        if not all(value.type.has_static_shape for value in values):
            for argument, spec in zip(arguments[::-1], signature.inputs[::-1], strict=False):
                self._set_shape(argument, [self._parse(size) for size in spec.real_shape])
            self._find_origins(arguments)
            for argument in arguments:
                self._set_entries(argument, None)
            for op in ops:
                self._assumed = self.conditions[op] = []
                self._infer(op)
        self._in_shapes = symbols_in([size for value in values for size in self.of(value)])

    def of(self, value: ir.Value) -> Shape:
        return self._shapes.get(value) or tuple(value.type.shape)

    def entries(self, value: ir.Value) -> Sequence[Size | None]:
        return self._entries.get(value) or [None] * math.prod(value.type.shape)

    def held_sizes(self, value: ir.Value) -> Shape:
        """The entries of `value` if they are arithmetic on dynamic sizes, and else nothing."""
        entries = self._entries.get(value, ())
        used = symbols_in(entries)
        return entries if used and used <= self._in_shapes else ()

    def assume(self, relation: Any, a: Size | None, b: Size | None) -> None:
        if a is not None and b is not None and a != b:
            self._assumed.append(relation(a, b))

    def _parse(self, size: int | SymbolicSize) -> Size:
        names: dict[str, Any] = {str(symbol): symbol for symbol in self.ranges}
        names.update(max=functions.Max, min=functions.Min)
        expr = formula.evaluate(str(size), names)
        return sympy.sympify(expr).replace(sympy.floor, lambda x: floor_divide(*x.as_numer_denom()))

    def _infer(self, op: ir.Operation) -> None:
        name = op.name.removeprefix("stablehlo.")
        if name == "composite":
            self._infer_call(op)
            return
        shapes: Sequence[Sequence[Size | None]] = [()] * len(op.results)
        if not all(result.type.has_static_shape for result in op.results):
            if name == "while":
                shapes = self._infer_loop(op)
            elif name in ("if", "case"):
                shapes = self._infer_branches(op)
            else:
                shapes = [shape_rules.result_shape(op, self)] * len(op.results)
        for result, shape in zip(op.results, shapes, strict=True):
            self._set_shape(result, shape)
            if _may_hold_sizes(result) or name == "get_dimension_size":
                self._set_entries(result, self._compute(name, op))

    def _infer_block(self, block: ir.Block, shapes: Sequence[Any] = ()) -> list[ir.Value]:
        """Returns what the block does."""
        for argument, shape in zip(block.arguments, shapes, strict=True):
            self._set_shape(argument, shape)
        *ops, end = (view.operation for view in block.operations)
        for op in ops:
            self._infer(op)
        return list(end.operands)

    def _infer_call(self, op: ir.Operation) -> None:
        body = blocks.entry_block(self._functions[op.attributes["decomposition"].value])
        outer = set(self.origins)
        for argument, operand in zip(body.arguments, op.operands, strict=True):
            self._set_entries(argument, self._entries.get(operand))
        returned = self._infer_block(body, [self.of(operand) for operand in op.operands])
        for result, inner in zip(op.results, returned, strict=True):
            scalar = self._entries.get(inner, ()) if inner.type.rank == 0 else ()
            for size in (*self.of(inner), *scalar):
                form = None if isinstance(size, int) else linear_form(size)
                if form and form[0] not in outer and (not scalar or size.is_Symbol):
                    outer.add(form[0])
                    self.origins[form[0]] = result
        for result, inner in zip(op.results, returned, strict=True):
            self._set_shape(result, _only_in(outer, self.of(inner)))
            self._set_entries(
                result, _only_in(outer, self.entries(inner) if _may_hold_sizes(inner) else ())
            )

    def _infer_branches(self, op: ir.Operation) -> list[Any]:
        # What a branch or a body assumes need not hold outside it.
        assumed, self._assumed = self._assumed, []
        ends = [self._infer_block(region.blocks[0]) for region in op.regions]
        self._assumed = assumed
        return [_common(*map(self.of, values)) for values in zip(*ends, strict=True)]

    def _infer_loop(self, op: ir.Operation) -> list[Any]:
        """Takes every size to stay as it starts, and strikes out those that do not."""
        assumed, self._assumed = self._assumed, []
        shapes: list[Any] = [self.of(operand) for operand in op.operands]
        before = None
        while shapes != before:
            before, returned = shapes, self._infer_block(op.regions[1].blocks[0], shapes)
            shapes = [_common(shape, self.of(x)) for shape, x in zip(before, returned, strict=True)]
        self._assumed = assumed
        return shapes

    def _compute(self, name: str, op: ir.Operation) -> Sequence[Size | None] | None:
        if name == "constant":
            return [int(entry) for entry in np.array(op.attributes["value"]).reshape(-1)]
        if name == "get_dimension_size":
            return [self.of(op.operands[0])[op.attributes["dimension"].value]]
        if not all(operand in self._entries for operand in op.operands):
            return None
        operands = [self._entries[operand] for operand in op.operands]
        if name in ("convert", "reshape", "concatenate"):
            return [entry for entries in operands for entry in entries]
        if name in _ARITHMETIC:
            return list(map(_ARITHMETIC[name], *operands))
        if name in ("divide", "remainder") and op.result.type.rank == 0:
            (a,), (b,) = operands
            # StableHLO truncates, which is the floor only from zero up.
            if isinstance(b, int) and b > 0 and self._facts.holds(a >= 0):
                return [floor_divide(a, b) if name == "divide" else a - b * floor_divide(a, b)]
        return None

    def _set_shape(self, value: ir.Value, shape: Sequence[Size | None]) -> None:
        def size(axis: int, extent: int) -> Size:
            if extent >= 0:
                return extent
            found = sizes.of(sympy.expand(shape[axis])) if shape and shape[axis] is not None else 0
            return self._new_symbol(value, 0) if isinstance(found, int) else found

        self._shapes[value] = tuple(size(*pair) for pair in enumerate(value.type.shape))

    def _set_entries(self, value: ir.Value, entries: Sequence[Size | None] | None) -> None:
        self._entries.pop(value, None)
        if entries and None not in entries:
            self._entries[value] = sizes.shape_of(map(sympy.expand, entries))
        elif _may_hold_sizes(value) and value.type.rank == 0:
            self._entries[value] = (self._new_symbol(value, None),)

    def _new_symbol(self, origin: ir.Value, low: int | None) -> sympy.Symbol:
        symbol = self._facts.new_symbol(low)
        self.origins[symbol] = origin
        return symbol

    def _find_origins(self, arguments: Sequence[ir.Value]) -> None:
        for argument in arguments:
            for size in self.of(argument):
                if not isinstance(size, int) and (form := linear_form(size)):
                    self.origins.setdefault(form[0], argument)


def symbols_in(sizes: Sequence[Size]) -> set[sympy.Symbol]:
    return {symbol for size in sizes for symbol in getattr(size, "free_symbols", ())}


def _symbol(name: str) -> sympy.Symbol:
    return sympy.Symbol(name, integer=True)


def _may_hold_sizes(value: ir.Value) -> bool:
    shape = value.type.shape
    is_small = len(shape) <= 1 and all(0 < extent <= _LONGEST_VECTOR for extent in shape)
    return is_small and str(value.type.element_type) == "i64"


def _only_in(known: set[sympy.Symbol], sizes: Sequence[Size | None]) -> list[Size | None]:
    return [size if symbols_in([size]) <= known else None for size in sizes]


def _common(*shapes: Sequence[Size | None]) -> tuple[Size | None, ...]:
    return tuple(one[0] if len(set(one)) == 1 else None for one in zip(*shapes, strict=True))
