"""Records a model's Python objects, to tell what a call changed in them and to undo that."""

import collections
import functools
import inspect
import threading
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses import FakeTensor

from lowering.calling import hf_caches
from lowering.capture.objects import askers, tables
from lowering.capture.objects.tables import ABSENT, Contents, Table
from lowering.program.origin import is_user_file

CACHED_FUNCTION = type(functools.cache(int))
_ATOMS = (str, int, float, bool, bytes, type(None))
_MOST_LEVELS = 8


@dataclass(eq=False)
class Record:
    """A table as it was. Its `owner` is None if it holds a variable."""

    path: str
    owner: Any
    table: Table
    before: Contents
    is_in_cache: bool = False
    # A variable that the model only reads may be another thread's to change.
    is_watched: bool = True
    is_put: bool = False
    readers: list[types.CodeType] = field(default_factory=list)  # Of a variable.

    def put(self, entries: Contents) -> None:
        assert self.table.write is not None
        self.is_watched = self.is_put = True
        contents = self.table.read() | entries
        self.table.write({key: x for key, x in contents.items() if x is not ABSENT})

    @property
    def is_of_attributes(self) -> bool:
        """Whether the owner's class supplies what this table lacks."""
        fields = getattr(self.owner, "__dict__", None)
        return isinstance(fields, dict) and self.table.source is fields


@dataclass(frozen=True)
class Cell:
    record: Record
    key: Any

    @property
    def path(self) -> str:
        return join(self.record.path, self.key)

    @property
    def old(self) -> Any:
        return self.record.before.get(self.key, ABSENT)

    def get(self) -> Any:
        return self.record.table.read().get(self.key, ABSENT)

    def put(self, value: Any) -> None:
        self.record.put({self.key: value})


@dataclass(frozen=True)
class Change(Cell):
    new: Any = field(compare=False)

    @property
    def cell(self) -> Cell:
        return Cell(self.record, self.key)


