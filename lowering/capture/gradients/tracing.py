"""Traces a model that calls `torch.autograd.grad`.

Export records ops above autograd, which then hides the tensors that it saves. Such a model is
traced again below it, where the backward pass is ops like any other.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.export import ExportedProgram

from lowering.capture.gradients import whole
from lowering.capture.gradients.ops import tensors_in
from lowering.capture.gradients.steps import Step
from lowering.capture.patches import hooks
from lowering.capture.substitutes.registry import substitute
from lowering.errors import ExportError, UnsupportedError
from lowering.program.origin import current_place

_T = TypeVar("_T")
_DIFFERENTIATES = "lowering_differentiates"  # On a program's module.

_keeping: contextvars.ContextVar[Callable[[], Any]] = contextvars.ContextVar(
    "keeping", default=contextlib.nullcontext
)
_is_below = contextvars.ContextVar("is_below", default=False)


class _Differentiates(BaseException):
    """No `except Exception` in the model may stop it."""


@contextlib.contextmanager
def _set(variable: contextvars.ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def keeping(kept: Callable[[], Any]) -> contextlib.AbstractContextManager[None]:
    """`kept` gives the context in which ops stay whole, should a trace go below autograd."""
    return _set(_keeping, kept)


def where_needed(module: torch.nn.Module, trace: Callable[[], _T]) -> _T:
    if not isinstance(module, Step):
        with contextlib.suppress(_Differentiates):
            return trace()
    with _set(_is_below, True):
        return trace()


def at_its_depth(export: Callable[[], ExportedProgram]) -> ExportedProgram:
    if not _is_below.get():
        return export()
    with hooks.below_autograd(), _keeping.get()(), enable_python_dispatcher():
        program = export()
    whole.restore(program.graph_module)
    program.graph_module.meta[_DIFFERENTIATES] = True
    return program


def differentiates(program: ExportedProgram) -> bool:
    return _DIFFERENTIATES in program.graph_module.meta


@substitute(torch.autograd.grad)
def _grad(*args: Any, **kwargs: Any) -> Any:
    if not _is_below.get():
        raise _Differentiates
    # Autograd only warns of an op that it knows nothing about, such as one of ours.
    pending: set[Any] = {x.grad_fn for x in tensors_in((args, kwargs))} - {None}
    seen = set(pending)
    while pending:
        node = pending.pop()
        if "NotImplemented" in node.name():
            raise UnsupportedError(
                f"the gradient taken{current_place()} passes through an op that has none when it "
                "is traced, such as a pool with a dynamic window; make that op's sizes static"
            )
        new = {function for function, _ in node.next_functions} - seen - {None}
        seen |= new
        pending |= new
    return torch.autograd.grad(*args, **kwargs)


def needs_history(*values: Any) -> bool:
    """Whether the model may take a gradient through these."""
    return _is_below.get() and any(x.requires_grad for x in tensors_in(values))


@substitute(torch.Tensor.backward, torch.autograd.backward)
def _backward(*_args: Any, **_kwargs: Any) -> None:
    raise ExportError(
        f"the model calls backward{current_place()}, whose sums in .grad no program holds; use "
        "torch.autograd.grad, or lowering.with_gradients"
    )
