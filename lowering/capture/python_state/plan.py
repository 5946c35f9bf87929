"""How each changing value is treated. Every export that finds this wanting starts another."""

import copy
import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from lowering.capture.python_state import lines
from lowering.errors import Error, ExportError

MOST_CALLS = 16

# A phase, and the outcome of each condition that has been decided in it.
Route = tuple[int, tuple[bool, ...]]


class Treatment(enum.IntEnum):
    """In the order in which they are tried."""

    EXACT = enum.auto()  # Part of the phase, until it is seen to change from call to call.
    VARIABLE = enum.auto()  # Kept in a buffer.
    UNKNOWN = enum.auto()  # Dropped, in the hope that nothing needs it.
    LISTED = enum.auto()  # Part of the phase, in the hope that it has few values.


class Replanned(Error):
    """Ends an export whose plan has changed."""


class Refusal(ExportError):
    """The line that assigns to `path` is still to be found."""

    def __init__(self, path: str, reason: str) -> None:
        self.path, self.reason = path, reason
        super().__init__(*self.at("").args)

    def at(self, place: str) -> ExportError:
        return ExportError(f"the model changes '{self.path}'{place}, {self.reason}")


@dataclass
class Plan:
    treatments: dict[str, Treatment] = field(default_factory=dict)
    kinds: dict[str, type] = field(default_factory=dict)  # Of the numbers that are variables.
    needs: dict[str, str] = field(default_factory=dict)  # Where a value was needed, in words.
    # Numbers with one of these names share a variable while they are equal. Otherwise a model
    # that tests a counter in each layer would have a route for each combination of outcomes.
    shared: set[str] = field(default_factory=set)
    # Whether the first call has the model's own numbers in place of variables. Other values of
    # them may not go with the rest of the first phase, as a length does not with a None.
    starts_exactly: bool = False
    conditions: dict[Route, Any] = field(default_factory=dict)
    raises: dict[Route, str] = field(default_factory=dict)
    revision: int = 0
    skew: int = 0  # Of the `readings`.
    # The rest is what the traces for other sizes have found, which this one must keep to.
    phases: list[Any] = field(default_factory=list)
    types: dict[str, Any] = field(default_factory=dict)  # Of the variables.
    live: set[str] = field(default_factory=set)  # The variables that a result depends on.
    names: set[str] = field(default_factory=set)  # Theirs in the state.
    # For a tensor that a call leaves, the model's own whose memory it shares. "" is another's.
    aliases: dict[str, frozenset[str]] = field(default_factory=dict)
    rewritten: set[str] = field(default_factory=set)  # The model's tensors that every call writes.

    def copy(self) -> "Plan":
        return Plan(**{name: copy.copy(value) for name, value in vars(self).items()})

    def treatment(self, path: str) -> Treatment:
        return self.treatments.get(path, Treatment.EXACT)

    def treat(self, path: str, treatment: Treatment) -> None:
        self.treatments[path] = treatment
        self.start_over()

    def start_over(self) -> None:
        self.conditions, self.raises = {}, {}
        self.phases, self.types, self.live = [], {}, set()
        self.revision += 1

    def give_up(self, path: str, place: str) -> None:
        """Moves on to the next treatment, since Python needed the value at `place`."""
        self.needs[path] = place
        self.treat(path, Treatment(min(self.treatment(path) + 1, Treatment.LISTED)))

    def need(self, path: str) -> NoReturn:
        self.give_up(path, lines.running())
        raise Replanned

    def refuse(self, path: str, problem: str, way_out: str) -> NoReturn:
        raise Refusal(
            path,
            f"and a later call depends on it{self.needs.get(path, '')}; {problem}, so {way_out}",
        )