class Snapshot:
    """The contents of every container, object and variable that can be reached from the roots."""

    def __init__(
        self, roots: dict[str, Any], follows_code: bool = False, known: "Snapshot | None" = None
    ) -> None:
        """It leaves out what `known` has."""
        self._known, self._was_alone = known, threading.active_count() == 1
        self.paths: dict[int, str] = {}  # By the id of each tensor and object.
        self.objects: dict[int, Any] = {}
        self.holders: dict[int, list[Cell]] = collections.defaultdict(list)
        self.records: list[Record] = []
        self._variables: dict[Any, Record] = {}
        self._names: set[str] = set()
        self._pending = collections.deque((name, root, False) for name, root in roots.items())
        # These wait, so that a tensor is named by its path in the model where it has one.
        self._code: collections.deque[tuple[str, Any, bool]] = collections.deque()
        while queue := self._pending or (follows_code and self._code):
            self._visit(*queue.popleft())

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Snapshot":
        return cls({"": model}, follows_code=True)

    @property
    def functions(self) -> list[types.FunctionType]:
        return [x for x in self.objects.values() if type(x) is types.FunctionType]

    def unset_globals(self) -> Iterator[tuple[str, Record]]:
        """Those that the code names, and so finds among the built-ins."""
        for key, record in self._variables.items():
            if isinstance(key, tuple) and not record.before:
                yield key[1], record

    @functools.cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        return {self.paths[k]: x for k, x in self.objects.items() if isinstance(x, torch.Tensor)}

    def changes(self) -> Iterator[Change]:
        for record in self.records:
            if record.is_watched and record.table.write:
                after = record.table.read()
                found = [
                    Change(record, key, after.get(key, ABSENT))
                    for key in record.before | after
                    if not is_same(record.before.get(key, ABSENT), after.get(key, ABSENT))
                ]
                if found and not self._are_another_threads(record, found):
                    yield from found

    def _are_another_threads(self, record: Record, changes: list[Change]) -> bool:
        is_ours = record.is_put or any(type(x.new) is FakeTensor for x in changes)
        is_alone = self._was_alone and threading.active_count() == 1
        return not (is_ours or is_alone) and self._is_only_read(record.owner, ())

    def _is_only_read(self, value: Any, keys: tuple[Any, ...]) -> bool:
        """Whether each way to `value` starts at a variable that is only read down to it."""
        cells = self.holders.get(id(value))
        if not (cells and tables.is_passive(type(value))) or len(keys) > _MOST_LEVELS:
            return False
        return all(
            all(askers.only_reads(code, x.key, keys) for code in x.record.readers)
            if x.record.readers
            else self._is_only_read(x.record.owner, (x.key, *keys))
            for x in cells
        )

    def restore(self) -> None:
        for record in {change.record for change in self.changes()}:
            assert record.table.write is not None
            record.table.write(record.before)

    def _visit(self, path: str, value: Any, is_in_cache: bool) -> None:
        if id(value) in self.paths or (self._known and id(value) in self._known.paths):
            return
        kind = type(value)
        while path in self._names:
            path += "'"
        self._names.add(path)
        self.paths[id(value)], self.objects[id(value)] = path, value
        is_in_cache = is_in_cache or hf_caches.is_cache(value)
        for table in tables.tables_of(value):
            self._record(Record(path, value, table, table.read(), is_in_cache))
        if kind is types.FunctionType:
            self._follow(value)
        elif kind is types.MethodType:
            self._code += [("self", value.__self__, False), (path, value.__func__, False)]
        elif kind in (staticmethod, classmethod):
            self._code.append((path, value.__func__, False))
        elif kind is CACHED_FUNCTION:
            self._code.append((path, value.__wrapped__, False))
        elif kind is property:
            self._code += [(path, x, False) for x in (value.fget, value.fset) if x]
        else:
            bases = value.__bases__ if issubclass(kind, type) else [kind]
            self._code += [(x.__name__, x, False) for x in bases if tables.is_users(x)]
            if issubclass(kind, type) and tables.is_users(value):
                special = (x for name, x in vars(value).items() if name.startswith("__"))
                self._code += [(x.__qualname__, x, False) for x in special if inspect.isfunction(x)]

    def _record(self, record: Record, file: str | None = None) -> None:
        """With a `file`, code from other files is left out."""
        self.records.append(record)
        for key, child in record.before.items():
            if type(child) in _ATOMS:
                continue
            self.holders[id(child)].append(Cell(record, key))
            is_code = issubclass(type(child), types.FunctionType | type)
            if not (is_code and file) or _file_of(child) == file:
                queue = self._code if is_code else self._pending
                queue.append((join(record.path, key), child, record.is_in_cache))

    def _follow(self, function: types.FunctionType) -> None:
        code = function.__code__
        if not is_user_file(code.co_filename):
            # A decorator of torch's, or the module that stands for a function, holds the user's.
            held = (x.cell_contents for x in function.__closure__ or () if x != types.CellType())
            self._code += [("self", x, False) for x in held if inspect.isroutine(x)]
            return
        for key, table, is_assigned in tables.variables_of(function):
            if self._known and key in self._known._variables:
                continue
            if key not in self._variables:
                record = self._variables[key] = Record("", None, table, table.read(), False, False)
                # A library's imports lead to all the rest of it.
                is_import = tables.is_installed(code) and isinstance(key, tuple)
                self._record(record, code.co_filename if is_import else None)
            self._variables[key].is_watched |= is_assigned
            self._variables[key].readers.append(code)


def _file_of(code: Any) -> str | None:
    return code.__code__.co_filename if inspect.isfunction(code) else None


def is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and type(a) in _ATOMS and repr(a) == repr(b))


def join(path: str, key: Any) -> str:
    name = key if isinstance(key, str | int | tuple) else type(key).__name__
    return f"{path}.{name}" if path else str(name)
