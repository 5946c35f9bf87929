"""Traces a model at one point of its ranges after another, until its graphs cover them all."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sympy
from torch._prims_common import is_contiguous_or_false

from lowering.capture.functional import layouts
from lowering.capture.graphs import constraints
from lowering.capture.patches.fake_inputs import bodies_for_any_size, plain_answers, symbolic_inputs
from lowering.capture.sizes import fakes, forms, witnesses
from lowering.capture.sizes.declared import Declared, Point
from lowering.capture.sizes.questions import Questions, ties_sizes
from lowering.capture.sizes.variant import Assumption, Explored, Variant, failing_with, joined
from lowering.capture.tracing.trace import Traced
from lowering.errors import Error, ExportError

_T = TypeVar("_T")

MOST_GRAPHS = 16
MOST_TRACES = 64
_MOST_NODES = 8_000  # In all traces together, though any model may have `_LEAST_GRAPHS`.
_LEAST_GRAPHS = 4
_ORDINARY = 5  # Large enough that `size - 1` and `size // 2` are not 1 either.


@dataclass(frozen=True)
class _Outcome:
    point: Point
    path: Sequence[Assumption]
    error: Error | None = None

    def decides(self, point: Point) -> bool:
        """Whether a trace at `point` would end as this one did, or at a check that fails."""
        broken = _broken(self.path, point)
        return not broken or not broken[0].is_open


# A trace, the position of a branch on its path, and a point that may be on the other side.
_Side = tuple[_Outcome, int, Point]


def explore(
    declared: Declared, trace: Callable[[], Traced], capture: Callable[[Traced, int], _T]
) -> Explored[_T]:
    """`capture` takes each new graph, with its number, through the steps that ask about sizes."""
    return _Explorer(declared, trace, capture).run()


def trace_example(declared: Declared, trace: Callable[[], Traced]) -> Traced:
    """Only the graph that the example takes, with dynamic sizes."""
    explorer = _Explorer(declared, trace, lambda *_: None)
    explorer.serve_example()
    return explorer.found.variants[0].traced


class _Explorer(Generic[_T]):
    def __init__(
        self, declared: Declared, trace: Callable[[], Traced], capture: Callable[[Traced, int], _T]
    ) -> None:
        self._declared, self._trace, self._capture = declared, trace, capture
        self.found: Explored[_T] = Explored(declared, fix_example=self._fix_example)
        self._outcomes: list[_Outcome] = []
        self._failed: list[Assumption] = []  # Equal sizes, without which the model has failed.
        self._traces = self._nodes = 0

    def run(self) -> Explored[_T]:
        example, ordinary = self._declared.example, self._ordinary_point()
        # A graph from an ordinary point mostly serves 0 and 1 too, but not the other way round.
        first = self._attempt(ordinary) if ordinary != example else None
        if first is not None and first.error is None:
            self._outcomes.append(first)
        if not self._outcomes or _broken(self._outcomes[0].path, example):
            self.serve_example()
        pending: list[_Side] = []
        for outcome in self._outcomes:
            pending += [
                (outcome, i, outcome.point) for i, x in enumerate(outcome.path) if x.is_open
            ]
            while outcome is self._outcomes[-1] and (pending := self._other_sides(pending)):
                (parent, index, point), *pending = pending
                self._explore(parent.path[index], point)
        return self.found

    def _explore(self, assumption: Assumption, point: Point) -> None:
        if self._is_spent():
            self.found.unexplored.append(assumption)
            self._explain(assumption, "the model has more cases than are traced")
            return
        self._outcomes.append(self._visit(point))
        if (error := self._outcomes[-1].error) is not None:
            self._explain(assumption, failing_with(error))
            self._failed += [assumption] * ties_sizes(assumption.condition)

    def serve_example(self) -> None:
        self._outcomes.append(outcome := self._visit(self._declared.example))
        if outcome.error is not None:
            raise outcome.error

    def _fix_example(self) -> bool:
        example, count = self._declared.example, len(self.found.variants)
        for given in _special_sizes(_Outcome(example, ())):
            self._attempt(example, given)
        return len(self.found.variants) > count

    def _explain(self, assumption: Assumption, why: str) -> None:
        self.found.reasons.setdefault(assumption.condition, assumption.reason(why))

    def _ordinary_point(self) -> Point:
        point = dict(self._declared.example)
        for symbol, (_, high) in self._declared.ranges.items():
            if point[symbol] in (0, 1) and symbol not in self._declared.ints:
                point[symbol] = min(_ORDINARY, _ORDINARY if high is None else high)
        return point

    def _is_spent(self) -> bool:
        is_large = self._nodes > _MOST_NODES and len(self.found.variants) >= _LEAST_GRAPHS
        return is_large or self._traces >= MOST_TRACES or len(self.found.variants) >= MOST_GRAPHS

    def _other_sides(self, pending: Iterable[_Side]) -> list[_Side]:
        """With points that no trace has decided. Those most like the example come first."""
        found = [
            (outcome, index, new)
            for outcome, index, old in pending
            if (new := old if self._is_new(old) else self._other_side(outcome, index))
        ]
        example = self._declared.example
        return sorted(
            found,
            key=lambda side: sum(
                abs(math.asinh(n) - math.asinh(side[2][s])) for s, n in example.items()
            ),
        )

    def _other_side(self, outcome: _Outcome, index: int) -> Point | None:
        path, ranges = outcome.path, self._declared.ranges
        wanted, before = sympy.Not(path[index].condition), [x.condition for x in path[:index]]
        # The checks that came later are likely to come on the other side too.
        checks = [x.condition for x in path[index:] if not x.is_open]
        for others in ([*before, *checks], before):
            if point := witnesses.find(wanted, others, outcome.point, ranges, self._is_new):
                return point
        return None

    def _is_new(self, point: Point) -> bool:
        is_known = any(known.decides(point) for known in self._outcomes)
        return not is_known and not _broken(self._failed, point)

    def _visit(self, point: Point) -> _Outcome:
        """Some of PyTorch's code works at sizes 0 and 1 only if it knows them to be so."""
        first = last = self._attempt(point)
        for given in _special_sizes(first) if first.error is not None else ():
            if (last := self._attempt(point, given)).error is None:
                return last
        return _Outcome(point, first.path, last.error)

    def _attempt(self, point: Point, given: Sequence[Assumption] = ()) -> _Outcome:
        exports: list[Questions] = []  # A model with state in Python is exported more than once.
        earlier = [x.condition for known in self._outcomes for x in known.path if x.is_open]
        branches = {*earlier, *map(sympy.Not, earlier)}

        def new_mode() -> Any:
            exports.append(Questions(self._declared.ranges, point, given))
            return fakes.new_mode(exports[-1])

        def symbolic(example: Any, mode: Any) -> Any:
            return fakes.symbolic(example, self._declared, mode)

        def is_branch(node: Any) -> bool:
            if node.shape_env not in exports:
                return False
            node.shape_env.note_number(node._expr)
            return node.pytype is bool and node.expr in branches

        def assumed() -> list[Assumption]:
            return joined(*(questions.assumptions.values() for questions in exports))

        self._traces += 1
        route: list[Assumption] = []
        try:
            with (
                symbolic_inputs(new_mode, symbolic),
                plain_answers(is_branch),
                bodies_for_any_size(),
            ):
                traced = self._trace()
            self._nodes += len(traced.program.graph.nodes)
            route = joined(assumed(), _layout_is_ordinary(traced))
            questions = constraints.shape_environment(traced.program)
            questions.finish_route()
            if _broken(route, point):
                raise ExportError("a size of 1 decides whether a reshape makes a view or a copy")
            variant = self._variant(traced, questions, route, point)
        except Error as error:
            return _Outcome(point, joined(route, assumed()), error)
        return _Outcome(point, joined(variant.routes[-1], variant.needs()))

    def _variant(
        self, traced: Traced, questions: Questions, route: list[Assumption], point: Point
    ) -> Variant[_T]:
        variants = self.found.variants
        for known in variants:
            serves = not _broken(known.needs(), point)
            if serves and forms.are_same(known.traced, traced):
                # The sizes came out the same, so what the ops asked on the way made no difference.
                known.routes.append([x for x in route if not x.shapes_an_op])
                return known
        capture = self._capture(traced, len(variants))
        variants.append(Variant(traced, capture, [route], questions, questions.needs))
        return variants[-1]


