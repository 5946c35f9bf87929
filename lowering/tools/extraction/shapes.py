"""The formulas for the sizes in a program's `main`, in the symbols of its signature."""

from collections.abc import Mapping
from typing import Any

import sympy
from torch.utils._sympy import functions
from torch_mlir import ir

from lowering.calling.signature import Signature, SymbolicSize
from lowering.calling.symbolic import linear_form
from lowering.stablehlo import blocks
from lowering.stablehlo.inference.arithmetic import floor_divide, symbols_in
from lowering.stablehlo.inference.shapes import Shapes, may_hold_sizes
from lowering.stablehlo.sizes import Shape, Size
from lowering.support import formula


class ProgramShapes(Shapes):
    def __init__(self, functions: Mapping[str, ir.Operation], signature: Signature) -> None:
        self.ranges = {sympy.Symbol(name, integer=True): x for name, x in signature.ranges.items()}
        super().__init__(functions, self.ranges)
        arguments = list(blocks.entry_block(functions["main"]).arguments)
        ops = blocks.operations(functions["main"])[:-1]
        for argument, spec in zip(arguments[::-1], signature.inputs[::-1], strict=False):
            self.set_shape(argument, [self._parse(size) for size in spec.real_shape])
        for argument in arguments:
            for size in self.of(argument):
                if not isinstance(size, int) and (form := linear_form(size)):
                    self.origins.setdefault(form[0], argument)
        values = [*arguments, *(result for op in ops for result in op.results)]
        # For each op, what it takes for granted about its operands' sizes.
        self.conditions = {} if blocks.is_static(values) else {op: self.infer(op) for op in ops}
        self._in_shapes = symbols_in([size for value in values for size in self.of(value)])

    def held_sizes(self, value: ir.Value) -> Shape:
        """The entries of `value` if they are arithmetic on dynamic sizes, and else nothing."""
        entries = self.entries(value) if self._in_shapes and may_hold_sizes(value) else ()
        used = symbols_in(entries)
        return tuple(entries) if used and used <= self._in_shapes else ()

    def _parse(self, size: int | SymbolicSize) -> Size:
        names: dict[str, Any] = {str(symbol): symbol for symbol in self.ranges}
        names.update(max=functions.Max, min=functions.Min)
        expr = formula.evaluate(str(size), names)
        return sympy.sympify(expr).replace(sympy.floor, lambda x: floor_divide(*x.as_numer_denom()))
