"""Calls compiled code so that it cannot misuse memory unnoticed. This is for tests."""

import ctypes
from collections.abc import Iterable

import torch

import lowering._runtime as runtime
from lowering.errors import ToolError


def call(
    function: "runtime.Function", slots: list[int], arguments: Iterable[torch.Tensor]
) -> list[torch.Tensor] | int:
    """The results or a check's status. `arguments` are the tensors behind all slots, in order.

    A buffer can touch a guard page at only one end, so the function runs once for each.
    """
    buffers = [(tensor.data_ptr(), tensor.nbytes) for tensor in arguments if tensor.numel()]
    runs = [runtime.call_guarded(function, slots, buffers, end) for end in (False, True)]
    first, second = (
        run if isinstance(run, int) else [*map(torch.from_dlpack, run)] for run in runs
    )
    if _contents(first) != _contents(second):
        raise ToolError(
            "compiled code read or returned memory that it had not written: the outcome of a call "
            "changed with the poison in fresh memory"
        )
    return second


def _contents(outcome: list[torch.Tensor] | int) -> object:
    if isinstance(outcome, int):
        return outcome
    return [(x.shape, ctypes.string_at(x.data_ptr(), x.nbytes)) for x in outcome]
