"""Decides for which dynamic sizes the exported graph also serves size 1.

Export traces as if no dynamic size were 1, so the only way to learn whether `squeeze()` or
`if x.shape[0] == 1` matters is to run the model at that size. Of a derived size, such
as that of `x[1:]`, PyTorch asks all the time, and records a guard that mostly changes nothing.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import sympy

from lowering import formula
from lowering.capture import examples
from lowering.capture.constraints import (
    Ranges,
    dynamic_sizes,
    linear_form,
    recorded_guards,
    to_formula,
    to_guards,
)
from lowering.capture.probes import Probe
from lowering.capture.trace import Traced

_MOST_TRIED = 10_000  # Combinations of sizes, in the search for one that a guard excludes.


def widen(traced: Traced, fakes: Sequence[Any], ranges: Ranges, dynamic_shapes: Any) -> Ranges:
    """Lowers export's own bounds as far as the user's range and the firm guards allow."""
    if traced.module is None:
        # Export's bound of 2 looks like a user's, but a user mostly bounds both ends.
        return {
            symbol: (1 if (low, high) == (2, None) else low, high)
            for symbol, (low, high) in ranges.items()
        }
    if not ranges:
        return ranges
    asked = dict(sorted(_bounded_by_user(traced, fakes, dynamic_shapes), key=lambda pair: pair[1]))
    _, firm = _sorted_guards(recorded_guards(fakes, ranges))

    def lowest(symbol: sympy.Symbol, low: int) -> int:
        own = to_guards([x for x in firm if x.free_symbols == {symbol} and low > 2], ranges)
        values = range(asked.get(symbol, 1), low)
        return next(
            (n for n in values if all(formula.evaluate(text, {str(symbol): n}) for text in own)),
            low,
        )

    return {symbol: (lowest(symbol, low), high) for symbol, (low, high) in ranges.items()}


def narrow(probe: Probe, ranges: Ranges, conditions: Sequence[Any]) -> Ranges:
    """Raises a bound of 1 to 2 where the model and its graph disagree at that size."""
    candidates = [symbol for symbol, (low, _) in ranges.items() if low == 1]

    def serves_one(symbol: sympy.Symbol) -> bool:
        # Eager does not check every size that must agree, and would read out of bounds.
        verdict = probe.agrees(dict.fromkeys(_equal_to(symbol, conditions), 1))
        if verdict is None:
            # It may be tied by indexing to a size that export left free: a mask's to its input's.
            hints = probe.hints
            verdict = probe.agrees({s: 1 for s in candidates if hints[s] == hints[symbol]})
        if verdict is None:  # Or by a product of sizes, as in `reshape_as`.
            verdict = probe.agrees(dict.fromkeys(candidates, 1))
        return bool(verdict)

    excluded = {symbol for symbol in candidates if not serves_one(symbol)}
    rest = set(candidates) - excluded
    if len(rest) > 1 and not probe.agrees(dict.fromkeys(rest, 1)):
        excluded |= rest
    return {s: (2 if s in excluded else low, high) for s, (low, high) in ranges.items()}


def needed_guards(
    probe: Probe, ranges: Ranges, guards: Mapping[Any, str], conditions: Sequence[Any]
) -> list[Any]:
    """Drops a guard that a size is not 0 or 1, if the model and its graph agree where it is."""
    doubted, firm = _sorted_guards(guards)
    # A branch on one size alone changes only where that is 1, which `narrow` has tried.
    doubted += [guard for guard in probe.branches if len(guard.free_symbols) > 1]
    verdicts: dict[Any, bool | None] = {}

    def is_needed(guard: Any) -> bool:
        found = _smallest_excluded(guard, [*firm, *conditions], ranges, probe)
        if found is not None and (key := frozenset(found.items())) not in verdicts:
            verdicts[key] = probe.agrees(found)
        return found is None or not verdicts[key]

    return [*firm, *filter(is_needed, doubted)]


def unproven(probe: Probe, ranges: Ranges, needed: Sequence[Any]) -> list[str]:
    """A note for each line whose branch for size 1 is ignored on the strength of a trial.

    A library's are left out: its user cannot change them, and they mostly choose a faster kernel.
    """
    places = {
        (file, line)
        for guard, asked in probe.branches.items()
        if guard not in needed
        if any(ranges[s][0] == 1 and guard.subs(s, 1) != sympy.true for s in guard.free_symbols)
        for file, line in asked
        if not {"site-packages", "dist-packages"}.intersection(Path(file).parts)
    }
    return [
        f"{file}:{line} takes another branch at size 1, which the graph does not. A trial found no "
        "difference; if other inputs would show one, use Dim(min=2) and compile size 1 apart"
        for file, line in sorted(places)
    ]


def _sorted_guards(guards: Mapping[Any, str]) -> tuple[list[Any], list[Any]]:
    """Those that only keep a size from being 0 or 1, and the firm ones."""
    doubted, firm = [], []
    for guard, place in guards.items():
        is_above_one = (type(guard), *guard.args[1:]) in ((sympy.Ge, 2), (sympy.Gt, 1))
        # PyTorch asks this when it lays out a result, or looks at an operand's strides.
        if is_above_one and ("is_contiguous" in place or "_prims_common" in place):
            firm.append(sympy.Ge(guard.lhs, 0, evaluate=False))
            doubted += [sympy.Ne(guard.lhs, size, evaluate=False) for size in (0, 1)]
        elif _only_excludes_one(guard) or (isinstance(guard, sympy.Ne) and "_reshape_" in place):
            doubted.append(guard)
        else:
            firm.append(guard)
    return doubted, firm


def _only_excludes_one(guard: Any) -> bool:
    if isinstance(guard, sympy.And | sympy.Or):
        return all(map(_only_excludes_one, guard.args))
    if not isinstance(guard, sympy.Ne) or "Mod" in str(guard):
        return False
    return any(side in (0, 1) for side in guard.args)


def _smallest_excluded(
    guard: Any, firm: Sequence[Any], ranges: Ranges, probe: Probe
) -> dict[sympy.Symbol, int] | None:
    """Sizes that break `guard` and none of the `firm` ones. Others stay as in the example."""
    symbols, hints = set(guard.free_symbols), probe.hints
    for _ in ranges:
        symbols = symbols.union(*(x.free_symbols for x in firm if x.free_symbols & symbols))
    order, each = sorted(symbols, key=str), int(_MOST_TRIED ** (1 / len(symbols)))
    wanted = [
        f"not ({to_formula(guard)})",
        *(to_formula(x) for x in firm if x.free_symbols & symbols),
    ]
    for values in itertools.product(*(range(ranges[s][0], hints[s] + 1)[:each] for s in order)):
        named = dict(zip(map(str, order), values, strict=True))
        if all(formula.evaluate(text, named) for text in wanted):
            return dict(zip(order, values, strict=True))
    return None


def _equal_to(symbol: sympy.Symbol, conditions: Sequence[Any]) -> set[sympy.Symbol]:
    pairs = [
        set(condition.args)
        for condition in conditions
        if isinstance(condition, sympy.Eq) and all(side.is_Symbol for side in condition.args)
    ]
    equal = {symbol}
    for _ in pairs:
        equal = equal.union(*(pair for pair in pairs if pair & equal))
    return equal


def _bounded_by_user(
    traced: Traced, fakes: Sequence[Any], dynamic_shapes: Any
) -> Iterator[tuple[sympy.Symbol, int]]:
    assert traced.module is not None and traced.example is not None
    for request in examples.requests(traced.module, traced.example, dynamic_shapes):
        expr = dynamic_sizes(fakes[request.leaf]).get(request.axis)
        form = None if expr is None else linear_form(expr)
        minimum = getattr(request.dim, "min", None)
        if form is not None and minimum is not None and minimum > form[1] + form[2]:
            symbol, scale, offset = form
            yield symbol, -((offset - minimum) // scale)
