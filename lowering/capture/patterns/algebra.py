"""Sums of products of powers, in which equal spellings of a formula are one value."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_MOST_TERMS = 24
_DIGITS = 12  # Coefficients that agree this far are one.
_MOST_CANCELLED = 8

Monomial = frozenset[tuple[Hashable, float]]  # Atoms and their exponents.


class Opaque(Exception):
    """Algebra would hide something that floats do here, or the formula is too large."""


class Sum:
    def __init__(self, terms: Mapping[Monomial, float]) -> None:
        if len(terms) > _MOST_TERMS or not all(map(math.isfinite, terms.values())):
            raise Opaque
        self.terms = {m: float(f"{c:.{_DIGITS}e}") for m, c in terms.items() if c}
        self._key = frozenset(self.terms.items())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sum) and self._key == other._key

    def __add__(self, other: "Sum | float") -> "Sum":
        terms = dict(self.terms)
        for monomial, addend in _as_sum(other).terms.items():
            total = terms[monomial] = terms.get(monomial, 0) + addend
            # Adding a large number and taking it away again is a way to round.
            if abs(total) * _MOST_CANCELLED < abs(addend) and (monomial or abs(addend) > 1):
                raise Opaque
        return Sum(terms)

    def __sub__(self, other: "Sum | float") -> "Sum":
        return self + _as_sum(other) * -1

    def __mul__(self, other: "Sum | float") -> "Sum":
        if not (factors := _as_sum(other).terms) and self.atoms():
            raise Opaque  # Zero times an infinity is NaN.
        terms: dict[Monomial, float] = {}
        for first, a in self.terms.items():
            for second, b in factors.items():
                monomial = _times(first, second)
                terms[monomial] = terms.get(monomial, 0) + a * b
        return _without_whole_roots(terms)

    def __pow__(self, exponent: float) -> "Sum":
        is_whole = float(exponent).is_integer()
        if exponent == 0 or not self.terms or abs(exponent) > _MOST_CANCELLED:
            raise Opaque
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms.items()
            if is_whole or (factor > 0 and all(isinstance(a, Base | Extent) for a, _ in monomial)):
                raised = frozenset(_raised(a, power * exponent) for a, power in monomial)
                return _without_whole_roots({raised: factor**exponent})
        if is_whole and exponent > 0:
            return self if exponent == 1 else self * self ** (exponent - 1)
        if exponent == -1 and (logistic := _as_logistic(self)):
            return logistic
        # A root of what may be negative stays a root when it is squared.
        if not (is_whole or all(_degree(monomial) % 2 == 0 for monomial in self.terms)):
            return atom(Call(f"power {exponent}", self))
        return atom(Base(self), exponent)

    def atoms(self) -> set[Any]:
        return {a for monomial in self.terms for a, _ in monomial}

    def factor_of(self, other: "Sum") -> float:
        """The coefficient of the one term of `other`."""
        (monomial,) = other.terms
        return self.terms.get(monomial, 0)

    def where(self, keeps: Callable[[Monomial], bool]) -> "Sum":
        return Sum({monomial: c for monomial, c in self.terms.items() if keeps(monomial)})

    def is_close(self, other: "Sum", tolerance: float) -> bool:
        return self.terms.keys() == other.terms.keys() and all(
            math.isclose(c, other.terms[monomial], rel_tol=tolerance)
            for monomial, c in self.terms.items()
        )


@dataclass(frozen=True)
class Input:
    """The tensor that a formula is a function of, with those of its axes that are not 1 long."""

    axes: frozenset[int]


@dataclass(frozen=True)
class Other:
    """A tensor that the formula takes as it is, such as a weight."""

    node: Any


@dataclass(frozen=True)
class Extent:
    """A dynamic size."""

    size: Any


@dataclass(frozen=True)
class Base:
    """A sum under a negative or a fractional exponent."""

    inner: Sum


@dataclass(frozen=True)
class Call:
    function: str
    inner: Sum


@dataclass(frozen=True)
class Reduction:
    function: str  # "mean", of one monomial, or "max".
    inner: Sum
    axes: frozenset[int]


def atom(value: Hashable, exponent: float = 1) -> Sum:
    return Sum({frozenset({(value, exponent)}): 1})


def number(value: float) -> Sum:
    return Sum({frozenset(): value})


def extent(size: Any) -> Sum:
    if isinstance(size, int) or size.is_Integer:
        return number(int(size))
    return _product(map(extent, size.args)) if size.is_Mul else atom(Extent(size))


def call(function: str, x: Sum) -> Sum:
    """Each sigmoid becomes a `tanh` and each `erfc` an `erf`, of an argument with a fixed sign."""
    if function == "sigmoid":
        return call("tanh", x * 0.5) * 0.5 + 0.5
    if function == "erfc":
        return call("erf", x) * -1 + 1
    if function in ("erf", "tanh") and x.terms and max(x.terms.values()) < 0:
        return atom(Call(function, x * -1)) * -1
    return atom(Call(function, x))


def mean(x: Sum, axes: frozenset[int]) -> Sum:
    total: Counter[Monomial] = Counter()
    for monomial, factor in x.terms.items():
        varying = frozenset(item for item in monomial if varies_along(item[0]) & axes)
        term, inner = Sum({monomial - varying: factor}), Sum({varying: 1})
        along = axes & varies_along(Base(inner))
        match list(varying):
            case [(Reduction("mean", innermost, earlier), 1)]:
                term *= atom(Reduction("mean", innermost, earlier | along))
            case [_, *_]:
                term *= atom(Reduction("mean", inner, along))
        total.update(term.terms)
    return Sum(total)


def is_variance(x: Sum) -> bool:
    means = [a for a in x.atoms() if isinstance(a, Reduction) and a.function == "mean"]
    return any(
        x == mean(centre.inner**2, centre.axes) - atom(centre) ** 2
        for centre in means
        if len(means) == 2
    )


def varies_along(value: Hashable) -> frozenset[int]:
    if isinstance(value, Input):
        return value.axes
    if not isinstance(value, Base | Call | Reduction):
        return frozenset()
    inner = frozenset[int]().union(*map(varies_along, value.inner.atoms()))
    return inner - value.axes if isinstance(value, Reduction) else inner


def _degree(monomial: Monomial) -> float:
    """In the input."""
    total = 0.0
    for base, exponent in monomial:
        if isinstance(base, Reduction) and base.function == "mean":
            total += exponent * _degree(next(iter(base.inner.terms)))
        elif not isinstance(base, Base | Extent):
            total += exponent
    return total


def _as_sum(value: Sum | float) -> Sum:
    return value if isinstance(value, Sum) else number(value)


def _product(factors: Iterable[Sum]) -> Sum:
    total = number(1)
    for factor in factors:
        total *= factor
    return total


def _times(first: Monomial, second: Monomial) -> Monomial:
    if not (first and second):
        return first or second
    powers = dict(first)
    for base, exponent in second:
        if powers.get(base, 0) * exponent < 0 and not isinstance(base, Extent):
            raise Opaque  # `x / x` is NaN at 0.
        powers[base] = powers.get(base, 0) + exponent
    return frozenset(_raised(base, exponent) for base, exponent in powers.items() if exponent)


def _raised(base: Hashable, exponent: float) -> tuple[Hashable, float]:
    """An even power needs no `abs`."""
    if isinstance(base, Call) and base.function == "abs" and exponent % 2 == 0:
        (inner, *others) = base.inner.atoms() or [None]
        return (inner if not others and base.inner == atom(inner) else Base(base.inner)), exponent
    return base, exponent


def _without_whole_roots(terms: Mapping[Monomial, float]) -> Sum:
    """Multiplies out a sum whose root has been squared again."""
    plain, expanded = {}, []
    for monomial, factor in terms.items():
        whole = [(a, n) for a, n in monomial if isinstance(a, Base) and n > 0 and n == int(n)]
        if whole:
            rest = Sum({monomial.difference(whole): factor})
            expanded.append(_product([rest, *(a.inner**n for a, n in whole)]))
        else:
            plain[monomial] = factor
    return sum(expanded, Sum(plain))


def _as_logistic(x: Sum) -> Sum | None:
    """`1 / (c + c * exp(u))`."""
    factor = x.terms.get(frozenset(), 0)
    match list(x.atoms()):
        case [Call("exp", inner) as grown] if factor and x == (atom(grown) + 1) * factor:
            return call("sigmoid", inner * -1) * (1 / factor)
    return None
