"""A copy of a model's Python objects that shares its tensors, so that other threads can call it.

Export swaps fake tensors into the modules that it traces, and the traced code may assign to
anything. An object stays shared if something that cannot be copied also leads to it, such as a
global variable in a method, since the copy would part from what the code sees there.
"""

import collections
import gc
import types
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from threading import Thread
from typing import Any

import torch
from torch import fx, nn

from lowering.capture.objects import shells, tables
from lowering.program.origin import is_user_file

_ATOMS = (str, bytes, int, float, bool, types.NoneType)
# These may know a module, but are no way for its own code to get at it.
_NOT_ENTERED = (torch.Tensor, fx.Graph, types.ModuleType, types.FrameType, Thread, Executor)


def replica(model: Any) -> Any:
    return _Copier(model).copy(model)


class _Copier:
    def __init__(self, model: Any) -> None:
        self._objects: dict[int, Any] = {}
        self._parts: dict[int, list[Any]] = {}  # Of each object that could be copied.
        self._held: dict[int, list[int]] = {}
        # For each function, by the id of a scope and a name.
        self._globals: dict[int, dict[tuple[int, str], Any]] = collections.defaultdict(dict)
        self._assigned_scopes: set[int] = set()
        self._walk(model)
        self._copied = self._choose()
        self._twins: dict[int, Any] = {}
        self._unfilled: list[int] = []

    def copy(self, value: Any) -> Any:
        twin = self._twin(value)
        for key in self._unfilled:
            shells.fill(self._twins[key], [*map(self._twin, self._parts[key])])
            for name, variable in self._copied_globals(key).items():
                self._twins[key].__globals__[name] = self._twin(variable)
        return twin

    def _twin(self, value: Any) -> Any:
        key = id(value)
        if type(value) is int and value in self._copied:  # A model may key a table by `id`.
            return id(self._twin(self._objects[value]))
        if key in self._copied and key not in self._twins:
            scope: Any = value.__globals__ if type(value) is types.FunctionType else None
            if self._copied_globals(key):
                scope = dict(scope)
                scope.pop("__name__", None)  # Dynamo would read the module of that name instead.
            self._twins[key] = shells.make(value, self._parts[key], self._twin, scope)
            self._unfilled.append(key)
        return self._twins.get(key, value)

    def _walk(self, model: Any) -> None:
        """Reads each object once, since another thread may be changing it."""
        pending = [model]
        for value in pending:
            if (key := id(value)) in self._objects:
                continue
            self._objects[key] = value
            if (held := shells.parts_of(value)) is not None:
                self._parts[key] = held
            held = [*(_inside(value) if held is None else held), *self._read_globals(value)]
            held = [x for x in (*held, type(value)) if type(x) not in _ATOMS]
            self._held[key] = [*map(id, held)]
            pending += held

    def _read_globals(self, function: Any) -> Iterable[Any]:
        """An installed library knows nothing of the user's model, and leads to much else."""
        code = function.__code__ if type(function) is types.FunctionType else None
        if code is None or tables.is_installed(code) or not is_user_file(code.co_filename):
            return ()
        found = self._globals[id(function)]
        for key, table, is_assigned in tables.variables_of(function):
            if isinstance(key, tuple):
                found.update((key, value) for value in table.read().values())
                self._assigned_scopes.update([key[0]] * is_assigned)
        return found.values()

    def _choose(self) -> set[int]:
        holders = collections.defaultdict(list)
        for key, held in self._held.items():
            for each in held:
                holders[each].append(key)
        kinds = {key: type(value) for key, value in self._objects.items()}
        ends = [key for key, kind in kinds.items() if issubclass(kind, nn.Module | torch.Tensor)]
        # A function that leads to none of these keeps its identity, and its variables.
        wanted = _reach(ends, holders)
        copied = {k for k in self._parts if kinds[k] is not types.FunctionType or k in wanted}
        fixed = [each for key, held in self._held.items() if key not in copied for each in held]
        for key, variables in self._globals.items():
            # A function's copy can have a copy of its own scope, unless some code assigns there.
            own = {id(self._objects[key].__globals__)} - self._assigned_scopes
            fixed += [id(value) for (scope, _), value in variables.items() if scope not in own]
        return copied - _reach(fixed, self._held)

    def _copied_globals(self, key: int) -> dict[str, Any]:
        variables = self._globals.get(key, {}).items()
        return {name: value for (_, name), value in variables if id(value) in self._copied}


def _inside(value: Any) -> list[Any]:
    """What an object that cannot be copied leads to."""
    if issubclass(type(value), type):
        return [*vars(value).values(), *value.__bases__] if tables.is_users(value) else []
    return [] if issubclass(type(value), _NOT_ENTERED) else gc.get_referents(value)


def _reach(starts: Iterable[int], edges: Mapping[int, list[int]]) -> set[int]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = {*edges.get(pending.pop(), ())} - found
        found |= new
        pending += new
    return found
