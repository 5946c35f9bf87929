"""Nested containers of arguments and results: matching, building and naming them, and their JSON.

This knows Python's own, and `containers` adds the others. Where a saved model is opened without
the class of one, a plain container stands in for it.
"""

import collections
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

from lowering.errors import ArgumentError, FormatError


class Record(dict[str, Any]):
    """Stands in for a container with fields. It gives them by key, by attribute and by index."""

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in self else super().__getattribute__(name)

    def __getitem__(self, key: Any) -> Any:
        is_position = isinstance(key, int | slice)
        return tuple(super().values())[key] if is_position else super().__getitem__(key)


# The kind of a Hugging Face cache, and of each of its layers. Its context is [class, fields,
# settings].
CACHE = SimpleNamespace
CACHE_NAME = "lowering.caches:CacheObject"
_NAMED_TUPLE: Any = collections.namedtuple
_MAPPINGS = (dict, collections.OrderedDict, Record)
PYTHONS_OWN = (dict, collections.OrderedDict, tuple, list, _NAMED_TUPLE)


@dataclass(frozen=True)
class Structure:
    """A container and what it holds. `kind` and `context` are as in PyTorch's `TreeSpec`."""

    kind: Any
    context: Any = None
    children: tuple["Structure", ...] = ()
    stands_for: Any = None  # The JSON of a container whose class is missing.

    @property
    def is_leaf(self) -> bool:
        return self.kind is None

    @property
    def is_cache(self) -> bool:
        return self.kind is CACHE

    @property
    def keys(self) -> Sequence[Any] | None:
        """What the container calls its children, if it says."""
        if self.kind is _NAMED_TUPLE:
            return self.context._fields
        return self.context[1] if self.kind is CACHE else self.context

    def build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        return self.join([child.build(leaves) for child in self.children])

    def join(self, values: list[Any]) -> Any:
        if self.kind in _MAPPINGS:
            return self.kind(zip(self.context, values, strict=True))
        if self.kind is CACHE:
            return CACHE(**dict(zip(self.context[1], values, strict=True)))
        return self.context(*values) if self.kind is _NAMED_TUPLE else self.kind(values)

    def split(self, value: Any, name: str) -> Sequence[Any]:
        found = type(value).__name__
        if self.kind in _MAPPINGS or self.kind is CACHE:
            keys, is_cache = self.keys or [], self.kind is CACHE
            expected = f"a {'SimpleNamespace with fields' if is_cache else 'dict with keys'} {keys}"
            if isinstance(value, CACHE if is_cache else Mapping):
                entries: Any = vars(value) if is_cache else value
                if set(entries) == set(keys):
                    return [entries[key] for key in keys]
                found = f"keys {list(entries)}"
        else:
            expected = f"a {self.kind.__name__} of {len(self.children)} items"
            if isinstance(value, tuple | list):
                if len(value) == len(self.children):
                    return value
                found = f"{len(value)} items"
        raise misfit(name, expected, found)


LEAF = Structure(None)


def flat(count: int) -> Structure:
    return Structure(tuple, None, (LEAF,) * count)


def misfit(name: str, expected: str, found: str) -> ArgumentError:
    return ArgumentError(f"argument '{name}': expected {expected}, got {found}")


def leaves(
    value: Any, spec: Structure, name: str, is_leaf: Callable[[Any], bool] | None = None
) -> Iterator[tuple[str, Any]]:
    """Yields each leaf of `value` with its name, in the order in which `spec` lists them."""
    if spec.kind is None or (is_leaf and is_leaf(value)):
        yield name, value
        return
    children = spec.split(value, name)
    for step, child, child_spec in zip(_steps(spec), children, spec.children, strict=True):
        yield from leaves(child, child_spec, name + step, is_leaf)


def key_orders(value: Any, spec: Structure, name: str) -> Iterator[tuple[str, Any, Any]]:
    """Words for each dict in `value`, the keys that `spec` lists, and its own."""
    if spec.kind in (dict, collections.OrderedDict):
        yield f"the keys of '{name}'", list(spec.context), list(value)
    children = spec.split(value, name) if spec.children else ()
    for step, child, child_spec in zip(_steps(spec), children, spec.children, strict=True):
        yield from key_orders(child, child_spec, name + step)


