"""`len` and `range` that leave sizes dynamic, for the files that define a model."""

import builtins
import contextlib
import types
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch._subclasses import FakeTensor

from lowering.program.origin import is_user_file


def _len(value: Any, /) -> Any:
    has_rows = isinstance(value, FakeTensor) and value.dim()
    return value.shape[0] if has_rows else builtins.len(value)


class _Range:
    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, builtins.range)

    def __call__(self, *bounds: Any) -> Any:
        """With a dynamic step, as for chunks of a size's length, only their number is fixed."""
        if builtins.len(bounds) != 3 or not isinstance(bounds[2], torch.SymInt) or bounds[2] <= 0:
            return builtins.range(*bounds)
        (value, stop, step), values = bounds, []
        while value < stop:
            values.append(value)
            value = value + step
        return values


_SHADOWS = {"len": _len, "range": _Range()}


@contextlib.contextmanager
def shadowed(functions: Iterable[types.FunctionType]) -> Iterator[None]:
    """Other threads see these too, but on anything except a traced size they are the built-ins."""
    with contextlib.ExitStack() as stack:
        for names in (x.__globals__ for x in functions if is_user_file(x.__code__.co_filename)):
            for name in _SHADOWS.keys() - names.keys():
                names[name] = _SHADOWS[name]
                stack.callback(names.pop, name, None)
        yield
