"""The table of patches, and the means to make one that only the tracing thread sees."""

import contextlib
import enum
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._dynamo.eval_frame import skip_code

from lowering.capture.patches import lock

Context = AbstractContextManager[Any]


class Stage(enum.Enum):
    ALWAYS = enum.auto()  # In each of the others too.
    EXPORT = enum.auto()  # While `torch.export` traces the user's model.
    DECOMPOSE = enum.auto()  # While `run_decompositions` traces its graph.


@dataclass(eq=False)
class Patch:
    make: Callable[..., Context]
    stages: tuple[Stage, ...]

    @contextlib.contextmanager
    def __call__(self, *args: Any) -> Iterator[None]:
        with lock.held(), self.make(*args):
            yield


PATCHES: list[Patch] = []
_in_force: set[Patch] = set()


def patch(*stages: Stage) -> Callable[[Callable[..., Context]], Patch]:
    """Registers a patch for these stages. One for none is applied by a call, with its arguments."""

    def register(make: Callable[..., Context]) -> Patch:
        PATCHES.append(Patch(make, stages))
        return PATCHES[-1]

    return register


@contextlib.contextmanager
def applied(stage: Stage = Stage.ALWAYS) -> Iterator[None]:
    """Takes the lock, and applies those of the stage's patches that are not yet in force."""
    with lock.held(), contextlib.ExitStack() as stack:
        for each in PATCHES:
            if {stage, Stage.ALWAYS} & {*each.stages} and each not in _in_force:
                stack.callback(_in_force.discard, each)
                _in_force.add(each)
                stack.enter_context(each())
        yield


@contextlib.contextmanager
def replaced(
    owner: Any, name: str, replacement: Callable[..., Any], *, elsewhere: bool = False
) -> Iterator[None]:
    """In this thread alone, a function, method or property calls `replacement(original, ...)`.

    With `elsewhere`, it does so in all the other threads instead.
    """
    thread, is_in_force = threading.get_ident(), True

    def is_wanted() -> bool:
        return is_in_force and (threading.get_ident() == thread) != elsewhere

    original = inspect.getattr_static(owner, name)
    if isinstance(original, property):
        new: Any = original.getter(switched(is_wanted, replacement, original.__get__))
    else:
        new = switched(is_wanted, replacement, original)
    try:
        with mock.patch.object(owner, name, new):
            yield
    finally:
        is_in_force = False  # A module that was imported meanwhile may have kept `new`.


@contextlib.contextmanager
def replaced_entry(
    table: dict[Any, Any], key: Any, replacement: Callable[..., Any], original: Callable[..., Any]
) -> Iterator[None]:
    """Like `replaced`, for a function in a dict. `original` serves if it has none."""
    thread, before = threading.get_ident(), table.get(key)
    table[key] = switched(lambda: threading.get_ident() == thread, replacement, before or original)
    try:
        yield
    finally:
        if before:
            table[key] = before
        else:
            del table[key]


@contextlib.contextmanager
def replaced_kernel(op: Any, key: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    try:
        with replaced_entry(op.py_kernels, key, replacement, functools.partial(op._op_dk, key)):
            op._dispatch_cache.clear()
            yield
    finally:
        op._dispatch_cache.clear()


def switched(
    is_wanted: Callable[[], bool], replacement: Callable[..., Any], original: Callable[..., Any]
) -> Callable[..., Any]:
    # Dynamo traces the calls in a branch or a loop's body, and could not follow this.
    is_wanted = torch.compiler.assume_constant_result(is_wanted)

    @functools.wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs) if is_wanted() else original(*args, **kwargs)

    never_compile(either, is_wanted)
    return either


def never_compile(*functions: Any) -> None:
    """Where another thread's `torch.compile` came upon one, it would wait for the lock."""
    for function in functions:
        skip_code(function.__code__)
