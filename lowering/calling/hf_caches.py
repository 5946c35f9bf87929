"""The cache objects of Hugging Face models, as containers of tensors.

PyTorch does not look inside them. They are registered with it only during an export, so that the
user's own registrations stay possible, and a signature describes them as `CacheObject`.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from lowering.errors import FormatError

_MODULE = "transformers.cache_utils"


class CacheObject:
    """Stands for a cache or one of its layers. The context is [class, fields, settings]."""


def qualified_name(kind: Any) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def is_cache(value: Any) -> bool:
    return any(base.__module__ == _MODULE for base in type(value).__mro__)


def lasting(spec: pytree.TreeSpec) -> pytree.TreeSpec:
    """The same structure, in a form that stays valid once the classes are no longer registered."""
    if spec.is_leaf():
        return spec
    is_ours = pytree.SUPPORTED_NODES[spec.type].flatten_fn is flatten
    children = [lasting(child) for child in spec.children()]
    return pytree.TreeSpec(CacheObject if is_ours else spec.type, spec.context, children)


def flatten(cache: Any) -> tuple[list[Any], list[Any]]:
    fields, settings = {}, []
    for name, value in sorted(vars(cache).items()):
        if isinstance(value, torch.dtype | torch.device):
            settings.append([name, type(value).__name__, str(value).removeprefix("torch.")])
        elif isinstance(value, type):
            settings.append([name, "class", qualified_name(value)])
        else:
            fields[name] = value
    return list(fields.values()), [qualified_name(type(cache)), list(fields), settings]


def _flatten_with_keys(cache: Any) -> tuple[list[tuple[Any, Any]], list[Any]]:
    values, context = flatten(cache)
    return list(zip(map(pytree.GetAttrKey, context[1]), values, strict=True)), context


def _unflatten(values: Iterable[Any], context: list[Any]) -> Any:
    name, fields, settings = context
    cache: Any = object.__new__(class_named(name))
    vars(cache).update(zip(fields, values, strict=True))
    vars(cache).update({field: _READERS[kind](text) for field, kind, text in settings})
    return cache


@functools.cache
def class_named(name: str) -> type:
    return find(name, classes)


def find(name: str, candidates: Callable[[], Iterable[Any]]) -> Any:
    """The container with this `qualified_name`."""
    module = name.partition(":")[0]
    # A saved file must not choose what code runs, so no other package is imported for it.
    if module.startswith("transformers."):
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise FormatError(f"the model uses the container {name}: {error}") from error
    for container in candidates():
        if qualified_name(container) == name:
            return container
    raise FormatError(f"the model uses the container {name}; import {module} before loading it")


def carry_over(output: Any, given: Mapping[int, Any]) -> Any:
    """Moves the contents of returned caches into the caller's own, as eager would change them.

    `given` is keyed by position among the output's leaves, where a cache is one leaf.
    """
    leaves, structure = pytree.tree_flatten(output, is_leaf=is_cache)
    for index, cache in given.items():
        vars(cache).update(vars(leaves[index]))
        leaves[index] = cache
    return structure.unflatten(leaves)


def classes() -> set[type]:
    """Those that are imported, so that other models never import transformers."""
    members = inspect.getmembers(sys.modules.get(_MODULE), inspect.isclass)
    classes = [kind for _, kind in members if kind.__module__ == _MODULE]
    for kind in classes:
        classes += kind.__subclasses__()
    return set(classes)


def register(kind: type) -> None:
    pytree._private_register_pytree_node(
        kind,
        flatten,
        _unflatten,
        serialized_type_name=qualified_name(kind),
        flatten_with_keys_fn=_flatten_with_keys,
    )


_READERS: dict[str, Any] = {
    "dtype": functools.partial(getattr, torch),
    "device": torch.device,
    "class": class_named,
}
register(CacheObject)
