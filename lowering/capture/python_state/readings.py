"""Notes where a model reads the clock or the system's entropy, and can give it other readings.

A stand-in would not do for these, since code that only logs them needs real numbers and text.
"""

import contextlib
import datetime
import functools
import os
import random
import sys
import threading
import time
import traceback
import types
from collections.abc import Iterator
from typing import Any

from lowering.capture.patches.registry import replaced, switched
from lowering.program.origin import is_user_file

SKEWS = (1, 2)
DATE_READERS = frozenset({"now", "utcnow"})  # `today` asks `time.time`.
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time", "thread_time")
_ENTROPY = ((os, "urandom"), (random, "_urandom"))
_DRAW_ENTROPY = ("random", "secrets", "uuid")
_YEARS, _DAY = 10**9, 86_400
_MOST_EXTREMES = 64  # Code that draws until it gets a number in range has to end.


class Readings:
    """With one of the `SKEWS`, the clock jumps ahead and random bits are all 0 or all 1."""

    def __init__(self, skew: int) -> None:
        self._skew = skew
        self.places: list[str] = []

    @contextlib.contextmanager
    def installed(self) -> Iterator[list[tuple[Any, str]]]:
        """Gives the module and the name of each function that it has replaced."""
        sources: dict[Any, Any] = dict.fromkeys(_ENTROPY, self._bytes)
        for name in _CLOCKS:
            sources[time, name] = functools.partial(self._time, 1)
            sources[time, f"{name}_ns"] = functools.partial(self._time, 10**9)
        with contextlib.ExitStack() as stack:
            for (module, name), replacement in sources.items():
                stack.enter_context(replaced(module, name, replacement))
            yield list(sources)

    def dates(self) -> dict[Any, Any]:
        """Stand-ins for the module `datetime` and its class, which is native and so is fixed."""
        real, thread = datetime.datetime, threading.get_ident()
        read = functools.partial(self._time, datetime.timedelta(seconds=1))

        class Like(type):
            def __instancecheck__(cls, value: Any) -> bool:
                return isinstance(value, real)

        methods = {
            name: staticmethod(
                switched(lambda: threading.get_ident() == thread, read, getattr(real, name))
            )
            for name in DATE_READERS
        }
        like = Like("datetime", (real,), methods)
        return {real: like, datetime: types.SimpleNamespace(**vars(datetime) | {"datetime": like})}

    def _time(self, unit: Any, clock: Any, *args: Any, **kwargs: Any) -> Any:
        is_skewed, reading = self._is_skewed("the clock", ()), clock(*args, **kwargs)
        return reading + unit * is_skewed * (_YEARS + (_DAY + self._skew) * len(self.places))

    def _bytes(self, source: Any, size: int) -> Any:
        is_skewed = self._is_skewed("the system's random bytes", _DRAW_ENTROPY)
        if not is_skewed or len(self.places) > _MOST_EXTREMES:
            return source(size)
        return bytes([255 * (self._skew % 2)]) * size

    def _is_skewed(self, what: str, helpers: tuple[str, ...]) -> bool:
        """Between this and the caller are a replacement, and the function that chose it."""
        frames = traceback.walk_stack(sys._getframe(3))
        frame, line = next(x for x in frames if x[0].f_globals.get("__name__") not in helpers)
        if not is_user_file(frame.f_code.co_filename):
            return False
        self.places.append(f"{what} at {frame.f_code.co_filename}:{line}")
        return bool(self._skew)
