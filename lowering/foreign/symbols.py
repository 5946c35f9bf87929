"""The sizes of `main`'s arguments, and what the module's ops and assertions require of them.

Each dynamic size starts as a symbol of its own. A requirement that ties two together, or bounds
one, goes into the arguments' shapes, where the passes and the messages gain from it.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy
from torch.utils._sympy import functions
from torch.utils._sympy.solve import try_solve

from lowering.calling.symbolic import Ranges, linear_form
from lowering.stablehlo import sizes
from lowering.stablehlo.inference.arithmetic import substitute
from lowering.stablehlo.sizes import Shape, Size


class Symbols:
    def __init__(self, shapes: Sequence[Sequence[int]]) -> None:
        """A negative extent is a dynamic size."""
        self.ranges: Ranges = {}
        self.reasons: dict[str, str] = {}  # For the ends of the ranges.
        self.shapes: list[Shape] = [tuple(map(self._size, shape)) for shape in shapes]

    def _size(self, extent: int) -> Size:
        if extent >= 0:
            return extent
        symbol = sympy.Symbol(f"s{len(self.ranges)}", integer=True, nonnegative=True)
        self.ranges[symbol] = (0, None)
        return symbol

    def absorb(self, required: Mapping[Any, str]) -> bool:
        """Takes in the conditions that shapes and ranges can say. False if there are none."""
        before = list(self.shapes), dict(self.ranges)
        replaced: dict[sympy.Symbol, Size] = {}
        for condition, reason in required.items():
            if not isinstance(condition, sympy.Rel):
                continue
            gap = sympy.sympify(substitute(condition.lhs - condition.rhs, replaced))
            if not isinstance(condition, sympy.Eq):
                self._bound(condition.func(gap, 0), reason)
            elif found := self._tie(gap) or self._period(gap):
                replaced = found | {old: substitute(x, found) for old, x in replaced.items()}
                self._replace(found)
        return (self.shapes, self.ranges) != before

    def _replace(self, found: Mapping[sympy.Symbol, Size]) -> None:
        """The range of a replaced symbol is learnt again from the next translation."""
        self.shapes = [tuple(substitute(size, found) for size in shape) for shape in self.shapes]
        for symbol, size in found.items():
            self.ranges[symbol] = (0, None)
            if symbol not in getattr(size, "free_symbols", ()):
                del self.ranges[symbol]

    def _tie(self, gap: Any) -> dict[sympy.Symbol, Size]:
        """For `gap == 0`, one symbol as a number or in terms of another, the earlier if it can."""
        for symbol in reversed([x for x in self.ranges if x in gap.free_symbols]):
            if (factor := gap.coeff(symbol)).is_Integer and factor:
                size = sizes.of(sympy.expand(symbol - gap / factor))
                if size >= 0 if isinstance(size, int) else self._is_linear(size, symbol):
                    return {symbol: size}
        return {}

    @staticmethod
    def _is_linear(size: Any, without: sympy.Symbol) -> bool:
        return linear_form(size) is not None and without not in size.free_symbols

    def _period(self, gap: Any) -> dict[sympy.Symbol, Size]:
        """For `(symbol + offset) % step == 0`, the symbol as a multiple of the step plus a rest."""
        if isinstance(gap, functions.Mod) and gap.args[1].is_Integer:
            form, step = linear_form(gap.args[0]), int(gap.args[1])
            if form is not None and form[1] == 1:
                return {form[0]: step * form[0] + -form[2] % step}
        return {}

    def _bound(self, condition: Any, reason: str) -> None:
        if len(condition.free_symbols) != 1:
            return
        (symbol,) = condition.free_symbols
        solved = try_solve(condition, symbol)
        if solved is None or not solved[1].is_Rational:
            return
        relation, limit, (low, high) = solved[0].rel_op, solved[1], self.ranges[symbol]
        if relation in (">", ">="):
            least = int(sympy.floor(limit) + 1 if relation == ">" else sympy.ceiling(limit))
            if least > low and (high is None or least <= high):
                self.ranges[symbol], self.reasons[f"{symbol} >= {least}"] = (least, high), reason
        elif relation in ("<", "<="):
            most = int(sympy.ceiling(limit) - 1 if relation == "<" else sympy.floor(limit))
            if most >= low and (high is None or most < high):
                self.ranges[symbol], self.reasons[f"{symbol} <= {most}"] = (low, most), reason
