"""Nested containers of arguments and results: matching them, and their JSON form."""

import collections
import importlib
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils import _pytree as pytree

from lowering.errors import ArgumentError, FormatError

_NAMED_TUPLE: Any = collections.namedtuple
_MAPPINGS = (dict, collections.OrderedDict)
_SEQUENCES = (tuple, list, _NAMED_TUPLE)


def leaves(value: Any, spec: pytree.TreeSpec, name: str) -> Iterator[tuple[str, Any]]:
    """Yields each leaf of `value` with its name, in the order in which `spec` lists them."""
    if spec.is_leaf():
        yield name, value
        return
    children = _children(value, spec, name)
    for key, child, child_spec in zip(_keys(spec), children, spec.children(), strict=True):
        yield from leaves(child, child_spec, f"{name}[{key!r}]")


def leaf_names(spec: pytree.TreeSpec, name: str) -> list[str]:
    if spec.is_leaf():
        return [name]
    pairs = zip(_keys(spec), spec.children(), strict=True)
    return [leaf for key, child in pairs for leaf in leaf_names(child, f"{name}[{key!r}]")]


def _keys(spec: pytree.TreeSpec) -> list[Any]:
    return list(spec.context if spec.type in _MAPPINGS else range(spec.num_children))


def _children(value: Any, spec: pytree.TreeSpec, name: str) -> list[Any]:
    found = type(value).__name__
    if spec.type in _MAPPINGS:
        expected = f"a dict with keys {spec.context}"
        if isinstance(value, Mapping):
            if value.keys() == set(spec.context):
                return [value[key] for key in spec.context]
            found = f"keys {list(value)}"
    elif spec.type in _SEQUENCES:
        expected = f"a {spec.type.__name__} of {spec.num_children} items"
        if isinstance(value, tuple | list):
            if len(value) == spec.num_children:
                return list(value)
            found = f"{len(value)} items"
    else:
        expected = f"a {spec.type.__name__} with the exported fields {spec.context}"
        if type(value) is spec.type:
            children, context = pytree.SUPPORTED_NODES[spec.type].flatten_fn(value)
            if context == spec.context and len(children) == spec.num_children:
                return list(children)
            found = f"fields {context}"
    raise ArgumentError(f"argument '{name}': expected {expected}, got {found}")


def encode(spec: pytree.TreeSpec) -> Any:
    if spec.is_leaf():
        return None
    context = spec.context
    if spec.type is _NAMED_TUPLE:
        context = [context.__name__, list(context._fields)]
    if not _is_plain(context):
        raise FormatError(f"a {spec.type.__name__} described by {context!r} cannot be saved")
    children = [encode(child) for child in spec.children()]
    return {"type": _qualified_name(spec.type), "context": context, "children": children}


def decode(data: Any) -> pytree.TreeSpec:
    if data is None:
        return pytree.tree_structure(0)
    container, context = _registered_container(data["type"]), data["context"]
    if container is _NAMED_TUPLE:
        context = _NAMED_TUPLE(*context)
    return pytree.TreeSpec(container, context, [decode(child) for child in data["children"]])


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(_is_plain(item) for item in value)
    return value is None or isinstance(value, bool | int | float | str)


def _qualified_name(container: Any) -> str:
    return f"{container.__module__}:{container.__qualname__}"


def _registered_container(name: str) -> Any:
    module = name.partition(":")[0]
    # A saved file must not choose what code runs, so no other package is imported for it.
    if module.startswith("transformers."):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise FormatError(f"the model uses the container {name}: {error}") from error
    for container in pytree.SUPPORTED_NODES:
        if _qualified_name(container) == name:
            return container
    raise FormatError(f"the model uses the container {name}; import {module} before loading it")
