"""Ties the symbols that export makes up for values in the data to the numbers that rules compute.

Rules never compute with export's own symbols. A subgraph may be written more than once, and one
symbol then stands for another number each time.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import sympy
import torch

from lowering.calling.symbolic import linear_form
from lowering.stablehlo import sizes
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.registry import TensorType
from lowering.stablehlo.sizes import Facts
from lowering.stablehlo.tensor import Tensor, where

_NUMBER_DTYPES = {
    (bool, torch.SymBool): torch.bool,
    (int, torch.SymInt): torch.int64,
    (float, torch.SymFloat): torch.float64,
}


def is_number(fake: Any) -> bool:
    return any(isinstance(fake, kinds) for kinds in _NUMBER_DTYPES)


class Symbols:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._numbers: dict[sympy.Symbol, Any] = {}

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        outer, self._numbers = self._numbers, dict(self._numbers)
        try:
            yield
        finally:
            self._numbers = outer

    def number(self, fake: Any) -> Any:
        """A symbol that is not bound yet stays as it is, and `Facts.knows` is false for it."""
        number = self._facts.simplified(sizes.of(fake))
        if not isinstance(number, sympy.Basic) or self._numbers.keys().isdisjoint(
            number.free_symbols
        ):
            return number
        return sizes.of(number.xreplace(self._numbers))

    def type_of(self, fake: Any) -> TensorType:
        """A number is a 0-d tensor to a rule that returns it."""
        if isinstance(fake, torch.Tensor):
            return TensorType(tuple(map(self.number, fake.shape)), fake.dtype)
        return TensorType((), next(t for k, t in _NUMBER_DTYPES.items() if isinstance(fake, k)))

    def bind(self, builder: Builder, fake: Any, value: Any, meaning: str | None = None) -> Any:
        """What later ops take for `value`, which export knew as `fake`.

        A new symbol in `fake` now stands for what `value` has in its place. The rest must agree.
        """
        if isinstance(fake, torch.Tensor):
            for axis, (size, actual) in enumerate(zip(fake.shape, value.shape, strict=True)):
                self._match(builder, size, actual, meaning and f"size {axis} of {meaning}")
            shape = self.type_of(fake).shape
            if sizes.is_static(shape) and shape == value.shape:
                return value
            return value.assume_shape(shape)
        if isinstance(value, Tensor):
            return self._bind_number(builder, fake, value.reshape(()), meaning)
        if isinstance(fake, torch.SymInt):
            self._match(builder, fake, value, meaning)
        elif isinstance(symbol := sizes.of(fake), sympy.Symbol):
            self._numbers[symbol] = sympy.sympify(value)
        return value

    def _bind_number(self, builder: Builder, fake: Any, value: Tensor, meaning: str | None) -> Any:
        if isinstance(fake, float | torch.SymFloat):
            # A float that export knew came from constants, and may have been rounded otherwise.
            if isinstance(symbol := sizes.of(fake), sympy.Symbol):
                self._numbers[symbol] = builder.float_from(value)
                builder.facts.explain(self._numbers[symbol], meaning)
        elif isinstance(fake, bool | torch.SymBool):
            flag = builder.size_from(value, 0, 1)
            # Export writes a new flag as `Eq(u0, 1)`.
            known = sizes.of(fake)
            if isinstance(known, sympy.Eq) and not builder.facts.knows(self.number(known)):
                self._match(builder, known.lhs, flag, meaning)
            else:
                expected = where(builder.tensor(self.number(fake), torch.bool), value, ~value)
                builder.check(expected, f"{builder.subject}: export assumed the other answer")
        else:
            self._match(builder, fake, builder.size_from(value, None, None), meaning)
        return self.number(fake)

    def _match(self, builder: Builder, fake: Any, actual: Any, meaning: str | None) -> None:
        expected = self.number(fake)
        if isinstance(actual, sympy.Symbol):
            builder.facts.explain(actual, meaning)
        if not builder.facts.knows(expected):
            form = linear_form(sizes.of(fake))
            if form is None:
                raise ValueError(f"nothing defines the size {expected}")
            symbol, scale, offset = form
            solved = sizes.floor_divide(actual - offset, scale)
            self._numbers[symbol] = builder.named(solved)
            builder.facts.explain(self._numbers[symbol], meaning)
            expected = self.number(fake)
        builder.facts.require_equal(actual, expected)
