"""Searches the declared ranges for a point at which some conditions hold.

A point that the search misses costs a refusal of such calls, and never a wrong result.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import sympy

from lowering.calling.symbolic import Ranges, to_formula
from lowering.capture.sizes.declared import Point
from lowering.support import formula

_SCANNED = 300  # Values on each side of the present one, when one size moves.
_PAIRED = 16  # Values for each of two that move.

_text = functools.lru_cache(4096)(to_formula)


def holds(condition: Any, point: Point) -> bool:
    return bool(formula.evaluate(_text(condition), {s.name: n for s, n in point.items()}))


def find(
    wanted: Any, others: Sequence[Any], near: Point, ranges: Ranges, is_new: Callable[[Point], bool]
) -> Point | None:
    """One where `wanted` and the `others` hold. Sizes of 0 and 1, being special, come last."""
    texts = [_text(condition) for condition in (wanted, *others)]
    named = {symbol.name: value for symbol, value in near.items()}
    constants = {int(n) for n in wanted.atoms(sympy.Integer)}
    groups = _groups(wanted.free_symbols, others, near)
    for move in _moves(groups, constants, near, ranges):
        sizes = named | {symbol.name: value for symbol, value in move.items()}
        if all(formula.evaluate(text, sizes) for text in texts) and is_new({**near, **move}):
            return {**near, **move}
    return None


def _groups(symbols: set[Any], others: Sequence[Any], near: Point) -> list[tuple[Any, ...]]:
    """Each symbol alone, with those that it must equal, and with all that it equals now."""
    ties = [x.free_symbols for x in others if isinstance(x, sympy.Eq) and x.rhs.is_Symbol]

    def tied_to(symbol: Any) -> set[Any]:
        group = {symbol}
        for _ in ties:
            group = group.union(*(tie for tie in ties if tie & group))
        return group

    def equal_to(symbol: Any) -> set[Any]:
        return {other for other in near if near[other] == near[symbol]}

    ordered = sorted(symbols, key=str)
    found = [*({symbol} for symbol in ordered), *map(tied_to, ordered), *map(equal_to, ordered)]
    return list(dict.fromkeys(tuple(sorted(group, key=str)) for group in found))


def _moves(
    groups: Sequence[tuple[Any, ...]], constants: set[int], near: Point, ranges: Ranges
) -> Iterator[Point]:
    def values(group: tuple[Any, ...], special: tuple[int, ...]) -> list[int]:
        bounds = [ranges[symbol] for symbol in group]
        found = [*special, *_ordinary(near[group[0]], constants, bounds)]
        return [n for n in found if all(a <= n <= (n if b is None else b) for a, b in bounds)]

    for special in ((), (1, 0)):
        each = {group: values(group, special) for group in groups}
        for group in groups:
            for value in each[group][: len(special) or None]:
                yield dict.fromkeys(group, value)
        for a, b in itertools.combinations(groups, 2):
            for x, y in itertools.product(each[a][:_PAIRED], each[b][:_PAIRED]):
                yield dict.fromkeys(a, x) | dict.fromkeys(b, y)
    for value in (1, 0):
        if all(ranges[symbol][0] <= value for symbol in near):
            yield dict.fromkeys(near, value)


def _ordinary(present: int, constants: set[int], bounds: Iterable[Any]) -> list[int]:
    """Nearest first, then further and further off."""
    marks = {*constants, *(-n for n in constants), *(end or 0 for pair in bounds for end in pair)}
    found = {*range(present - _SCANNED, present + _SCANNED), *(2**n for n in range(31))}
    found |= {mark + step for mark in marks for step in (-1, 0, 1)}
    return sorted(found - {0, 1}, key=lambda n: (abs(n - present), -n))
