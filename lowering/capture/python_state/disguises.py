"""Lets the symbol for a variable pass for the Python number that it stands for."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from lowering.capture import askers
from lowering.capture.origin import is_user_file
from lowering.capture.patches.registry import replaced
from lowering.capture.snapshot import Snapshot

_PLAIN: dict[type, Any] = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
_FUNCTIONS = ("sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "tanh")


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(value, kinds) or isinstance(_PLAIN.get(type(value), value), kinds)


class _LikeType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, type)

    def __call__(cls, value: Any, *rest: Any) -> Any:
        return type(value, *rest) if rest else type(_PLAIN.get(type(value), value))


_BUILTINS = {"isinstance": _isinstance, "type": _LikeType("type", (), {})}


@contextlib.contextmanager
def worn(model: Snapshot, need: Callable[[Any], None]) -> Iterator[None]:
    """`need` is told of a number that is made into text. Restoring `model` ends the rest."""
    for name, record in model.unset_globals():
        if name in _BUILTINS:
            record.put({name: _BUILTINS[name]})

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
