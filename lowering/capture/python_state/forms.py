"""Describes what a call has left in the model's Python objects, and puts that back for the next."""

import collections
import copy
import dataclasses
import enum
import functools
import gc
import logging
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from lowering.capture.objects import tables
from lowering.capture.objects.snapshot import Cell, Snapshot, join
from lowering.capture.python_state import recipes
from lowering.capture.python_state.plan import Plan, Treatment
from lowering.capture.python_state.unknown import generator_of, is_iterator, is_unknown, report_use

NUMBERS: dict[type, type] = {int: int, torch.SymInt: int, float: float, torch.SymFloat: float}
DTYPES = {int: torch.int64, float: torch.float64}
_CONTAINERS = (dict, set, *tables.SEQUENCES)
_VALUES = (str, bytes, bool, int, float, complex, range, torch.dtype, torch.device, enum.Enum)
_SHARED = (type, types.ModuleType, types.FrameType, logging.Logger)  # These lead to everything.


@dataclass(frozen=True)
class Form:
    path: str


@dataclass(frozen=True)
class Fixed(Form):
    key: Any
    value: Any = dataclasses.field(compare=False)


class Array(Fixed):
    """Each call gets a copy, which it may change."""


@dataclass(frozen=True)
class Held(Form):
    """A tensor that the model had from the start."""

    source: str


@dataclass(frozen=True)
class Number(Form):
    variable: str


@dataclass(frozen=True)
class Stored(Form):
    variable: str


@dataclass(frozen=True)
class Built(Form):
    recipe: recipes.Recipe
    variables: tuple[str, ...]  # For the recipe's numbers.


@dataclass(frozen=True)
class Dropped(Form):
    kind: type


@dataclass(frozen=True)
class Same(Form):
    """The object that is also at another path."""

    other: str


@dataclass(frozen=True)
class Made(Form):
    """A new container or object, with the entries of each of its tables."""

    kind: type
    entries: tuple[tuple[tuple[Any, Form], ...], ...]
    template: Any = dataclasses.field(compare=False)


Phase = dict[Cell, Form]


def in_phase(phase: Phase) -> list[Form]:
    return [x for form in phase.values() for x in _within(form)]


def _within(form: Form) -> Iterator[Form]:
    yield form
    for entries in form.entries if isinstance(form, Made) else ():
        for _, child in entries:
            yield from _within(child)


def last_name(path: str) -> str:
    return path.rpartition(".")[2]


