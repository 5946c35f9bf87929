"""One view of everything that Python code can assign to: containers, objects and variables."""

import argparse
import array
import collections
import contextlib
import dis
import functools
import queue
import sys
import sysconfig
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from lowering.program.origin import is_user_file

ABSENT: Any = object()
Contents = dict[Any, Any]

_MODULE_TABLES = ("_buffers", "_parameters", "_modules", "_non_persistent_buffers_set")
_MODULE_INTERNALS = frozenset(vars(torch.nn.Module())) - {"training"}
_HOOK_TABLES = sorted(name for name in _MODULE_INTERNALS if name.startswith("_forward_"))
_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "lowering"}
_INSTALLED = ("site-packages", "dist-packages", sysconfig.get_path("purelib"))
_PLAIN_OBJECTS = (
    types.SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
    collections.ChainMap,
    queue.Queue,
    threading.local,
)
_PASSIVE = (dict, list, set, tuple, collections.OrderedDict, collections.deque, *_PLAIN_OBJECTS[:2])
_IDLE_MEMBERS = ("__dict__", "__weakref__", "__init__", "__post_init__", "__repr__", "__eq__")
SEQUENCES = (list, collections.deque, bytearray, array.array)


@dataclass(frozen=True, eq=False)
class Table:
    """`write` is None where the entries are fixed."""

    read: Callable[[], Contents]
    write: Callable[[Contents], None] | None = None
    source: Any = None  # The dict that holds them, if one does.


def is_users(kind: type) -> bool:
    return str(kind.__module__).partition(".")[0] not in _LIBRARIES


def is_installed(code: types.CodeType) -> bool:
    return any(folder in code.co_filename for folder in _INSTALLED)


def is_passive(kind: type) -> bool:
    """Whether reading from an instance runs no code that could change it."""
    if not is_users(kind):
        return kind in _PASSIVE
    members = (pair for base in kind.__mro__[:-1] for pair in vars(base).items())
    return not any(hasattr(x, "__get__") and name not in _IDLE_MEMBERS for name, x in members)


def tables_of(value: Any) -> list[Table]:
    kind = type(value)
    if issubclass(kind, torch.nn.Module):
        fields = vars(value)
        own = [fields[name] for name in (*_MODULE_TABLES, *_HOOK_TABLES) if name in fields]
        # TorchScript keeps these in native objects, where no Python state can go.
        own = [x for x in own if isinstance(x, dict | set)]
        return [_attributes(fields, _MODULE_INTERNALS), *map(_entries, own)]
    if issubclass(kind, type):
        return [_class_attributes(value)] if is_users(value) else []
    if kind is types.FunctionType:
        return [_attributes(vars(value))] if is_user_file(value.__code__.co_filename) else []
    if kind is functools.partial:
        return [Table(lambda: {"func": value.func, "args": value.args, **value.keywords})]
    found = [_entries(value)] if issubclass(kind, (dict, set, tuple, *SEQUENCES)) else []
    is_object = is_users(kind) and not issubclass(kind, torch.Tensor | types.ModuleType)
    if is_object or issubclass(kind, _PLAIN_OBJECTS):
        found += (
            [_attributes(vars(value))]
            if kind.__dictoffset__ or issubclass(kind, threading.local)
            else []
        )
        found += [_slots(value)] if hasattr(kind, "__slots__") else []
    return found


def _entries(container: Any) -> Table:
    if isinstance(container, dict):
        return _attributes(container)
    if isinstance(container, tuple):
        return Table(lambda: dict(enumerate(container)))

    def refill(contents: Contents) -> None:
        while container:
            container.pop()
        if isinstance(container, set):
            container.update(contents)
        else:
            container.extend(contents[index] for index in sorted(contents))

    if isinstance(container, set):
        return Table(lambda: dict.fromkeys(container, True), refill)
    return Table(lambda: dict(enumerate(container)), refill)


def _attributes(fields: dict[Any, Any], hidden: frozenset[str] = frozenset()) -> Table:
    # A subclass may forbid or redirect these methods.
    base: Any = collections.OrderedDict if isinstance(fields, collections.OrderedDict) else dict

    def read() -> Contents:
        return {key: x for key, x in list(base.items(fields)) if key not in hidden}

    def write(contents: Contents) -> None:
        for key in read().keys() - contents.keys():
            base.__delitem__(fields, key)
        for key, value in contents.items():
            base.__setitem__(fields, key, value)
        if list(read()) != list(contents):
            for key in contents:
                base.__setitem__(fields, key, base.pop(fields, key))

    return Table(read, write, fields)


def _by_name(
    read: Callable[[], Contents], put: Callable[[str, Any], None], delete: Callable[[str], None]
) -> Table:
    def write(contents: Contents) -> None:
        before = read()
        for name in before.keys() - contents.keys():
            delete(name)
        for name, value in contents.items():
            if before.get(name, ABSENT) is not value:
                put(name, value)

    return Table(read, write)


def _class_attributes(kind: type) -> Table:
    return _by_name(
        lambda: {name: x for name, x in vars(kind).items() if not name.startswith("__")},
        functools.partial(setattr, kind),
        functools.partial(delattr, kind),
    )


def _slots(value: Any) -> Table:
    slots = {
        name: member
        for base in type(value).__mro__
        if is_users(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }

    def read() -> Contents:
        contents = {}
        for name, slot in slots.items():
            with contextlib.suppress(AttributeError):
                contents[name] = slot.__get__(value)
        return contents

    return _by_name(
        read,
        lambda name, new: slots[name].__set__(value, new),
        lambda name: slots[name].__delete__(value),
    )


def _global(scope: dict[str, Any], name: str) -> Table:
    return _by_name(
        lambda: {name: scope[name]} if name in scope else {}, scope.__setitem__, scope.__delitem__
    )


def _nonlocal(cell: types.CellType, name: str) -> Table:
    def read() -> Contents:
        try:
            return {name: cell.cell_contents}
        except ValueError:
            return {}

    return _by_name(
        read,
        lambda _, new: setattr(cell, "cell_contents", new),
        lambda _: delattr(cell, "cell_contents"),
    )


@functools.lru_cache(maxsize=4096)
def instructions(code: types.CodeType) -> list[tuple[str, Any]]:
    """Each operation with its argument, those of nested functions included."""
    found = [(x.opname, x.argval) for x in dis.get_instructions(code)]
    nested = [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return found + [step for inner in nested for step in instructions(inner)]


def variables_of(function: types.FunctionType) -> Iterator[tuple[Any, Table, bool]]:
    """The variables that outlive a call: a key, a table, and whether the function assigns to it."""
    code, scope = function.__code__, function.__globals__
    steps = instructions(code)
    stored = {name for op, name in steps if op.startswith(("STORE_", "DELETE_"))}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield id(cell), _nonlocal(cell, name), name in stored
    attributes = dict.fromkeys(name for op, name in steps if op.endswith(("_ATTR", "_METHOD")))
    for name in dict.fromkeys(name for op, name in steps if op.endswith("_GLOBAL")):
        yield (id(scope), name), _global(scope, name), name in stored
        module = scope.get(name)
        if type(module) is types.ModuleType and not is_installed(code):
            fields = vars(module)
            for field in attributes if module.__name__.partition(".")[0] not in _LIBRARIES else ():
                if field in fields:
                    yield (id(fields), field), _global(fields, field), field in stored
    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    yield id(function), Table(lambda: defaults | (function.__kwdefaults__ or {})), False
