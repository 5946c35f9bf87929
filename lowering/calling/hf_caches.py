"""The cache objects of Hugging Face models, as containers of tensors.

PyTorch does not look inside them. They are registered with it only during an export, so that the
user's own registrations stay possible.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from lowering.calling.structure import qualified_name
from lowering.errors import FormatError

MODULE = "transformers.cache_utils"


def is_cache(value: Any) -> bool:
    return is_cache_class(type(value))


def is_cache_class(kind: type) -> bool:
    return any(base.__module__ == MODULE for base in kind.__mro__)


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


def unflatten(values: Iterable[Any], context: list[Any]) -> Any:
    name, fields, settings = context
    cache: Any = object.__new__(class_named(name))
    vars(cache).update(zip(fields, values, strict=True))
    vars(cache).update({field: _READERS[kind](text) for field, kind, text in settings})
    return cache


@functools.cache
def class_named(name: str) -> type:
    can_import(name.partition(":")[0])
    return find(name, classes())


def can_import(module: str) -> bool:
    """A saved file must not choose what code runs, so other packages are left to the user."""
    try:
        if module.startswith("transformers."):
            importlib.import_module(module)
    except ImportError:
        return False
    return True


def find(name: str, candidates: Iterable[Any]) -> Any:
    """The container with this `qualified_name`."""
    for container in list(candidates):
        if qualified_name(container) == name:
            return container
    module = name.partition(":")[0]
    raise FormatError(f"the model uses the container {name}; import {module} before loading it")


def classes() -> set[type]:
    """Those that are imported, so that other models never import transformers."""
    members = inspect.getmembers(sys.modules.get(MODULE), inspect.isclass)
    classes = [kind for _, kind in members if kind.__module__ == MODULE]
    for kind in classes:
        classes += kind.__subclasses__()
    return set(classes)


def register(kind: type) -> None:
    pytree._private_register_pytree_node(
        kind,
        flatten,
        unflatten,
        serialized_type_name=qualified_name(kind),
        flatten_with_keys_fn=_flatten_with_keys,
    )


_READERS: dict[str, Any] = {
    "dtype": functools.partial(getattr, torch),
    "device": torch.device,
    "class": class_named,
}
