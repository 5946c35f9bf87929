"""Records a model's Python objects, to tell what a call changed in them and to undo that."""

import collections
import contextlib
import inspect
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from lowering import caches

ABSENT = object()
_MODULE_TABLES = ("_buffers", "_parameters", "_modules")
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module()))
_HOOK_TABLES = [name for name in _MODULE_INTERNALS if name.startswith("_forward_")]
_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy"}


@dataclass(frozen=True)
class Change:
    path: str
    table: Any  # A dict, or a list.
    old: Any
    new: Any
    is_in_cache: bool


class Snapshot:
    """The contents of every list, dict and object that can be reached from the roots."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.paths: dict[int, str] = {}  # By the id of each tensor and container.
        self.holders: collections.Counter[int] = collections.Counter()  # Places that hold each id.
        self._tables: list[tuple[str, Any, dict[Any, Any], bool]] = []
        self._hooks: list[tuple[dict[int, Any], set[int]]] = []
        pending = [(name, root, False) for name, root in roots.items()]
        for path, value, is_in_cache in pending:
            self.holders[id(value)] += 1
            if id(value) in self.paths or isinstance(value, str | int | float | None):
                continue
            self.paths[id(value)] = path
            is_in_cache = is_in_cache or caches.is_cache(value)
            if isinstance(value, torch.nn.Module):
                self._hooks += [(vars(value)[name], {*vars(value)[name]}) for name in _HOOK_TABLES]
            for table in _tables_of(value):
                contents = _contents(table)
                self._tables.append((path, table, contents, is_in_cache))
                is_module = isinstance(value, torch.nn.Module)
                pending += [
                    (_join(path, key), child, is_in_cache)
                    for key, child in contents.items()
                    if not (is_module and key in _MODULE_INTERNALS)
                ]

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Snapshot":
        """A function's state is in the variables that it uses."""
        function = vars(model).get("forward")
        roots: dict[str, Any] = {"": model}
        if inspect.ismethod(function):
            roots["self"] = function.__self__
        elif inspect.isfunction(function):
            with contextlib.suppress(ValueError):  # A variable may have no value yet.
                variables = inspect.getclosurevars(function)
                roots |= {**variables.globals, **variables.nonlocals}
        return cls(roots)

    def changes(self) -> Iterator[Change]:
        for path, table, before, is_in_cache in self._tables:
            after = _contents(table)
            for key in before | after:
                old, new = before.get(key, ABSENT), after.get(key, ABSENT)
                is_equal = type(old) is type(new) and type(old) in (int, float) and old == new
                if old is not new and not is_equal:
                    yield Change(_join(path, key), table, old, new, is_in_cache)

    def restore(self) -> None:
        changed = {id(change.table) for change in self.changes()}
        for _, table, before, _ in self._tables:
            if id(table) in changed and isinstance(table, list):
                table[:] = before.values()
            elif id(table) in changed:
                table.clear()
                table.update(before)
        # A model that adds hooks in its first call has just lost its note of that.
        for hooks, known in self._hooks:
            for key in hooks.keys() - known:
                del hooks[key]


def _tables_of(value: Any) -> list[Any]:
    if isinstance(value, torch.nn.Module):
        return [vars(value), *(vars(value)[name] for name in _MODULE_TABLES)]
    if type(value) in (list, tuple, dict):
        return [value]
    is_users = type(value).__module__.partition(".")[0] not in _LIBRARIES
    is_object = is_users and not isinstance(value, torch.Tensor | type)
    has_fields = is_object or isinstance(value, types.SimpleNamespace)
    return [vars(value)] if has_fields and hasattr(value, "__dict__") else []


def _contents(table: Any) -> dict[Any, Any]:
    return dict(enumerate(table) if isinstance(table, list | tuple) else table.items())


def _join(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)
