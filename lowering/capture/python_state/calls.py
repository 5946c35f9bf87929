"""Traces a call of the model from each phase, and by each route through its conditions."""

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from lowering.capture.objects import assignments, python_builtins, tables
from lowering.capture.objects.assignments import Assignments
from lowering.capture.objects.snapshot import Cell, Record, Snapshot
from lowering.capture.patches import hooks
from lowering.capture.patches.registry import replaced
from lowering.capture.python_state import disguises, forms, lines, recipes, variables
from lowering.capture.python_state.aliases import Aliases
from lowering.capture.python_state.arguments import Arguments
from lowering.capture.python_state.forms import Form, Phase
from lowering.capture.python_state.plan import (
    MOST_CALLS,
    Plan,
    Refusal,
    Replanned,
    Route,
    Treatment,
)
from lowering.capture.python_state.stand_ins import StandIns
from lowering.capture.python_state.unknown import Doubt, is_unknown, report_use
from lowering.program.origin import is_user_file


@dataclass(frozen=True)
class Fork:
    """`key` names the condition in the graph. A side is another fork, or the index of a call."""

    key: Any
    if_true: "Fork | int"
    if_false: "Fork | int"


class Calls:
    """Those of one export. With a `sought` refusal, it ends at the line that makes that change."""

    def __init__(self, model: torch.nn.Module, plan: Plan, sought: Refusal | None = None) -> None:
        self.outside = Snapshot.of(model)
        self.seen = Assignments(dict(self.outside.paths))
        self.variables = variables.Variables(self.outside.tensors, plan.types)
        self.live = set(plan.live)  # The variables that a result depends on.
        self.phases: list[Phase] = []
        self.tree: Fork | int | None = None  # None if no call leaves anything in Python.
        self.route: Route = (0, ())
        self.guesses: dict[str, Doubt] = {}
        self.sizes: dict[str, Any] = {}
        self._model, self._plan, self._sought = model, plan, sought
        self._revision = plan.revision
        self.stand_ins = StandIns(plan, self.outside, self._guess)
        self._held: Snapshot | None = None
        self._made: dict[str, Any] = {}
        self._results: list[Any] = []
        self._outputs: list[Any] = []  # The form of each result, unless the first call is all.

    @contextlib.contextmanager
    def watching(self, prepare: Callable[[Any], Any]) -> Iterator[None]:
        """Surrounds the export, and leaves the model as it was. `prepare` maps the arguments."""

        # Dynamo traces the calls in a branch or a loop's body, and could not follow this.
        @torch.compiler.assume_constant_result
        def is_first(module: torch.nn.Module) -> bool:
            return self._held is None and vars(module) is vars(self._model)

        def call(original: Any, module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if not is_first(module):
                return original(module, *args, **kwargs)
            args, kwargs = prepare((args, kwargs))
            self._call = functools.partial(original, module, *args, **kwargs)
            leaves = pytree.tree_leaves((args, kwargs))
            if any(type(x) is torch.SymInt for x in leaves):
                disguises.shadow(self.outside, ("isinstance", "type"))
            elif variables.sizes_in(leaves):
                disguises.shadow(self.outside, ("isinstance",))
            held = self._start(args, kwargs)
            try:
                return self._explore()
            finally:
                held.restore()  # Export looks through the attributes even after a failure.

        kind = type(self._model)
        if isinstance(self._model, torch.fx.GraphModule):
            calls = hooks.graph_calls(self._model, call)
        elif is_user_file(kind.__call__.__code__.co_filename):
            calls = replaced(kind, "__call__", call)
        else:
            calls = hooks.module_calls(call)
        disguise = disguises.worn(self.outside) if self._plan.kinds else contextlib.nullcontext()
        try:
            with (
                calls,
                self.stand_ins.installed(),
                python_builtins.shadowed(self.outside.functions),
                disguises.spelt_out(self._need_text),
                disguise,
            ):
                yield
        finally:
            self.outside.restore()

    @property
    def present(self) -> list[Form]:
        """Those of the phase that is being traced."""
        return forms.in_phase(self.phases[self.route[0]] if self.phases else {})

    def record(self) -> None:
        """Puts into the plan what the traces for other sizes must keep to."""
        assert self._held is not None
        numbers = {record: index for index, record in enumerate(self._held.records)}
        self._plan.phases = [
            {(numbers[cell.record], cell.key): form for cell, form in phase.items()}
            for phase in self.phases[1:]
        ]
        self._plan.types, self._plan.live = self.variables.types, self.live
        self._plan.names |= {*self.seen.variables}

    def _start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Snapshot:
        self._held = Snapshot.of(self._model)
        self._arguments = Arguments(args, kwargs)
        self.seen.note_inputs((args, kwargs))
        tensors = [*self._held.tensors.values(), *assignments.tensors_in((args, kwargs))]
        self._rewind = recipes.checkpoint(tensors)
        self._aliases = Aliases(self._plan, self._held.tensors)
        self.sizes = variables.sizes_in(pytree.tree_leaves((args, kwargs)))
        self._counters = dict(self._numbers_at_first(self._held))
        describer = self._describer([])
        first = {cell: describer.describe(cell.path, n) for cell, n in self._counters.items()}
        self.phases = [{} if self._plan.starts_exactly else first]
        self.phases += [
            {Cell(self._held.records[index], key): form for (index, key), form in phase.items()}
            for phase in self._plan.phases
        ]
        self.variables.initial = describer.values
        return self._held

    def _numbers_at_first(self, held: Snapshot) -> Iterator[tuple[Cell, Any]]:
        for path, kind in self._plan.kinds.items():
            for record in held.records:
                if not (path.startswith(record.path) and record.table.write):
                    continue
                name = forms.last_name(path)
                for cell in (Cell(record, key) for key in dict.fromkeys([*record.before, name])):
                    if cell.path != path or self._plan.treatment(path) != Treatment.VARIABLE:
                        continue
                    value = cell.old
                    if value is tables.ABSENT and record.is_of_attributes:
                        value = getattr(type(record.owner), name, None)
                    if type(value) is kind:
                        yield cell, value

    def _describer(self, nodes: list[fx.Node]) -> forms.Describer:
        assert self._held is not None
        return forms.Describer(
            self._plan, self._held, self._aliases.paths, nodes, self.variables.declare
        )

    def _explore(self) -> Any:
        """Gives the output of the first call."""
        trees = [self._trace((index, ())) for index, _ in enumerate(self.phases)]  # They grow.
        if self._outputs:
            self._aliases.check(x for phase in self.phases for x in forms.in_phase(phase))
            self._stop_if_replanned()
            self.tree = self._by_phase(trees, 0)
        return self._results[0]

    def _by_phase(self, trees: list[Fork | int], first: int) -> Fork | int:
        """Balanced, since PyTorch traces a branch several times for each one around it."""
        if not (half := len(trees) // 2):
            return trees[0]
        middle = first + half
        variables.result(self.variables.tensor(variables.PHASE) < middle, ("test", middle))
        variables.stamp(None)
        earlier, later = self._by_phase(trees[:half], first), self._by_phase(trees[half:], middle)
        return Fork(middle, earlier, later)

    def _trace(self, route: Route) -> Fork | int:
        if route not in self._plan.conditions:
            self._begin(route)
            assumed = self.variables.assertions()
            with self._seeking():
                output = self._call()
            self.variables.check_overflow()
            self.variables.require(self.variables.assertions() - assumed)
            self._results.append(self._end(output))
            return len(self._results) - 1
        sides = [self._trace(x) for x in _sides(route) if x not in self._plan.raises]
        if len(sides) == 1:
            return sides[0]
        holds = self._condition(route, True, functools.cache(self.variables.number))
        variables.result(torch.scalar_tensor(holds, dtype=torch.bool), ("test", route))
        variables.stamp(None)
        return Fork(route, *sides)

    def _seeking(self) -> contextlib.AbstractContextManager[None]:
        if not (self._sought and self._held):
            return contextlib.nullcontext()
        snapshots = [self._held, self._closures, *self._arguments.snapshots.values()]
        records = [record for snapshot in snapshots for record in snapshot.records]
        return lines.seeking(self._sought, records, self.stand_ins.changed_paths)

    def _condition(self, route: Route, outcome: bool, number: Callable[[str], Any]) -> Any:
        formula = self._plan.conditions[route]
        names = [x.name for x in formula.free_symbols]
        values = {x: self.sizes[x] if x in self.sizes else number(x[1:-1]) for x in names}
        holds = variables.evaluate(formula, values)
        return holds if outcome else torch.sym_not(holds)

    def _begin(self, route: Route) -> None:
        assert self._held is not None
        self.route = phase, outcomes = route
        self.stand_ins.begin_call()
        decided = [((phase, outcomes[:i]), outcome) for i, outcome in enumerate(outcomes)]
        for fork, outcome in decided:
            if message := self._plan.raises.get(_sides(fork)[outcome]):
                holds = self._condition(fork, outcome, functools.cache(self.variables.number))
                holds = torch.scalar_tensor(holds, dtype=torch.bool)
                variables.result(holds, ("required", fork[1]))
                torch.ops.aten._assert_async.msg(holds, message)
        number = self._number = functools.cache(self.variables.number)
        for fork, outcome in decided:
            torch._check(self._condition(fork, outcome, number))
        maker = forms.Maker(
            self._plan,
            self._held.tensors,
            number,
            self.variables.tensor,
            self.stand_ins.in_place_of,
        )
        # A table gets all of its entries at once, since a list cannot have gaps.
        entries: dict[Record, dict[Any, Any]] = collections.defaultdict(dict)
        for cell, form in self.phases[phase].items():
            entries[cell.record][cell.key] = maker.make(form)
        for record, values in entries.items():
            record.put(values)
        self._made = maker.made
        fixed = {x.path: x.value for x in self.present if type(x) is forms.Fixed}
        self._closures = Snapshot(fixed, follows_code=True, known=self._held)
        self._stop_if_replanned()

    def _guess(self, doubt: Doubt) -> bool:
        """A variable that nothing writes to stands for the outcome. No result may depend on it."""
        name = variables.GUESS + lines.running_exactly()
        self.guesses[name] = doubt
        return bool(self._number(name) > 0)

    def _need_text(self, number: Any) -> bool:
        names = self.variables.names_in(number.node.expr.xreplace(self.variables.symbols))
        for form in self.present:
            if {*names} & {*forms.variables_of(form)}:
                self._plan.need(form.path)
        return bool(names)

    def doubt_guesses(self) -> None:
        """Raises if there are any."""
        for doubt in self.guesses.values():
            doubt.fail()

    def _stop_if_replanned(self) -> None:
        if self._plan.revision != self._revision:
            raise Replanned

    def _end(self, output: Any) -> Any:
        """Notes the phase that a call leads to, and undoes the call. Gives its output."""
        assert self._held is not None
        self.stand_ins.end_call()
        self._stop_if_replanned()
        for change in self._closures.changes():
            raise Refusal(
                change.path, "which a function that an earlier call made holds; use an attribute"
            )
        output, returned, edits = self._arguments.settle(output)
        for leaf in filter(is_unknown, pytree.tree_leaves(output)):
            report_use(leaf)
        self._drop_outgrown(self._held)
        changes = list(self._held.changes())
        written = assignments.replacements(changes, self._held)
        pairs = [pair for some in written.values() for pair in some]
        left = dict.fromkeys([*self._counters, *(x.cell for x in changes if x not in written)])
        others = (cell for cell in left if type(cell.old) is not int)
        if cached := next((cell for cell in others if cell.record.is_in_cache), None):
            raise Refusal(
                cached.path,
                "so it holds a cache that grows, or that its first call sets up; to generate text, "
                "use lowering.compile_generator. Or use a StaticCache, and call its "
                "early_initialization first",
            )
        if not self._outputs:
            self.seen.returned, self.seen.edits = returned, edits
        if not (left or self._outputs or self.route[1] or len(self.phases) > 1):
            output = self._write_back(pairs, output)
            self._held.restore()
            return output
        self._advance({cell: cell.get() for cell in left}, pairs)
        output = self._note_output(self._write_back(pairs, output), (returned, edits))
        variables.stamp(len(self._outputs) - 1)
        self._held.restore()
        self._arguments.restore()
        self._rewind()
        return output

    def _write_back(self, pairs: list[assignments.Pair], output: Any) -> Any:
        assert self._held is not None
        output = assignments.write_back(pairs, output)
        for path in sorted(self._plan.rewritten):
            tensor = self._held.tensors[path].detach()
            tensor.copy_(tensor.clone())
        return output

    def _drop_outgrown(self, held: Snapshot) -> None:
        """Puts a stand-in in place of each container that the plan has given up following."""
        for record in held.records:
            if record.table.write and forms.is_outgrown(self._plan, held, record.owner):
                record.table.write(record.before)
                for cell in held.holders[id(record.owner)]:
                    if cell.get() is record.owner:
                        cell.put(self.stand_ins.in_place_of(record.path, type(record.owner)))

    def _advance(self, left: dict[Cell, Any], pairs: list[assignments.Pair]) -> None:
        nodes = list(variables.new_nodes())[::-1]
        describer = self._describer(nodes)
        phase = {cell: describer.describe(cell.path, value) for cell, value in left.items()}
        self._aliases.note_writes(nodes, self._made)
        self._aliases.note_left(nodes, describer.tensors, pairs)
        if self.route[0]:
            forms.generalise(self._plan, self.phases[self.route[0]], phase)
        self._stop_if_replanned()
        if phase not in self.phases:
            self.phases.append(phase)
        if max(len(self.phases), len(self._outputs) + 1) > MOST_CALLS:
            self.doubt_guesses()
            problem = f"that takes more than {MOST_CALLS} different calls to follow"
            self._plan.refuse(self.blamed(), problem, forms.WAYS_OUT)
        for name, value in (describer.values | {variables.PHASE: self.phases.index(phase)}).items():
            variables.result(self.variables.value_of(name, value), ("next", name))

    def blamed(self) -> str:
        """The likeliest cause of what later calls do."""
        listed = [x for x, how in self._plan.treatments.items() if how == Treatment.LISTED]
        changed = [form.path for phase in reversed(self.phases) for form in phase.values()]
        return [*listed, *changed, "its state"][0]

    def _note_output(self, output: Any, effects: Any) -> Any:
        leaves, structure = pytree.tree_flatten(output)
        for index, leaf in enumerate(leaves):
            if type(leaf) in _NUMBER_DTYPES:
                leaf = torch.scalar_tensor(leaf, dtype=_NUMBER_DTYPES[type(leaf)])
            if isinstance(leaf, torch.Tensor):
                variables.result(leaf, ("output", index))
        self._outputs.append((structure, [_kind(leaf) for leaf in leaves], effects))
        if self._outputs[-1] != self._outputs[0]:
            problem = "calls return different kinds of results"
            self._plan.refuse(self.blamed(), problem, "return tensors of one dtype and rank")
        return structure.unflatten(leaves)


_NUMBER_DTYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


def _sides(route: Route) -> list[Route]:
    return [(route[0], (*route[1], outcome)) for outcome in (True, False)]


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf.dtype, leaf.dim()
    return type(leaf) if type(leaf) in _NUMBER_DTYPES else repr(leaf)