def _broken(path: Sequence[Assumption], point: Point) -> list[Assumption]:
    return [x for x in path if not witnesses.holds(x.condition, point)]


def _layout_is_ordinary(traced: Traced) -> Iterator[Assumption]:
    """A dimension of size 1 can make a view of what is otherwise a copy."""
    for fake in layouts.tensors_whose_layout_matters(traced.program):
        sizes = () if is_contiguous_or_false(fake) else constraints.dynamic_sizes(fake).values()
        for size in sizes:
            if size.free_symbols <= fake.fake_mode.shape_env.backed_var_to_val.keys():
                yield Assumption(sympy.Ne(size, 1), True, "a tensor's layout in memory")


def _special_sizes(failed: _Outcome) -> Iterator[list[Assumption]]:
    """What to take for granted in further tries."""
    point, last = failed.point, failed.path[-1] if failed.path else None
    broken = set().union(*(x.condition.free_symbols for x in _broken(failed.path, point)))
    sizes = [symbol for symbol in point if symbol in broken]
    if not sizes and last is not None and isinstance(last.condition, sympy.Ne):
        # A size of 1 may have been meant to broadcast.
        sizes = [x for x in last.condition.args if x.free_symbols and x.xreplace(point) == 1][:1]
    more = [symbol for symbol in point if point[symbol] in (0, 1) and symbol not in sizes]
    asker = "the model" if last is None else last.asker
    for fixed in [sizes] * bool(sizes) + [[*more, *sizes]] * bool(more):
        yield [Assumption(sympy.Eq(size, size.xreplace(point)), True, asker) for size in fixed]
