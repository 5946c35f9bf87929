"""Restates the model's dynamic sizes in terms of the sizes that a subprogram's arguments have."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv

from lowering.calling.signature import SymbolicSize
from lowering.calling.symbolic import Ranges, linear_form, to_formula
from lowering.stablehlo.inference.arithmetic import substitute, symbols_in
from lowering.stablehlo.sizes import Size
from lowering.support import formula

_SIZES_TRIED = 128


class _SubprogramSymbol(sympy.Symbol):
    """Differs from a symbol of the same name in the model."""


class Symbols:
    """Solves the arguments' sizes, `given`, for the symbols in them and in `needed`.

    After a stride, an argument tells `height // 4` and not `height`. That is enough if every
    height with that quotient gives the subprogram the same sizes.
    """

    def __init__(self, given: Sequence[Size], needed: Sequence[Size], ranges: Ranges) -> None:
        self.ranges: Ranges = {}
        self._model_ranges = ranges
        # For each of the model's symbols, the values that it may have.
        self._choices: dict[sympy.Symbol, list[Size]] = {}
        dynamic, used = [size for size in given if not isinstance(size, int)], [*given, *needed]
        for size in dynamic:
            if (form := linear_form(size)) and form[0] not in self._choices:
                symbol, scale, offset = form
                bounds = ranges.get(symbol, (-(offset // scale), None))
                self._choices[symbol] = [self._new_symbol(*bounds)]
        for size in dynamic:
            self._solve_quotient(size, used)
        self.unsolved = symbols_in(used) - self._choices.keys()
        self._values = {symbol: choices[0] for symbol, choices in self._choices.items()}

    def knows(self, size: Any) -> bool:
        choices = {symbol: self._choices.get(symbol) for symbol in symbols_in([size])}
        return all(one and _is_same_for_all(size, symbol, one) for symbol, one in choices.items())

    def restate(self, size: Size) -> Size:
        return substitute(size, self._values)

    def describe(self, size: Size) -> int | SymbolicSize:
        """A size that the arguments do not tell is only named."""
        is_known = self.knows(size)
        if isinstance(size := self.restate(size) if is_known else size, int):
            return size
        form = linear_form(size) if is_known else None
        return SymbolicSize(to_formula(size), (str(form[0]), *form[1:]) if form else None)

    def guards(self, of_model: Iterable[str], conditions: Iterable[Any]) -> tuple[str, ...]:
        """Those that speak only of the subprogram's sizes."""
        # The model's guards already say all that its ops assume about its inputs' sizes.
        own = [x for x in conditions if not symbols_in([x]) <= self._model_ranges.keys()]
        texts = [*of_model, *map(to_formula, own)]
        return tuple(dict.fromkeys(x for text in texts for x in self._restate_guard(text)))

    def _new_symbol(self, low: int, high: int | None) -> sympy.Symbol:
        symbol = _SubprogramSymbol(f"s{len(self.ranges)}", integer=True)
        self.ranges[symbol] = low, high
        return symbol

    def _solve_quotient(self, size: Size, used: Sequence[Size]) -> None:
        """For a size of the form `scale * ((symbol + shift) // divisor) + offset`."""
        offset, rest = size.as_coeff_Add()
        scale, quotient = rest.as_coeff_Mul()
        if not (isinstance(quotient, FloorDiv) and quotient.divisor.is_Integer and scale > 0):
            return
        form = linear_form(quotient.base)
        if form is None or form[1] != 1 or form[0] in self._choices:
            return
        (symbol, _, shift), divisor = form, int(quotient.divisor)
        steps = int(offset // scale)

        def choices(new: sympy.Symbol) -> list[Size]:
            return [(new - steps) * divisor - shift + left for left in range(divisor)]

        def solve(bound: int) -> int:
            return (bound + shift) // divisor + steps

        trial = choices(sympy.Dummy(integer=True))
        if all(_is_same_for_all(one, symbol, trial) for one in used):
            low, high = self._model_ranges.get(symbol, (0, None))
            new = self._new_symbol(max(solve(low), 0), None if high is None else solve(high))
            self._choices[symbol] = choices(new)

    def _restate_guard(self, guard: str) -> Iterator[str]:
        """It must hold for one of the choices. One that admits no further size is left out."""
        by_name = {str(symbol): choices for symbol, choices in self._choices.items()}
        names = formula.symbols(guard)
        if not names or not by_name.keys() >= set(names):
            return
        samples = [
            {str(symbol): low + step for symbol, (low, _) in self.ranges.items()}
            for step in range(_SIZES_TRIED)
        ]
        texts: list[str] = []
        for values in itertools.product(*(by_name[name] for name in names)):
            spelt = [str(x) if x.is_Symbol else f"({to_formula(x)})" for x in values]
            text = formula.rename(guard, dict(zip(names, spelt, strict=True)))
            refused = [sample for sample in samples if not formula.evaluate(text, sample)]
            if not texts or len(refused) < len(samples):
                texts.append(text)
            samples = refused
        yield texts[0] if len(texts) == 1 else " or ".join(f"({text})" for text in texts)


def _is_same_for_all(size: Size, symbol: sympy.Symbol, choices: Sequence[Size]) -> bool:
    if len(choices) == 1 or symbol not in symbols_in([size]):
        return True
    return len({substitute(size, {symbol: choice}) for choice in choices}) == 1
