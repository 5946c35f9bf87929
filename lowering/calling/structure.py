"""Nested containers of arguments and results: matching them, and their JSON form."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

from torch.utils import _pytree as pytree

from lowering.calling import hf_caches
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
    for step, child, child_spec in zip(_steps(spec), children, spec.children(), strict=True):
        yield from leaves(child, child_spec, name + step)


def leaf_names(spec: pytree.TreeSpec, name: str) -> list[str]:
    if spec.is_leaf():
        return [name]
    pairs = zip(_steps(spec), spec.children(), strict=True)
    return [leaf for step, child in pairs for leaf in leaf_names(child, name + step)]


def _steps(spec: pytree.TreeSpec) -> list[str]:
    """How a name goes on to each child."""
    if spec.type is hf_caches.CacheObject:
        return [f".{field}" for field in spec.context[1]]
    keys = spec.context if spec.type in _MAPPINGS else range(spec.num_children)
    return [f"[{key!r}]" for key in keys]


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
    elif spec.type is hf_caches.CacheObject:
        expected = f"a {spec.context[0].rpartition(':')[2]} with the fields {spec.context[1]}"
        if hf_caches.is_cache(value):
            children, context = hf_caches.flatten(value)
            if context == spec.context:
                return children
            found = f"a {found} with {context[1]}"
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
    return {"type": hf_caches.qualified_name(spec.type), "context": context, "children": children}


def decode(data: Any) -> pytree.TreeSpec:
    if data is None:
        return pytree.tree_structure(0)
    container = hf_caches.find(data["type"], pytree.SUPPORTED_NODES.keys)
    context = data["context"]
    if container is _NAMED_TUPLE:
        context = _NAMED_TUPLE(*context)
    return pytree.TreeSpec(container, context, [decode(child) for child in data["children"]])


def _is_plain(value: Any) -> bool:
    if isinstance(value, list):
        return all(_is_plain(item) for item in value)
    return value is None or isinstance(value, bool | int | float | str)
