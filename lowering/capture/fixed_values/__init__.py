"""Gives Python the numbers that follow from sizes and from weights that the model never writes.

Such a number is fixed in the program only where the model cannot be traced otherwise. The program
still computes it, and fails if other weights give another number.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.proxy_tensor import get_proxy_slot
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from lowering.capture.fixed_values.ratios import Unknown
from lowering.capture.fixed_values.tape import Tape
from lowering.capture.patches import data_reads
from lowering.errors import ExportError

aten = torch.ops.aten

_T = TypeVar("_T")

_READS = (aten.item.default, aten._local_scalar_dense.default, aten.is_nonzero.default)
_NEEDS_DATA = (GuardOnDataDependentSymNode, DataDependentOutputException)
_NAMES_LISTED = 3
_ROUNDING = 1e-5


def where_needed(model: torch.nn.Module, trace: Callable[[], _T]) -> _T:
    """What `trace` returns, which exports `model` and leaves it as it was."""
    try:
        with data_reads.traced_ops(_check_constant):
            return trace()
    except ExportError as error:
        if not isinstance(error.__cause__, _NEEDS_DATA):
            raise
    state: set[int] = set()
    while True:
        tape, read = Tape(model, state), set[int]()
        with data_reads.traced_ops(functools.partial(_trace_op, tape, read)):
            result = trace()
        # Only the end of a trace tells which weights are state.
        if read.isdisjoint(tape.written):
            return result
        state |= tape.written


def _check_constant(original: Any, mode: Any, op: Any, is_early: bool, *call: Any) -> Any:
    """PyTorch fixes what follows from a plain attribute, which `update_weights` may change too."""
    result = original(mode, op, is_early, *call)
    if op in _READS and type(result) in (bool, int, float):
        (tensor,), _ = call
        traced = get_proxy_slot(tensor, mode.tracer, None)
        if traced is not None and traced.constant is None:  # Else it is a literal, or no weight.
            with mode:
                _check_unchanged(tensor, result, [])
    return result


def _trace_op(
    tape: Tape, read: set[int], original: Any, mode: Any, op: Any, is_early: bool, *call: Any
) -> Any:
    args, kwargs = call
    if op in _READS:
        with mode:
            try:
                number, weights = tape.number_in(args[0])
            except Unknown:
                pass
            else:
                read.update(weights)
                _check_unchanged(args[0], number, sorted(filter(None, weights.values())))
                return bool(number) if op is aten.is_nonzero.default else number
    result = original(mode, op, is_early, args, kwargs)
    tape.record(op, args, kwargs, result)
    return result


def _check_unchanged(tensor: torch.Tensor, number: Any, names: list[str]) -> None:
    if isinstance(number, torch.SymBool):
        number = bool(number)
    if isinstance(number, float):
        # Kernels may round otherwise than eager did.
        slack = max(_ROUNDING, torch.finfo(tensor.dtype).eps) * abs(number)
        is_same = (tensor == number) | ((tensor - number).abs() < slack)
        is_same = is_same if number == number else tensor.isnan()
    else:
        is_same = tensor == number
    listed = ", ".join(f"'{name}'" for name in names[:_NAMES_LISTED]) or "sizes or attributes"
    message = (
        f"a Python number that follows from {listed}{' and more' * (len(names) > _NAMES_LISTED)} "
        "was fixed when the model was traced, and is now different; compile the model again"
    )
    if isinstance(number, torch.SymInt | torch.SymFloat):
        message += ", or compute it in integers if floats round it otherwise at this size"
    torch._assert_async(is_same, message)
