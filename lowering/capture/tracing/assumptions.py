"""Finds which facts about the example a trace relies on, by tracing as though they were otherwise.

If the graph comes out the same, as for `x if x.is_contiguous() else x.contiguous()`, a call may
differ in that. Otherwise it is checked.
"""

import dataclasses
import itertools
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from lowering.capture.graphs import digests, editing, memory
from lowering.capture.objects import tables
from lowering.capture.objects.assignments import Assignments
from lowering.capture.python_state import agreement, exports, readings
from lowering.capture.python_state.calls import Calls
from lowering.capture.python_state.plan import Plan
from lowering.capture.tracing import key_order
from lowering.capture.tracing.key_order import KeyOrder, Shuffle
from lowering.capture.tracing.questions import ASKED, Question, Questions
from lowering.errors import Error, ExportError
from lowering.program.origin import is_user_file

ASSUMED = "lowering_assumed"  # On an input: a list of `Question`, `Identity` and `KeyOrder`.
_MOST_FLIPPED = 3  # Each further site would double the number of traces.
_VARIABLES = ("LOAD_FAST", "LOAD_DEREF", "LOAD_ATTR", "BINARY_SUBSCR", "BINARY_OP")

Twins = Mapping[int, int]  # For a leaf of the arguments, an earlier one that is the same tensor.


@dataclass(frozen=True)
class Identity:
    """Earlier leaves."""

    same_as: list[int]
    apart_from: list[int]
    cause: str


@dataclass
class _Trace:
    program: ExportedProgram
    calls: Calls
    questions: Questions

    @property
    def inputs(self) -> list[fx.Node]:
        return memory.user_inputs(self.program)

    def digest(self, twins: Twins) -> Any:
        seen, inputs = self.calls.seen, self.inputs
        names = digests.placeholder_names(self.program, seen.paths)
        names |= {inputs[leaf]: names[inputs[first]] for leaf, first in twins.items()}
        form = self.program.call_spec.out_spec
        return digests.of_graph(self.program.graph, names), form, seen.returned, seen.edits


class _Tracer:
    def __init__(
        self, model: torch.nn.Module, example: Any, export: Callable[[Assignments], ExportedProgram]
    ) -> None:
        self._model, self._export = model, export
        self.leaves = pytree.tree_leaves(example)

    def trace(
        self,
        plan: Plan,
        twins: Twins,
        flipped: Collection[Any] = (),
        shuffle: Shuffle | None = None,
    ) -> _Trace:
        questions = Questions(flipped)

        def prepare(arguments: Any) -> Any:
            leaves, structure = pytree.tree_flatten(arguments)
            questions.note_inputs(leaves)
            joined = [leaves[twins.get(index, index)] for index in range(len(leaves))]
            arguments = structure.unflatten(joined) if twins else arguments
            return key_order.shuffled(arguments, shuffle) if shuffle else arguments

        with questions.noted():
            found = exports.settled(self._model, self.leaves, self._export, prepare, plan)
        questions.note_bodies(found[0])
        return _Trace(*found, questions)

    def alike(
        self,
        known: _Trace,
        plan: Plan,
        twins: Twins,
        flipped: Collection[Any] = (),
        shuffle: Shuffle | None = None,
    ) -> _Trace | None:
        """The other trace, if it computes the same."""
        try:
            other = self.trace(plan.copy(), twins, flipped, shuffle)
        except Error:
            return None
        return other if other.digest(twins) == known.digest(twins) else None


def settled(
    model: torch.nn.Module, example: Any, export: Callable[[Assignments], ExportedProgram]
) -> tuple[ExportedProgram, Assignments]:
    """Calls `export` as often as it takes. `layouts.pin` reads the assumptions from the graph."""
    tracer, plan = _Tracer(model, example, export), agreement.plan_so_far()
    twins: Twins = {}
    found = tracer.trace(plan, twins)
    _refuse_readings(tracer, found, plan)
    pairs = list(_alike_inputs(found.inputs))
    test = _identity_test(found) if pairs else None
    if test and not all(tracer.alike(found, plan, x) for x in _cases(pairs, tracer.leaves)):
        if twins := _twins(pairs, lambda a, b: tracer.leaves[a] is tracer.leaves[b]):
            found = tracer.trace(plan, twins)
        for leaf, group in itertools.groupby(pairs, lambda pair: pair[1]):
            others = [other for other, _ in group]
            same = [x for x in others if tracer.leaves[x] is tracer.leaves[leaf]]
            _assume(found.inputs[leaf], Identity(same, sorted({*others} - {*same}), test))
    for question in _binding(tracer, found, plan, twins):
        for leaf in question.leaves:
            _assume(found.inputs[leaf], dataclasses.replace(question, leaves=set()))
    if not all(tracer.alike(found, plan, twins, (), x) for x in key_order.shuffles(model, example)):
        order = KeyOrder(key_order.gathered_keywords(model, example))
        for node in found.inputs:
            _assume(node, order)
    agreement.note(plan, found.program, found.calls.seen.paths)
    return found.program, found.calls.seen


