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

from lowering.capture import assignments, memory, tables
from lowering.capture.arguments import Arguments
from lowering.capture.assignments import Assignments
from lowering.capture.origin import is_user_file
from lowering.capture.patches import hooks
from lowering.capture.patches.registry import replaced
from lowering.capture.python_state import disguises, forms, lines, recipes, variables
from lowering.capture.python_state.forms import Form
from lowering.capture.python_state.plan import (
    MOST_CALLS,
    Plan,
    Refusal,
    Replanned,
    Route,
    Treatment,
)
from lowering.capture.python_state.stand_ins import StandIns
from lowering.capture.python_state.unknown import Doubt, is_unknown
from lowering.capture.snapshot import Cell, Record, Snapshot, is_same
from lowering.errors import ExportError

Phase = dict[Cell, Form]
_CONTAINERS = (dict, set, *tables.SEQUENCES)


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
        self._written: set[str] = set()  # The model's memories, by its own writes.
        self._overwritten: set[str] = set()  # And by assignments.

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
            held = self._start(args, kwargs)
            try:
                return self._explore()
            finally:
                held.restore()  # Export looks through the attributes even after a failure.

        kind = type(self._model)
        is_custom = is_user_file(kind.__call__.__code__.co_filename)
        calls = replaced(kind, "__call__", call) if is_custom else hooks.module_calls(call)
        worn = disguises.worn(self.outside, self._need_text)
        disguise = worn if self._plan.kinds else contextlib.nullcontext()
        try:
            with calls, self.stand_ins.installed(), disguise:
                yield
        finally:
            self.outside.restore()

    @property
    def present(self) -> list[Form]:
        """Those of the phase that is being traced."""
        phase = self.phases[self.route[0]] if self.phases else {}
        return [x for form in phase.values() for x in forms.within(form)]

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
        own = self._held.tensors.items()
        self._by_node = {recipes.node_of(x) or id(x): path for path, x in own}
        self._memories = {recipes.storage(x): path for path, x in own}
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
        return forms.Describer(self._plan, self._held, self._by_node, nodes, self.variables.declare)

    def _explore(self) -> Any:
        """Gives the output of the first call."""
        trees = [self._trace((index, ())) for index, _ in enumerate(self.phases)]  # They grow.
        if self._outputs:
            self._check_sharing()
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
            finder = self._sought and lines.after_each(self._finder(self._sought))
            assumed = self.variables.assertions()
            with finder or contextlib.nullcontext():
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

    def _need_text(self, number: Any) -> None:
        names = self.variables.names_in(number.node.expr.xreplace(self.variables.symbols))
        for form in self.present:
            if {*names} & {*forms.variables_of(form)}:
                self._plan.need(form.path)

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
            leaf._fail()
        self._drop_outgrown(self._held)
        changes = list(self._held.changes())
        written = assignments.replacements(changes, self._held)
        pairs = [pair for some in written.values() for pair in some]
        left = dict.fromkeys([*self._counters, *(x.cell for x in changes if x not in written)])
        if cached := next((cell for cell in left if cell.record.is_in_cache), None):
            raise Refusal(
                cached.path,
                "so it holds a cache that grows or counts in Python; use a StaticCache without "
                "sliding windows, and call its early_initialization first",
            )
        if not self._outputs:
            self.seen.returned, self.seen.edits = returned, edits
        if not (left or self._outputs or self.route[1] or len(self.phases) > 1):
            output = self._write_back(pairs, output)
            self._held.restore()
            return output
        self._advance({cell: cell.get() for cell in left})
        self._overwritten |= {self._memories.get(recipes.storage(old), "") for old, _ in pairs}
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
            if self._plan.treatment(record.path) == Treatment.UNKNOWN and _is_container(record):
                cells = [x for x in held.holders[id(record.owner)] if x.record.table.write]
                if record.table.write and cells:
                    record.table.write(record.before)
                for cell in cells:
                    if cell.get() is record.owner:
                        cell.put(self.stand_ins.in_place_of(record.path, type(record.owner)))

    def _advance(self, left: dict[Cell, Any]) -> None:
        nodes = list(variables.new_nodes())[::-1]
        describer = self._describer(nodes)
        phase = {cell: describer.describe(cell.path, value) for cell, value in left.items()}
        self._note_sharing(nodes, describer.tensors)
        if self.route[0]:
            _generalise(self._plan, self.phases[self.route[0]], phase)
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

    def _note_sharing(self, nodes: list[fx.Node], left: dict[str, torch.Tensor]) -> None:
        owners: dict[Any, Any] = memory.owners(nodes)
        written = {owners.get(x, x) for node in nodes for x in memory.written_by(node)}
        sources = (recipes.source_of(node, self._by_node) for node in written)
        self._written |= {self._memory_of(x) for x in sources if isinstance(x, str)}
        for path, tensor in self._made.items():
            is_shared = path in self._plan.aliases and isinstance(tensor, torch.Tensor)
            if is_shared and owners.get(recipes.node_of(tensor)) in written:
                self._refuse_sharing(path)
        storages = [*map(recipes.storage, left.values())]
        for path, storage in zip(left, storages, strict=True):
            if storage in self._memories or storages.count(storage) > 1:
                known = self._plan.aliases.get(path, frozenset())
                self._plan.aliases[path] = known | {self._memories.get(storage, "")}

    def _memory_of(self, path: str) -> str:
        assert self._held is not None
        return self._memories[recipes.storage(self._held.tensors[path])]

    def _check_sharing(self) -> None:
        """A write in any call may show in, or outdate, a tensor that an earlier one left."""
        for form in (x for phase in self.phases for y in phase.values() for x in forms.within(y)):
            shared = self._plan.aliases.get(form.path, frozenset())
            if isinstance(form, forms.Stored) and shared & self._written:
                self._refuse_sharing(form.path)
            sources = form.recipe.sources if isinstance(form, forms.Built) else []
            if isinstance(form, forms.Held):
                sources, shared = [form.source], frozenset([self._memory_of(form.source)])
            memories = {self._memory_of(x) for x in sources if isinstance(x, str)}
            if memories & (self._overwritten | (self._written - shared)):
                self._plan.treat(form.path, Treatment.VARIABLE)
        self._stop_if_replanned()

    def _refuse_sharing(self, path: str) -> None:
        if self._plan.treatment(path) < Treatment.UNKNOWN:
            self._plan.treat(path, Treatment.UNKNOWN)
            raise Replanned
        self._plan.refuse(path, "it shares memory that is written to", "keep a clone of it")

    def _finder(self, refusal: Refusal) -> Callable[[str], None]:
        assert self._held is not None
        snapshots = [self._held, self._closures, *self._arguments.snapshots.values()]
        records = [x for snapshot in snapshots for x in snapshot.records]
        records = [x for x in records if refusal.path.startswith(x.path)]
        before = [(record, record.table.read()) for record in records]

        def check(place: str) -> None:
            paths = [path for path, _, _ in self.stand_ins.changed_arrays()]
            for record, old in before:
                new = record.table.read()
                keys = (x for x in old | new if not is_same(old.get(x, new), new.get(x, old)))
                paths += [Cell(record, key).path for key in keys]
            ours = f"{refusal.path}."
            if any(ours.startswith(f"{x}.") or x.startswith(ours) for x in paths):
                raise ExportError(str(Refusal(refusal.path, refusal.reason, place)))

        return check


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


def _is_container(record: Record) -> bool:
    return issubclass(type(record.owner), _CONTAINERS)


def _generalise(plan: Plan, before: Phase, after: Phase) -> None:
    def entries(phase: Phase) -> set[Cell]:
        """Those that are added or removed."""
        gone = (x for x, form in phase.items() if getattr(form, "value", None) is tables.ABSENT)
        return {*gone, *(cell for cell in phase if cell.old is tables.ABSENT)}

    for record in {cell.record for cell in entries(before) ^ entries(after)}:
        if _is_container(record) and plan.treatment(record.path) == Treatment.EXACT:
            plan.treat(record.path, Treatment.UNKNOWN)
            return
    old, new = ({x.path: x for y in z.values() for x in forms.within(y)} for z in (before, after))
    forms.generalise(plan, old, new)
