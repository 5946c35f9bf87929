"""Idioms that export does not trace, silently leaves out, or gets wrong."""

import contextlib
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from lowering.capture.gradients.tracing import needs_history
from lowering.capture.objects.assignments import Assignments, is_same_view
from lowering.capture.patches import hooks
from lowering.capture.substitutes import SUBSTITUTES
from lowering.capture.tracing import properties  # noqa: F401 (it registers substitutes)
from lowering.capture.tracing.scalar_indices import SUBSCRIPTS, ScalarIndices
from lowering.errors import ExportError
from lowering.program.origin import current_place

_DATA = vars(torch._C.TensorBase)["data"]


def traced(seen: Assignments) -> contextlib.AbstractContextManager[Any]:
    def extended(override: Any, handler: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if function in SUBSCRIPTS and isinstance(args[1], tuple):
            args = (args[0], tuple(map(_stacked, args[1])), *args[2:])
        if function is torch.Tensor.__setitem__ and _has_position_from_data(args[1]):
            return function if needs_history(args) else _write_at, args, kwargs
        if getattr(function, "__self__", None) is _DATA:
            return (_rebind if function.__name__ == "__set__" else torch.detach), args, kwargs
        if function in SUBSTITUTES:
            return SUBSTITUTES[function], args, kwargs
        if function is torch.Tensor.contiguous and seen.is_in_an_input(args[0]):
            # Export would leave it out where the example is contiguous, though a call may not be.
            return torch.ops.aten.contiguous.default, args, kwargs
        is_runs = function in (torch.unique_consecutive, torch.Tensor.unique_consecutive)
        if is_runs and kwargs.get("dim") == -1:
            # Export would give the result too many dimensions.
            kwargs = {**kwargs, "dim": max(args[0].dim() - 1, 0)}
        return override(handler, function, args, kwargs)

    return hooks.function_calls(extended)


def _stacked(entry: Any) -> Any:
    """For `rows, columns = zip(*pairs)` as indices, whose values PyTorch would read one by one."""
    is_positions = isinstance(entry, list | tuple) and all(
        isinstance(x, torch.Tensor) and not x.dim() and x.dtype in (torch.int32, torch.int64)
        for x in entry
    )
    return torch.stack(entry) if is_positions and entry else entry


def _has_position_from_data(index: Any) -> bool:
    """As in `cache[:, position] = value`."""
    if isinstance(index, tuple):
        return any(map(_has_position_from_data, index))
    if isinstance(index, slice):
        return _has_position_from_data((index.start, index.stop))
    if isinstance(index, torch.SymInt):
        return has_free_unbacked_symbols(index)
    return isinstance(index, torch.Tensor) and not index.dim()


def _write_at(tensor: torch.Tensor, index: Any, value: Any) -> None:
    # Autograd would take the view again, with a symbol of its own for the offset.
    value = value.detach() if isinstance(value, torch.Tensor) else value
    arguments = tensor.detach(), index, value
    ScalarIndices().__torch_function__(torch.Tensor.__setitem__, (), arguments)


def _rebind(tensor: torch.Tensor, value: torch.Tensor) -> None:
    if not is_same_view(tensor, value):
        raise ExportError(
            f"the model assigns to a tensor's .data{current_place()}, which cannot be traced; "
            "write with .copy_(), or assign the new tensor to the variable or attribute"
        )
