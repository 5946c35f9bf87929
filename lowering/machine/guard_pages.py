"""A way to build and call compiled code so that it cannot misuse memory unnoticed.

It is slow, and a fault ends the process, so it is for tests.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from lowering.calling.frameworks import address
from lowering.errors import ArgumentError, ToolError, UnsupportedError
from lowering.machine.target import Target, is_cuda

VARIABLE = "LOWERING_GUARD_PAGES"
# What gets guard pages, beside each argument, result and scratch area.
MODES = ("tensors", "arena")


def mode(target: Target | None = None) -> str | None:
    chosen = os.environ.get(VARIABLE) or None
    if chosen not in (None, *MODES):
        raise ArgumentError(f"{VARIABLE}: expected {' or '.join(MODES)}, got {chosen!r}")
    if chosen and target and is_cuda(target):
        raise UnsupportedError(
            f"{VARIABLE} guards only code for a CPU; unset it. The target 'cuda-sim' checks each "
            "access without it"
        )
    return chosen


def call(
    function: Callable[[bool], list[Any] | int], framework: ModuleType, updated: Sequence[Any]
) -> list[Any] | int:
    """The results or a check's status. `function` is `call_guarded`, but for its last argument.

    A buffer can touch a guard page at only one end, so the function runs once for each.
    """
    before, contents = [*map(framework.snapshot, updated)], []
    for guards_end in (True, False):
        for tensor, old in zip(updated, before, strict=True):
            framework.copy_into(tensor, old)
        run = function(guards_end)
        outcome = run if isinstance(run, int) else [*map(framework.from_capsule, run)]
        contents.append((_contents(outcome), _contents(list(updated))))
    if contents[0] != contents[1]:
        raise ToolError(
            "compiled code read or returned memory that it had not written: the outcome of a call "
            "changed with the poison in fresh memory"
        )
    return outcome


def _contents(outcome: list[Any] | int) -> object:
    if isinstance(outcome, int):
        return outcome
    return [(x.shape, ctypes.string_at(address(x), x.nbytes)) for x in outcome]
