"""Takes a Python object apart, and makes one like it from other parts.

Unlike `copy.deepcopy`, this runs none of the object's own code, and covers functions. What can be
made empty is filled later, so that objects may refer to each other in circles.
"""

import collections
import contextlib
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, cast

from torch import nn
from torch.utils.hooks import RemovableHandle

from lowering.capture.objects import tables

_MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict)
_COLLECTIONS = (list, set, collections.deque)


class _Plain:
    """Its instances have nothing but a `__dict__`."""


def parts_of(value: Any) -> list[Any] | None:
    """None if the object cannot be copied."""
    kind = type(value)
    if kind in _COLLECTIONS or (issubclass(kind, tuple) and _is_plain_tuple(value)):
        return list(value)
    if kind in _MAPPINGS or _is_plain_object(value):
        return [part for item in list(_entries(value).items()) for part in item]
    if kind is types.FunctionType:
        return [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords, vars(value)]
    with contextlib.suppress(ValueError, ReferenceError):  # These may be empty.
        if kind is types.CellType:
            return [value.cell_contents]
        if kind is weakref.ref and isinstance(value(), nn.Module | dict):
            return [value()]
        if kind in weakref.ProxyTypes and isinstance(value, nn.Module):
            return [cast(Any, value).modules.__self__]
    return None


def _is_plain_tuple(value: Any) -> bool:
    return type(value) is tuple or (hasattr(value, "_make") and not hasattr(value, "__dict__"))


def _is_plain_object(value: Any) -> bool:
    kind = type(value)
    if kind is types.SimpleNamespace:
        return True
    is_bare = (kind.__basicsize__, kind.__itemsize__) == (_Plain.__basicsize__, 0)
    # One that is hashed by its value is a constant, and one that is finalized owns something.
    if not is_bare or kind.__hash__ not in (None, object.__hash__) or hasattr(kind, "__del__"):
        return False
    if issubclass(kind, nn.Module | RemovableHandle):
        return True
    # One with no attributes may be a sentinel.
    return bool(tables.is_users(kind) and kind.__dictoffset__ and vars(value))


def _entries(value: Any) -> dict[Any, Any]:
    return value if type(value) in _MAPPINGS else vars(value)


def make(like: Any, parts: list[Any], convert: Callable[[Any], Any], scope: Any = None) -> Any:
    """`scope` has a function's global variables."""
    kind = type(like)
    if issubclass(kind, tuple):
        return tuple.__new__(kind, map(convert, parts))
    if kind is types.MethodType:
        return kind(*map(convert, parts))
    if kind is types.FunctionType:
        function = kind(like.__code__, scope, closure=convert(parts[0]))
        for name in functools.WRAPPER_ASSIGNMENTS:
            setattr(function, name, getattr(like, name))
        return function
    if kind is weakref.ref or kind in weakref.ProxyTypes:
        target = convert(parts[0])
        # The callback keeps alive a copy that nothing else holds.
        return (kind if kind is weakref.ref else weakref.proxy)(target, lambda _: target)
    if kind is functools.partial:
        return kind(like.func)
    if kind is collections.defaultdict:
        return kind(like.default_factory)
    if kind is collections.deque:
        return kind(maxlen=like.maxlen)
    is_built_in = kind in (*_MAPPINGS, *_COLLECTIONS, types.CellType, types.SimpleNamespace)
    return kind() if is_built_in else object.__new__(kind)


def fill(shell: Any, parts: list[Any]) -> None:
    kind = type(shell)
    if issubclass(kind, (tuple, types.MethodType, weakref.ref, *weakref.ProxyTypes)):
        return
    if kind is types.FunctionType:
        _, shell.__defaults__, shell.__kwdefaults__, shell.__dict__ = parts
    elif kind is functools.partial:
        shell.__setstate__(tuple(parts))
    elif kind is types.CellType:
        (shell.cell_contents,) = parts
    elif kind in _COLLECTIONS:
        (shell.update if kind is set else shell.extend)(parts)
    else:
        _entries(shell).update(zip(parts[::2], parts[1::2], strict=True))
