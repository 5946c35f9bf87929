"""Turns the sizes that a model's graphs serve into the checks of a call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy

from lowering.calling import symbolic
from lowering.capture.graphs import constraints
from lowering.capture.sizes.coverage import Coverage, Path
from lowering.capture.sizes.declared import Declared
from lowering.stablehlo.sizes import Facts
from lowering.support import formula


def within(symbol: sympy.Symbol, low: int, high: int | None) -> list[Any]:
    lowest = sympy.Ge(symbol, low, evaluate=False)
    return [lowest] if high is None else [lowest, sympy.Le(symbol, high, evaluate=False)]


class Guards:
    """The conditions that a call is checked against, less those that follow from the ranges."""

    def __init__(
        self,
        whole: Coverage,
        declared: Declared,
        fixed: Mapping[sympy.Symbol, int],
        reasons: Mapping[Any, str],
    ) -> None:
        self.on_sizes: list[str] = []
        self.on_ints: list[tuple[Any, str]] = []
        self.reasons: dict[str, str] = {}
        self._declared, self._why = declared, reasons
        self._sizes = whole.ranges.keys() - declared.ints - fixed.keys()
        self._facts = Facts({**whole.ranges, **{s: declared.ranges[s] for s in declared.ints}})
        for symbol, (low, high) in whole.ranges.items():
            for end, condition in enumerate(within(symbol, low, high)):
                if symbol in declared.ints:
                    self._check(condition, reasons.get(whole.causes.get((symbol, end))))
                elif symbol in self._sizes and whole.causes.get((symbol, end)) in reasons:
                    self.reasons[self._text(condition)] = reasons[whole.causes[symbol, end]]
        self._facts.restrict(whole.ranges, ())
        for condition, original in self._open(whole.common):
            self._add([[(condition, original)]])
        if all(paths := [list(self._open(path)) for path in whole.alternatives]) and paths:
            self._add(paths)

    def _open(self, path: Path) -> Iterator[tuple[Any, Any]]:
        for original in path:
            condition = self._facts.simplified(original)
            if not self._facts.holds(condition):
                yield sympy.sympify(condition), original

    def _add(self, paths: Sequence[Sequence[tuple[Any, Any]]]) -> None:
        every = [pair for path in paths for pair in path]
        if any(condition.free_symbols & self._declared.ints for condition, _ in every):
            either = sympy.Or(*(sympy.And(*(x for x, _ in path)) for path in paths))
            self._check(either, self._why.get(every[0][1]) if len(every) == 1 else None)
            return
        self.reasons |= {self._text(x): self._why[key] for x, key in every if key in self._why}
        texts = [[self._text(condition) for condition, _ in path] for path in paths]
        if (guard := formula.either(texts)) not in self.on_sizes:
            self.on_sizes.append(guard)

    def _text(self, condition: Any) -> str:
        return formula.normal(constraints.checkable(symbolic.to_formula(condition), self._sizes))

    def _check(self, condition: Any, reason: str | None) -> None:
        reason = reason or "the exported graph relies on it"
        spelt = self._declared.spell(condition)
        self.on_ints.append((condition, f"expected arguments with {spelt}; {reason}"))
