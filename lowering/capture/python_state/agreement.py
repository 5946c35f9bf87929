"""Makes the graphs for different sizes of one model agree on its state.

A call of one size may leave what only a call of another reads, as a prompt does for the tokens
that follow it. So each graph must know every phase, and keep everything that any of them needs.
"""

import contextvars
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from torch.export import ExportedProgram

from lowering.capture.graphs import memory
from lowering.capture.python_state.plan import Plan

_T = TypeVar("_T")


class _Outdated(Exception):
    """The earlier graphs were traced by another plan."""


@dataclass
class _Agreement:
    plan: Plan = field(default_factory=Plan)
    # Of the model's own tensors, by path: the state of each graph, and what any reads or writes.
    states: list[set[str]] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)


_current: contextvars.ContextVar[_Agreement | None] = contextvars.ContextVar("plan", default=None)


def reached(trace_every_size: Callable[[], _T]) -> _T:
    """Calls it again while one of its traces finds state that an earlier one left out."""
    agreement = _Agreement()
    token = _current.set(agreement)
    try:
        while True:
            try:
                return trace_every_size()
            except _Outdated:
                agreement.states.clear()
    finally:
        _current.reset(token)


def plan_so_far() -> Plan:
    agreement = _current.get()
    return replace(agreement.plan.copy(), conditions={}, raises={}) if agreement else Plan()


def note(plan: Plan, program: ExportedProgram, paths: Mapping[int, str]) -> None:
    """Takes in a trace that has succeeded."""
    if (agreement := _current.get()) is None:
        return
    weights = {node: paths[id(x)] for node, _, x in memory.weights(program) if id(x) in paths}
    owners = memory.owners(program.graph.nodes)
    targets = {owners[x] for node in program.graph.nodes for x in memory.written_by(node)}
    written = {path for node, path in weights.items() if node in targets}
    read = {path for node, path in weights.items() if node.users and not memory.idle_copy(node)}
    agreement.read |= read
    agreement.written |= written
    agreement.states.append(read & written)
    own = (agreement.read & agreement.written) - plan.names
    plan.rewritten |= {path for path in own if any(path not in x for x in agreement.states)}
    before, agreement.plan = agreement.plan, plan
    if len(agreement.states) > 1 and _terms(before) != _terms(plan):
        raise _Outdated


def _terms(plan: Plan) -> Any:
    return plan.treatments, plan.phases, plan.live, plan.rewritten
