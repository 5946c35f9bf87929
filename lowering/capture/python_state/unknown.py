"""Stands in for a value that a compiled model cannot keep, and reports any use that could show."""

import io
import itertools
import logging
import random
import sys
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from lowering.capture.objects import askers, python_builtins
from lowering.program.origin import is_user_file

_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# No operation on one of these gives None, which `is` would tell from a stand-in unseen.
_NUMERIC = (torch.Tensor, np.ndarray, np.generic, int, float, str, *torch.types.py_sym_types)
_ADDITIONS = (
    "append",
    "appendleft",
    "extend",
    "add",
    "update",
    "insert",
    "clear",
    "discard",
    "put",
)
_REMOVALS = ("pop", "popleft", "popitem", "remove")
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift"
_OPERATORS = [f"{side}{name}" for name in _ARITHMETIC.split() for side in ("", "r", "i")]
_OPERATORS += ["neg", "pos", "abs", "invert", "round", "lt", "le", "gt", "ge", "eq", "ne"]
_READS = ["iter", "contains", "hash", "array"]
_CONVERSIONS = {"repr": "?", "format": "?", "index": 0, "int": 0, "float": 0.0}


@dataclass(frozen=True)
class Doubt:
    fail: Callable[[], Any]  # For where the value itself is needed.
    guess: Callable[["Doubt"], bool]  # Decides a test, whose two outcomes must do the same.
    is_shared: bool = False  # Whether a write to it would show elsewhere.


class Unknown:
    """What is computed from one is another."""

    def __init__(self, kind: type, doubt: Doubt) -> None:
        vars(self).update(kind_=kind, doubt_=doubt)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # PyTorch's own code must go through __torch_function__.
        kind = vars(self)["kind_"]
        return Unknown if issubclass(kind, torch.Tensor) and _is_torch_asking() else kind

    def __getattr__(self, name: str) -> Any:
        kind = vars(self)["kind_"]
        if name.startswith("__"):
            raise AttributeError(name)
        is_removal = name in _REMOVALS and askers.is_discarded(sys._getframe(1))
        if (name in _ADDITIONS or is_removal) and not issubclass(kind, _NUMERIC):
            return lambda *_, **__: None
        return self._derived()

    def __setattr__(self, name: str, value: Any) -> None:
        pass

    def __setitem__(self, key: Any, value: Any) -> None:
        self.__iadd__(value)

    def __delitem__(self, key: Any) -> None:
        pass

    def __getitem__(self, key: Any) -> Any:
        is_part = vars(self)["kind_"] in (list, tuple) and type(key) is slice
        return self if is_part else self._derived()

    def __bool__(self) -> bool:
        doubt = vars(self)["doubt_"]
        return doubt.guess(doubt) if vars(self)["kind_"] in (int, float) else report_use(self)

    def __len__(self) -> int:
        doubt = vars(self)["doubt_"]
        asker = sys._getframe(1 + (sys._getframe(1).f_globals is vars(python_builtins)))
        if not askers.is_only_ordered(askers.surroundings(asker)):
            report_use(self)
        return sys.maxsize * doubt.guess(doubt)

    def __next__(self) -> Any:
        is_endless = vars(self)["kind_"] is itertools.count
        return Unknown(float, vars(self)["doubt_"]) if is_endless else report_use(self)

    def __iadd__(self, other: Any) -> Any:
        return report_use(self) if vars(self)["doubt_"].is_shared else self

    def __add__(self, other: Any) -> Any:
        return self if issubclass(vars(self)["kind_"], list | tuple) else self._derived(other)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        unknown = next(x for x in pytree.tree_leaves((args, kwargs)) if type(x) in _STAND_INS)
        name = getattr(function, "__name__", "")
        is_method = name.startswith("__")
        writes = name.startswith(("__i", "__set")) if is_method else name.endswith("_")
        if writes or "out" in (kwargs or {}):
            report_use(unknown)
        return Unknown(torch.Tensor, vars(unknown)["doubt_"])

    def _derived(self, *others: Any, **_: Any) -> Any:
        if vars(self)["doubt_"].is_shared or not issubclass(vars(self)["kind_"], _NUMERIC):
            report_use(self)
        return Unknown(vars(self)["kind_"], vars(self)["doubt_"])


def report_use(unknown: Unknown, *_: Any, **__: Any) -> Any:
    """It is no method, since the model may ask for an attribute of any name."""
    return vars(unknown)["doubt_"].fail()


def _only_in_a_message(value: Any) -> Callable[..., Any]:
    def convert(unknown: Unknown, *_: Any) -> Any:
        frame = sys._getframe(1)
        is_others = isinstance(value, str) and not is_user_file(frame.f_code.co_filename)
        is_logged = frame.f_globals is vars(logging) or askers.is_writing_a_message(frame)
        return value if is_others or is_logged else report_use(unknown)

    return convert


for _name in (*_OPERATORS, "call"):
    if f"__{_name}__" not in vars(Unknown):
        setattr(Unknown, f"__{_name}__", Unknown._derived)
for _name in _READS:
    setattr(Unknown, f"__{_name}__", report_use)
for _name, _value in _CONVERSIONS.items():
    setattr(Unknown, f"__{_name}__", _only_in_a_message(_value))


class _UnknownFraction(Unknown):
    """A draw from [0, 1), as a model compares with a probability that is 0 or 1 in inference."""

    def __lt__(self, other: Any) -> Any:
        is_decided = type(other) in (int, float) and not 0 < other < 1
        return other >= 1 if is_decided else self._derived()

    def __ge__(self, other: Any) -> Any:
        below = self < other
        return not below if type(below) is bool else below

    # A draw is as good as never exactly 0.
    __le__, __gt__ = __lt__, __ge__
    __hash__ = report_use


class Generator:
    """A source of random numbers. Its draws are known only once the call itself has seeded it."""

    def __init__(self, real: Any, note_draw: Callable[[], Doubt]) -> None:
        self._real, self._note_draw, self.is_seeded = real, note_draw, False

    def __getattr__(self, name: str) -> Any:
        real = getattr(self._real, name)
        if self.is_seeded or name in ("getstate", "get_state") or not callable(real):
            return real

        def draw(*args: Any, **kwargs: Any) -> Any:
            given = [x for x in (*args, *kwargs.values()) if x is not None]
            if name == "seed":
                self.is_seeded = bool(given)
                return real(*args, **kwargs) if given else None
            if name in ("shuffle", "choice", "setstate", "set_state") or "out" in kwargs:
                self._note_draw().fail()
            is_fraction = name in ("random", "rand") and not given
            is_fraction |= name == "uniform" and (args, kwargs) in (((), {}), ((0, 1), {}))
            return (_UnknownFraction if is_fraction else Unknown)(float, self._note_draw())

        return draw


_STAND_INS = (Unknown, _UnknownFraction)


def is_unknown(value: Any) -> bool:
    return type(value) in _STAND_INS


def generator_of(value: Any) -> Any:
    """The source of random numbers that `value` is, or is a method of."""
    is_method = isinstance(value, types.MethodType | types.BuiltinMethodType)
    owner = value.__self__ if is_method else value
    return owner if isinstance(owner, _GENERATORS) else None


def is_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) and not isinstance(value, io.IOBase | torch.nn.Module)


def _is_torch_asking() -> bool:
    return not is_user_file(sys._getframe(2).f_code.co_filename)