def _refuse_readings(tracer: _Tracer, found: _Trace, plan: Plan) -> None:
    places = [*dict.fromkeys(found.calls.stand_ins.readings.places)]
    for skew in readings.SKEWS if places else ():
        if not tracer.alike(found, dataclasses.replace(plan, skew=skew), {}):
            raise ExportError(
                f"the model depends on {' or '.join(places[:4])}, which would be the same in "
                "every compiled call; pass the value in as a tensor"
            )


def _assume(node: fx.Node, fact: Question | Identity | KeyOrder) -> None:
    node.meta[ASSUMED] = [*node.meta.get(ASSUMED, ()), fact]


def _binding(tracer: _Tracer, found: _Trace, plan: Plan, twins: Twins) -> list[Question]:
    """The questions whose answers may matter."""
    asked = dict(found.questions.asked)
    bound = {site for i, site in enumerate(asked) if i in _asked_of_written(found.program)}
    tried: list[set[Any]] = []
    while True:
        doubtful = [site for site, x in asked.items() if site in bound or not x.only_chooses_a_copy]
        free = [x for x in doubtful if asked[x].has_two_answers and x not in bound][:_MOST_FLIPPED]
        sets = (set(x) for n in range(len(free)) for x in itertools.combinations(free, n + 1))
        if (flipped := next((x for x in sets if x not in tried), None)) is None:
            return [asked[site] for site in doubtful if site not in free]
        tried.append(flipped)
        other = tracer.alike(found, plan, twins, flipped)
        if other is None or len(_asked_of_written(other.program)) > len(
            _asked_of_written(found.program)
        ):
            bound |= flipped
            continue
        for site, question in other.questions.asked.items():
            asked.setdefault(site, question).leaves |= question.leaves


def _asked_of_written(program: ExportedProgram) -> set[int]:
    """A wrong answer does not make `contiguous` copy, so it hides what a write would then do."""
    nodes = list(editing.all_nodes(program.graph_module))
    asked = [node for node in nodes if ASKED in node.meta]
    targets = (x for node in nodes if asked for x in memory.written_by(node))
    written = set().union(*map(memory.memories, targets))
    return {site for node in asked if memory.memories(node) & written for site in node.meta[ASKED]}


def _alike_inputs(inputs: Sequence[fx.Node]) -> list[tuple[int, int]]:
    """The pairs that a call could give one tensor for, ordered by the later one."""
    fakes = [(i, x) for i, node in enumerate(inputs) if torch.is_tensor(x := node.meta.get("val"))]
    return [
        (i, j)
        for index, (j, b) in enumerate(fakes)
        for i, a in fakes[:index]
        if (a.dtype, a.dim()) == (b.dtype, b.dim())
        if all(
            type(m) is not int or type(n) is not int or m == n
            for m, n in zip(a.shape, b.shape, strict=True)
        )
    ]


def _twins(pairs: list[tuple[int, int]], is_same: Callable[[int, int], bool]) -> dict[int, int]:
    twins: dict[int, int] = {}
    for a, b in pairs:
        if is_same(a, b):
            twins.setdefault(b, twins.get(a, a))
    return twins


def _cases(pairs: list[tuple[int, int]], leaves: list[Any]) -> list[Twins]:
    cases = [_twins(pairs, lambda a, b: leaves[a] is leaves[b]), _twins(pairs, lambda *_: True)]
    cases += [{b: a} for a, b in pairs] if len(pairs) <= 6 else []
    return [case for index, case in enumerate(cases) if case and case not in cases[:index]]


def _identity_test(found: _Trace) -> str | None:
    """Words for a function that may ask whether two tensors are one, which no hook can see."""
    for function in found.calls.outside.functions:
        code = function.__code__
        if _compares_identities(code) and _may_have_run(code, found.program):
            return f"`is` or id() in {code.co_name} at {code.co_filename}:{code.co_firstlineno}"
    return None


def _compares_identities(code: types.CodeType) -> bool:
    if not is_user_file(code.co_filename):
        return False
    steps = tables.instructions(code)
    tests = [steps[i - 2 : i] for i, (op, _) in enumerate(steps) if op == "IS_OP"]
    tests = [x for x in tests if x[0][0] != "LOAD_GLOBAL"]  # Such as a member of an enum.
    tests = [x for x in tests if x[1][0].startswith(_VARIABLES) and ("LOAD_FAST", "self") not in x]
    if tables.is_installed(code):
        # A library asks this of modules and functions throughout, and of tensors only by name.
        return any(op.startswith("LOAD_FAST") for _, (op, _) in tests)
    return bool(tests) or ("LOAD_GLOBAL", "id") in steps


def _may_have_run(code: types.CodeType, program: ExportedProgram) -> bool:
    """Most of a library's functions have no part in a call. Those that do make ops."""
    if not tables.is_installed(code):
        return True
    traces = {node.stack_trace or "" for node in editing.all_nodes(program.graph_module)}
    lines = {line for trace in traces for line in trace.splitlines()}
    return any(code.co_filename in x and x.endswith(f"in {code.co_name}") for x in lines)
