"""States the sizes that some graphs serve, as ranges and as few further conditions as it can."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy

from lowering.calling.symbolic import Ranges, linear_form
from lowering.capture.sizes import witnesses
from lowering.errors import UnsupportedError

Path = Sequence[Any]  # Conditions that all hold, each of which may rest on those before it.

_MOST_STEPS = 4096  # From the start of a range to the first size that is served.


@dataclass(frozen=True)
class Coverage:
    """The points in `ranges` where all of `common` hold, and one of the `alternatives` if any."""

    ranges: Ranges
    common: Path = ()
    alternatives: Sequence[Path] = ()
    # The condition behind each end of a range that is not the declared one.
    causes: dict[tuple[sympy.Symbol, int], Any] = field(default_factory=dict)

    @classmethod
    def of(cls, paths: Sequence[Path], declared: Ranges) -> "Coverage":
        paths = _merged([_without_repeats(path) for path in paths])
        if not (paths := [path for path in paths if _may_hold(path, declared)]):
            raise UnsupportedError("the ops need sizes that the declared ranges do not have")
        ranges: Ranges = {}
        causes = {}
        for symbol, (low, high) in declared.items():
            lows = [_lowest(path, symbol, low) for path in paths]
            highs = [_highest(path, symbol, high) for path in paths]
            low, causes[symbol, 0] = min(lows, key=lambda pair: pair[0])
            high, causes[symbol, 1] = max(highs, key=lambda pair: (pair[0] is None, pair[0] or 0))
            ranges[symbol] = low, high
        common = [x for x in paths[0] if all(x in path for path in paths)]
        rest = [[x for x in path if x not in common] for path in paths]
        found = {end: cause for end, cause in causes.items() if cause is not None}
        return cls(ranges, common, rest if all(rest) else (), found)


def _without_repeats(path: Path) -> list[Any]:
    """Also without a bound on a symbol that is no tighter than an earlier one."""
    kept: list[Any] = []
    for condition in dict.fromkeys(path):
        if condition != sympy.true and not any(_is_tighter(x, condition) for x in kept):
            kept.append(condition)
    return kept


def _is_tighter(bound: Any, other: Any) -> bool:
    symbol = next(iter(other.free_symbols), None)
    for relations, sign in (((">", ">="), 1), (("<", "<="), -1)):
        a, b = _limit(bound, symbol, (*relations, "==")), _limit(other, symbol, relations)
        if a is not None and b is not None:
            return sign * a >= sign * b
    return False


def _may_hold(path: Path, declared: Ranges) -> bool:
    ends = ((_lowest(path, s, a)[0], _highest(path, s, b)[0]) for s, (a, b) in declared.items())
    return all(high is None or low <= high for low, high in ends)


def _merged(paths: list[list[Any]]) -> list[list[Any]]:
    """A branch whose two sides are both served needs no mention."""
    for a, b in itertools.permutations(paths, 2):
        extra = [x for x in a if x not in b]
        if not extra:
            return _merged([path for path in paths if path is not b])
        if len(extra) == 1 and (opposite := sympy.Not(extra[0])) in b:
            return _merged([[x for x in p if p is not b or x != opposite] for p in paths])
    return paths


def _parts_about(path: Path, symbol: sympy.Symbol) -> Iterator[tuple[Any, Any]]:
    for condition in path:
        for part in sympy.And.make_args(condition):
            if symbol in part.free_symbols:
                yield part, condition


def _lowest(path: Path, symbol: sympy.Symbol, low: int) -> tuple[int, Any]:
    parts, cause = list(_parts_about(path, symbol)), None
    for part, condition in parts:
        if (limit := _limit(part, symbol, (">", ">=", "=="))) is not None and limit > low:
            low, cause = limit, condition
    for value in range(low, low + _MOST_STEPS):
        broken = next((x for part, x in parts if _fails_at(part, symbol, value)), None)
        if broken is None:
            return value, cause
        cause = broken
    return low + _MOST_STEPS, cause


def _fails_at(condition: Any, symbol: sympy.Symbol, value: int) -> bool:
    """Whatever the other symbols are."""
    if condition.free_symbols == {symbol}:
        return not witnesses.holds(condition, {symbol: value})
    try:
        return value in (0, 1) and condition.xreplace({symbol: sympy.Integer(value)}) == sympy.false
    except ZeroDivisionError:
        return True


def _highest(path: Path, symbol: sympy.Symbol, high: int | None) -> tuple[int | None, Any]:
    cause = None
    for part, condition in _parts_about(path, symbol):
        limit = _limit(part, symbol, ("<", "<=", "=="))
        if limit is not None and (high is None or limit < high):
            high, cause = limit, condition
    return high, cause


def _limit(condition: Any, symbol: sympy.Symbol, relations: Sequence[str]) -> int | None:
    """The last value that a linear condition with one of these relations allows."""
    if not isinstance(condition, sympy.Rel) or condition.free_symbols != {symbol}:
        return None
    for spelling in (condition, condition.reversed):
        form = linear_form(sympy.expand(spelling.lhs - spelling.rhs))
        if form is not None and spelling.rel_op in relations:
            _, scale, offset = form
            if ">" in relations:
                return -((offset - (spelling.rel_op == ">")) // scale)
            return (-offset - (spelling.rel_op == "<")) // scale
    return None
