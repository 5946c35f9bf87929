"""The graphs of a model, and the conditions under which each is right."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import sympy

from lowering.capture.sizes.declared import Declared
from lowering.capture.tracing.trace import Traced
from lowering.support import formula, local_paths

_T = TypeVar("_T")


@dataclass(frozen=True)
class Assumption:
    """A condition that held in a trace. It is open if the model may work where it does not."""

    condition: Any
    is_open: bool
    asker: str  # The op and the line, in words.
    shapes_an_op: bool = False  # Whether it went only into the shape of one op's result.

    def reason(self, why: str | None = None) -> str:
        """Why a call has to meet it."""
        if why is None:
            return f"{self.asker} {'depends on' if self.is_open else 'needs'} that"
        return f"{self.asker} depends on that, and {why}"


def failing_with(error: Exception) -> str:
    """For a `reason`. Saved files hold those, so it names no folder."""
    cause = error.__cause__ or error
    words = formula.brief(local_paths.from_message(str(cause)))
    return f"the other case fails with {type(cause).__name__}: {words}"


def joined(*paths: Iterable[Assumption]) -> list[Assumption]:
    found: dict[Any, Assumption] = {}
    for assumption in (x for path in paths for x in path):
        found.setdefault(assumption.condition, assumption)
    return list(found.values())


@dataclass
class Variant(Generic[_T]):
    """A graph. It equals the model wherever one of its `routes` and all of its `needs` hold."""

    traced: Traced
    capture: _T
    routes: list[list[Assumption]]  # What each trace that gave this graph assumed on the way.
    environment: Any  # Of its symbols.
    needs: Callable[[], list[Assumption]]  # Each further step on the graph may add to them.

    def paths(self) -> list[list[Assumption]]:
        needs = self.needs()
        return [joined(route, needs) for route in self.routes]


@dataclass
class Explored(Generic[_T]):
    declared: Declared
    variants: list[Variant[_T]] = field(default_factory=list)
    reasons: dict[Any, str] = field(default_factory=dict)  # For conditions with only one side.
    # Adds a graph for the example with its sizes of 0 and 1 fixed, and says whether it could.
    fix_example: Callable[[], bool] = bool
    unexplored: list[Assumption] = field(default_factory=list)

    def assumptions(self) -> Iterator[Assumption]:
        return (x for variant in self.variants for path in variant.paths() for x in path)

    def leading_away_from(self, variant: Variant[_T]) -> Iterator[Assumption]:
        """The branches at which other traces part from those that gave this graph."""
        own = {x.condition for path in variant.paths() for x in path}
        for other in self.assumptions():
            if other.is_open and other.condition not in own and sympy.Not(other.condition) in own:
                yield other
