"""Lets the symbol for a variable or a size pass for the Python number that it stands for."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch

from lowering.capture import askers
from lowering.capture.origin import is_user_file
from lowering.capture.patches.registry import replaced
from lowering.capture.snapshot import Snapshot

_PLAIN: dict[type, Any] = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
_FUNCTIONS = ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")


def _plain(value: Any) -> Any:
    """Dynamo takes a symbol for a number already."""
    return value if torch.compiler.is_dynamo_compiling() else _PLAIN.get(type(value), value)


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(value, kinds) or isinstance(_plain(value), kinds)


class _LikeType:
    """No metaclass, since Dynamo would pass over its `__call__`."""

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, type)

    def __call__(self, value: Any, *rest: Any) -> Any:
        return type(value, *rest) if rest else type(_plain(value))


_BUILTINS = {"isinstance": _isinstance, "type": _LikeType()}


def shadow(model: Snapshot, names: Collection[str]) -> None:
    """Puts these of our built-ins among the model's globals, until `model` is restored."""
    for name, record in model.unset_globals():
        if name in names:
            record.put({name: _BUILTINS[name]})


@contextlib.contextmanager
def worn(model: Snapshot, need: Callable[[Any], None]) -> Iterator[None]:
    """`need` is told of a number that is made into text. Restoring `model` ends the rest."""
    shadow(model, _BUILTINS)

    def spelt(original: Any, number: Any, *rest: Any) -> str:
        frame = sys._getframe(2)
        if is_user_file(frame.f_code.co_filename):
            if askers.is_writing_a_message(frame):
                return "?"
            need(number)
        return original(number, *rest)

    with contextlib.ExitStack() as stack:
        for kind in _PLAIN:
            stack.enter_context(replaced(kind, "__repr__", spelt))
            stack.enter_context(replaced(kind, "__format__", spelt))
        for name in _FUNCTIONS:
            stack.enter_context(replaced(math, name, functools.partial(_in_a_tensor, name)))
        yield


def _in_a_tensor(name: str, original: Any, *args: Any) -> Any:
    if len(args) != 1 or type(args[0]) not in _PLAIN or args[0].node.hint is not None:
        return original(*args)
    return getattr(torch.scalar_tensor(args[0], dtype=torch.float64), name)().item()
