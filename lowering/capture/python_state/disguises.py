"""Lets the symbol for a variable or a size pass for the Python number that it stands for."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from lowering.capture.objects import askers
from lowering.capture.objects.snapshot import Snapshot
from lowering.capture.patches.registry import replaced
from lowering.program.origin import is_user_file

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
def spelt_out(need: Callable[[Any], bool]) -> Iterator[None]:
    """Fixes a number that the model makes into a key, or into text that is not just a message.

    `need` tells whether it is of a variable, which the next trace then has as a plain number.
    """

    def spelt(original: Any, number: Any, *form: str) -> str:
        frame = sys._getframe(2)
        if not is_user_file(frame.f_code.co_filename):
            return original(number, *form)
        if askers.is_writing_a_message(frame) or need(number):
            return "?"
        return format(guard_scalar(number), *form)

    def hashed(original: Any, number: Any) -> int:
        if not is_user_file(sys._getframe(2).f_code.co_filename) or need(number):
            return original(number)
        return hash(guard_scalar(number))

    with contextlib.ExitStack() as stack:
        stack.enter_context(replaced(torch.SymInt, "__hash__", hashed))
        for kind in _PLAIN:
            stack.enter_context(replaced(kind, "__repr__", spelt))
            stack.enter_context(replaced(kind, "__format__", spelt))
        yield


@contextlib.contextmanager
def worn(model: Snapshot) -> Iterator[None]:
    """For a model with variables. Restoring `model` takes our built-ins out again."""
    shadow(model, _BUILTINS)
    with contextlib.ExitStack() as stack:
        for name in _FUNCTIONS:
            stack.enter_context(replaced(math, name, functools.partial(_in_a_tensor, name)))
        yield


def _in_a_tensor(name: str, original: Any, *args: Any) -> Any:
    if len(args) != 1 or type(args[0]) not in _PLAIN or args[0].node.hint is not None:
        return original(*args)
    return getattr(torch.scalar_tensor(args[0], dtype=torch.float64), name)().item()