class Describer:
    """Gives the forms of one phase. `values` gets the new value of each of its variables."""

    def __init__(
        self,
        plan: Plan,
        held: Snapshot,
        by_node: Mapping[Any, str],
        nodes: Sequence[fx.Node],
        declare: Callable[[str, torch.dtype, tuple[int, ...]], str],
    ) -> None:
        self.values: dict[str, Any] = {}
        self.tensors: dict[str, torch.Tensor] = {}  # By path.
        self._plan, self._held, self._nodes, self._declare = plan, held, nodes, declare
        self._seen: dict[int, str] = {}
        self._by_node = by_node

    def describe(self, path: str, value: Any) -> Form:
        treatment, kind = self._plan.treatment(path), type(value)
        if is_unknown(value):
            if treatment == Treatment.LISTED:
                report_use(value)
            return self._drop(path, vars(value)["kind_"])
        if value is None or value is tables.ABSENT:
            return Fixed(path, value is None, value)
        is_traced = isinstance(value, torch.Tensor)
        if is_outgrown(self._plan, self._held, value):
            return self._drop(path, kind)
        # A change to an object must show in every place that holds it.
        if id(value) in self._seen:
            return Same(path, self._seen[id(value)])
        if id(value) in self._held.objects and not (is_traced or isinstance(value, tuple)):
            return Fixed(path, id(value), value)
        if (
            is_traced
            or (tables.tables_of(value) and not isinstance(value, tuple))
            or kind is np.ndarray
        ):
            self._seen[id(value)] = path
        if is_traced:
            self.tensors[path] = value
        if treatment == Treatment.UNKNOWN:
            return Dropped(path, NUMBERS.get(kind, kind))
        if kind in NUMBERS:
            return self._number(path, value)
        if kind is torch.SymBool:
            if treatment != Treatment.LISTED:
                return self._drop(path, bool)
            value = bool(value)
        if isinstance(value, _VALUES):
            return Fixed(path, (type(value), repr(value)), value)
        if is_traced and id(value) in self._held.objects and treatment == Treatment.EXACT:
            return Held(path, self._held.paths[id(value)])
        if is_traced:
            return self._tensor(path, value)
        if isinstance(value, np.ndarray | np.generic):
            return Array(path, (value.dtype.str, value.shape, value.tobytes()), value.copy())
        if is_iterator(value) or generator_of(value):
            if treatment == Treatment.LISTED:
                self._plan.refuse(path, "its next value cannot be known", "pass the values in")
            return self._drop(path, kind)
        found = tables.tables_of(value)
        if not found or isinstance(value, type | types.FunctionType | functools.partial):
            if not self._holds_traced_values(value):
                return Fixed(path, id(value), value)
            if treatment == Treatment.LISTED:
                why = (
                    "it holds a tensor or a size from an earlier call where that cannot be replaced"
                )
                self._plan.refuse(path, why, WAYS_OUT)
            return self._drop(path, kind)
        entries = tuple(
            tuple((key, self.describe(join(path, key), x)) for key, x in table.read().items())
            for table in found
        )
        return Made(path, kind, entries, value)

    def _holds_traced_values(self, opaque: Any) -> bool:
        """Whether a closure or a library's object would give later calls this call's values."""
        pending, seen = [opaque], set(self._held.objects)
        while pending:
            if id(value := pending.pop()) in seen or isinstance(value, _SHARED):
                continue
            seen.add(id(value))
            if is_unknown(value) or isinstance(value, (FakeTensor, *torch.types.py_sym_types)):
                return True
            if isinstance(value, types.FunctionType):
                pending += (value.__closure__, value.__defaults__, value.__kwdefaults__)
            else:
                pending += gc.get_referents(value)
        return False

    def _drop(self, path: str, kind: type) -> Form:
        if self._plan.treatment(path) != Treatment.UNKNOWN:
            self._plan.treat(path, Treatment.UNKNOWN)
        return Dropped(path, kind)

    def _new_variable(self, path: str, dtype: torch.dtype, shape: tuple[int, ...]) -> str:
        while (name := self._declare(path, dtype, shape)) in self.values:
            path += "'"
        return name

    def _number(self, path: str, value: Any) -> Form:
        kind, treatment = NUMBERS[type(value)], self._plan.treatment(path)
        if type(value) is not kind and value.node.expr.is_number:
            value = kind(value.node.expr)
        if type(value) is kind:
            if treatment != Treatment.VARIABLE or self._plan.kinds.get(path) is not kind:
                return Fixed(path, (kind, repr(value)), value)
        elif treatment == Treatment.LISTED:
            self._plan.refuse(path, "it follows from sizes or data", WAYS_OUT)
        elif treatment == Treatment.EXACT:
            self._plan.kinds[path] = kind
            self._plan.treat(path, Treatment.VARIABLE)
        is_shared = last_name(path) in self._plan.shared
        return Number(path, self._variable(path, value, last_name(path) if is_shared else None))

    def _variable(self, path: str, value: Any, sharing: str | None) -> str:
        """It may be an earlier one of equal value, whose name ends in `sharing`."""
        for name, other in self.values.items() if sharing is not None else ():
            is_alike = NUMBERS.get(type(other)) is NUMBERS[type(value)] and name.endswith(
                sharing or ""
            )
            if is_alike and _expression(other) == _expression(value):
                return name
        name = self._new_variable(path, DTYPES[NUMBERS[type(value)]], ())
        self.values[name] = value
        return name

    def _tensor(self, path: str, tensor: torch.Tensor) -> Form:
        treatment = self._plan.treatment(path)
        is_exact = treatment == Treatment.EXACT
        if is_exact and (found := recipes.recipe_for(tensor, self._nodes, self._by_node)):
            recipe, numbers = found
            names = [self._variable(f"{path}.size{i}", x, "") for i, x in enumerate(numbers)]
            return Built(path, recipe, tuple(names))
        if tensor.layout == torch.strided and all(map(is_concrete_int, tensor.shape)):
            name = self._new_variable(path, tensor.dtype, tuple(map(int, tensor.shape)))
            self.values[name] = tensor
            return Stored(path, name)
        if treatment == Treatment.LISTED:
            self._plan.refuse(path, "its shape is dynamic", WAYS_OUT)
        return self._drop(path, torch.Tensor)


WAYS_OUT = (
    "keep it in a buffer of a fixed shape and compute with tensors, or pass it in and return it"
)


def _expression(number: Any) -> Any:
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


