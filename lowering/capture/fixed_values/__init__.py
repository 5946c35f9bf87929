"""Gives Python the numbers that follow from sizes and from weights that the model never writes.

Such a number is fixed in the program only where the model cannot be traced otherwise. The program
still computes it, and fails if other weights give another number.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch._subclasses.fake_tensor import DataDependentOutputException
from torch.fx.experimental.proxy_tensor import get_proxy_slot
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    has_free_unbacked_symbols,
)
from torch.utils import _pytree as pytree

from lowering.capture.fixed_values.ratios import Unknown, for_real
from lowering.capture.fixed_values.tape import Tape
from lowering.capture.patches import data_reads
from lowering.errors import ExportError

aten = torch.ops.aten

_T = TypeVar("_T")

_READS = (aten.item.default, aten._local_scalar_dense.default, aten.is_nonzero.default)
_NEEDS_DATA = (GuardOnDataDependentSymNode, DataDependentOutputException)
# The data in their first operand has no bearing on their result's size.
_SELECTIONS = (aten.index.Tensor, aten.masked_select.default, aten.repeat_interleave.self_Tensor)
_NAMES_LISTED = 3
_ROUNDING = 1e-5


def where_needed(model: torch.nn.Module, trace: Callable[[], _T]) -> _T:
    """What `trace` returns, which exports `model` and leaves it as it was."""
    with _unless_data_is_needed(), data_reads.traced_ops(_check_constant):
        return trace()
    with _unless_data_is_needed():
        return _with_tape(model, trace, _fixing_numbers)
    return _with_tape(model, trace, _fixing_sizes)


@contextlib.contextmanager
def _unless_data_is_needed() -> Iterator[None]:
    try:
        yield
    except ExportError as error:
        if not isinstance(error.__cause__, _NEEDS_DATA):
            raise


def _with_tape(model: torch.nn.Module, trace: Callable[[], _T], trace_op: Callable[..., Any]) -> _T:
    state: set[int] = set()
    while True:
        tape, read = Tape(model, state), set[int]()
        with data_reads.traced_ops(functools.partial(trace_op, tape, read)):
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


def _fixing_numbers(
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


def _fixing_sizes(
    tape: Tape, read: set[int], original: Any, mode: Any, op: Any, is_early: bool, *call: Any
) -> Any:
    """Also gives a static size to a result such as `nonzero`'s, if that follows from weights."""
    result = _fixing_numbers(tape, read, original, mode, op, is_early, *call)
    tensors = [x for x in pytree.tree_leaves(result) if isinstance(x, torch.Tensor)]
    if not has_free_unbacked_symbols([size for x in tensors for size in x.shape]):
        return result
    try:
        real, weights = _run_for_sizes(tape, op, *call)
    except Unknown:
        return result
    read.update(weights)
    names = sorted(filter(None, weights.values()))

    def fixed(tensor: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        for axis, (size, known) in enumerate(zip(tensor.shape, like.shape, strict=True)):
            if has_free_unbacked_symbols(size):
                _check_unchanged(torch.scalar_tensor(size, dtype=torch.int64), known, names)
                tensor = tensor.index_select(axis, torch.arange(known, device=tensor.device))
        return tensor

    with mode:
        return pytree.tree_map(fixed, result, real)


def _run_for_sizes(tape: Tape, op: Any, args: Any, kwargs: Any) -> tuple[Any, dict[int, str]]:
    """Results of the sizes that this call gives, and the weights that those depend on."""
    operands = [x for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    is_static = all(type(size) is int for x in operands for size in x.shape)
    if not is_static or op.namespace != "aten" or torch.Tag.nondeterministic_seeded in op.tags:
        raise Unknown
    shapes = [x.shape for x in args[: op in _SELECTIONS]]
    (rest, kwargs), weights = tape.real((args[len(shapes) :], kwargs))
    with for_real():
        blanks = [torch.zeros((), dtype=torch.bool).expand(shape) for shape in shapes]
        return op(*blanks, *rest, **kwargs), weights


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