def leaf_names(spec: Structure, name: str, *, by_field: bool = False) -> list[str]:
    """`by_field` names the children of a named tuple or the like, which otherwise have numbers."""
    if spec.is_leaf:
        return [name]
    pairs = zip(_steps(spec, by_field), spec.children, strict=True)
    return [x for step, child in pairs for x in leaf_names(child, name + step, by_field=by_field)]


def result_names(spec: Structure) -> list[str]:
    """They start with "output" only if the outermost container has no word for each child."""
    if not spec.keys or not all(isinstance(key, str) and key for key in spec.keys):
        return leaf_names(spec, "output", by_field=True)
    pairs = zip(spec.keys, spec.children, strict=True)
    return [name for key, child in pairs for name in leaf_names(child, key, by_field=True)]


def distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Each name, with "_" added while it is taken or an earlier one has it."""
    used, found = set(taken), []
    for name in names:
        while name in used:
            name += "_"
        used.add(name)
        found.append(name)
    return found


def _steps(spec: Structure, by_field: bool = False) -> list[str]:
    """How a name goes on to each child."""
    if spec.kind in _MAPPINGS:
        return [f"[{key!r}]" for key in spec.context]
    if (by_field or spec.kind is CACHE) and (fields := spec.keys):
        return [f".{field}" for field in fields]
    return [f"[{index}]" for index in range(len(spec.children))]


def carry_over(output: Any, spec: Structure, given: Mapping[int, Any]) -> Any:
    """Moves the contents of returned caches into the caller's own, as eager would change them.

    `given` is keyed by position among the output's leaves, where a cache is one leaf.
    """
    outer = _down_to_caches(spec)
    values = [value for _, value in leaves(output, outer, "output")]
    for index, cache in given.items():
        vars(cache).update(vars(values[index]))
        values[index] = cache
    return outer.build(iter(values))


def _down_to_caches(spec: Structure) -> Structure:
    if spec.is_leaf or spec.is_cache:
        return LEAF
    return replace(spec, children=tuple(map(_down_to_caches, spec.children)))


def keys_in(context: Any, children: Sequence[Any]) -> list[str] | None:
    """A mapping's context lists its keys. A dataclass's lists its fields, then the unset ones."""
    match context:
        case [[*keys], [*_]] | [*keys] if all(isinstance(key, str) for key in keys):
            return keys if len(keys) == len(set(keys)) == len(children) else None
    return None


def qualified_name(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def encode(spec: Structure) -> Any:
    if spec.is_leaf or spec.stands_for:
        return spec.stands_for
    context = spec.context
    if spec.kind is _NAMED_TUPLE:
        context = [context.__name__, list(context._fields)]
    if not _is_plain(context):
        raise FormatError(f"a {spec.kind.__name__} described by {context!r} cannot be saved")
    name = CACHE_NAME if spec.kind is CACHE else qualified_name(spec.kind)
    fields = {"fields": list(spec.keys)} if context is None and spec.keys else {}
    return {"type": name, "context": context, **fields, "children": [*map(encode, spec.children)]}


def decode(data: Any, find_container: Callable[..., Structure | None]) -> Structure:
    if data is None:
        return LEAF
    name, context = data["type"], data["context"]
    children = tuple(decode(child, find_container) for child in data["children"])
    for kind in PYTHONS_OWN:
        if qualified_name(kind) == name:
            return Structure(kind, kind(*context) if kind is _NAMED_TUPLE else context, children)
    return find_container(name, context, children) or Structure(*_stand_in(data), children, data)


def _stand_in(data: Any) -> tuple[Any, Any]:
    """Its kind and its context."""
    if data["type"] == CACHE_NAME:
        return CACHE, data["context"]
    if "fields" in data:
        return _NAMED_TUPLE, _NAMED_TUPLE("Fields", data["fields"])
    if data["context"] is None:
        return tuple, None
    if (keys := keys_in(data["context"], data["children"])) is not None:
        return Record, keys
    raise no_stand_in(data["type"])


def no_stand_in(name: str) -> FormatError:
    return FormatError(
        f"the model uses the container {name}, for which no plain one can stand in; load it with "
        "torch and that package, or compile a model that uses a tuple or a dict there"
    )


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(_is_plain(item) for item in value)
    return value is None or isinstance(value, bool | int | float | str)