@dataclass
class Maker:
    """Gives the values of one phase's forms."""

    plan: Plan
    held: Mapping[str, torch.Tensor]
    number: Callable[[str], Any]
    tensor: Callable[[str], torch.Tensor]
    unknown: Callable[[str, type], Any]
    made: dict[str, Any] = dataclasses.field(default_factory=dict)

    def make(self, form: Form) -> Any:
        self.made[form.path] = value = self._make(form)
        return value

    def _make(self, form: Form) -> Any:
        match form:
            case Array():
                return form.value.copy()
            case Fixed():
                return form.value
            case Held():
                return self.held[form.source]
            case Number():
                return self.number(form.variable)
            case Stored():
                return self.tensor(form.variable)
            case Dropped():
                return self.unknown(form.path, form.kind)
            case Same():
                return self.made[form.other]
            case Built():
                tensor = form.recipe.build(self.held, [*map(self.number, form.variables)])
                if tensor is None:
                    self.plan.treat(form.path, Treatment.VARIABLE)
                return tensor
        assert isinstance(form, Made)
        if issubclass(form.kind, tuple):
            items = [self.make(child) for _, child in form.entries[0]]
            return getattr(form.kind, "_make", form.kind)(items)
        self.made[form.path] = value = copy.copy(form.template)
        if isinstance(value, torch.nn.Module):
            own = vars(torch.nn.Module())
            vars(value).update({name: copy.copy(vars(value)[name]) for name in own})
        for table, entries in zip(tables.tables_of(value), form.entries, strict=True):
            assert table.write is not None
            table.write({key: self.make(child) for key, child in entries})
        return value


def is_outgrown(plan: Plan, held: Snapshot, value: Any) -> bool:
    """Whether it is a container of the model's that a stand-in takes the place of."""
    path = held.paths.get(id(value))
    if path is None or plan.treatment(path) != Treatment.UNKNOWN:
        return False
    cells = held.holders[id(value)]
    return issubclass(type(value), _CONTAINERS) and all(x.record.table.write for x in cells)


def generalise(plan: Plan, before: Phase, after: Phase) -> None:
    """Changes the treatment of what a call other than the first has changed again."""

    def entries(phase: Phase) -> set[Cell]:
        """Those that are added or removed."""
        gone = (x for x, form in phase.items() if getattr(form, "value", None) is tables.ABSENT)
        return {*gone, *(cell for cell in phase if cell.old is tables.ABSENT)}

    for record in {cell.record for cell in entries(before) ^ entries(after)}:
        is_container = issubclass(type(record.owner), _CONTAINERS)
        if is_container and plan.treatment(record.path) == Treatment.EXACT:
            return plan.treat(record.path, Treatment.UNKNOWN)
    _generalise_values(plan, *({x.path: x for x in in_phase(y)} for y in (before, after)))


def _generalise_values(plan: Plan, before: Mapping[str, Form], after: Mapping[str, Form]) -> None:
    outgrown: list[str] = []
    for path, new in after.items():
        old, treatment = before.get(path), plan.treatment(path)
        if old is None or old == new or any(path.startswith(f"{x}.") for x in outgrown):
            continue
        values = [x.value for x in (old, new) if isinstance(x, Fixed)]
        if any(x is None or x is tables.ABSENT or type(x) is bool for x in values):
            continue
        if treatment > Treatment.VARIABLE or _has_same_keys(old, new):
            continue
        kinds = collections.Counter(NUMBERS.get(type(x)) for x in values)
        if (kind := next((x for x in DTYPES if kinds[x] == 2), None)) and path not in plan.kinds:
            plan.kinds[path] = kind
            plan.treat(path, Treatment.VARIABLE)
        elif Built in (type(old), type(new)) and treatment == Treatment.EXACT:
            plan.treat(path, Treatment.VARIABLE)
        elif type(old) is type(new) and not isinstance(new, Number | Same | Held):
            outgrown.append(path)
            plan.treat(path, Treatment.UNKNOWN)


def _has_same_keys(a: Form, b: Form) -> bool:
    if not (isinstance(a, Made) and isinstance(b, Made)):
        return False
    return [[*dict(x)] for x in a.entries] == [[*dict(x)] for x in b.entries]


def summary(form: Form) -> str:
    """Words for it that are the same in every process."""
    if isinstance(form, Fixed):
        is_plain = form.value is None or isinstance(form.value, _VALUES)
        return f"{form.path} = {form.value if is_plain else '...'}"
    return f"{form.path}: {type(form).__name__} {variables_of(form)} {getattr(form, 'source', '')}"


def variables_of(form: Form) -> tuple[str, ...]:
    if isinstance(form, Number | Stored):
        return (form.variable,)
    return form.variables if isinstance(form, Built) else ()
