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
from torch.utils import _pytree as pytree

from lowering.capture.gradients import whole
from lowering.capture.gradients.ops import tensors_in
from lowering.capture.gradients.steps import Step
from lowering.capture.patches import hooks
from lowering.capture.substitutes.registry import substitute
from lowering.errors import ExportError, UnsupportedError
from lowering.program.origin import current_place

_T = TypeVar("_T")
_DIFFERENTIATES = "lowering_differentiates"  # On a program's module.
_NO_LOOPS = "which has none when it is traced; use scan, or a Python loop of a fixed count"
# By a word in the name of autograd's node.
_WITHOUT_GRADIENT = {
    "NotImplemented": "an op that has none when it is traced, such as a pool with a dynamic "
    "window; make that op's sizes static",
    "::Error": f"loop_for, {_NO_LOOPS}",
    "WhileLoop": f"while_loop, {_NO_LOOPS}",
}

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
    for name, weight in module.named_parameters():
        if weight._backward_hooks:
            raise UnsupportedError(
                f"parameter '{name}' has a hook on its gradient, which a trace does not see; "
                "register the hook in the forward, on a view of the parameter"
            )
    if torch.is_inference_mode_enabled():
        raise UnsupportedError("the model takes gradients; export it outside torch.inference_mode")
    with _set(_is_below, True):
        return trace()


def at_its_depth(export: Callable[[], ExportedProgram]) -> ExportedProgram:
    if not _is_below.get():
        return export()
    with (
        hooks.below_autograd(),
        hooks.plain_checkpoints(),
        _keeping.get()(),
        enable_python_dispatcher(),
    ):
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
        for word, what in _WITHOUT_GRADIENT.items():
            if word in node.name():
                raise UnsupportedError(f"the gradient taken{current_place()} passes through {what}")
        new = {function for function, _ in node.next_functions} - seen - {None}
        seen |= new
        pending |= new
    return torch.autograd.grad(*args, **kwargs)


def needs_history(*values: Any) -> bool:
    """Whether the model may take a gradient through these."""
    return _is_below.get() and any(x.requires_grad for x in tensors_in(values))


def without_gradient(results: _T, sources: Any, loop: str) -> _T:
    """For a loop that autograd has not seen, whose results it would take for constants."""
    if not needs_history(sources):
        return results
    tensors = tensors_in(sources)
    return pytree.tree_map_only(torch.Tensor, lambda x: _Unseen.apply(loop, x, *tensors), results)


class _Unseen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loop: str, result: torch.Tensor, *_sources: Any) -> torch.Tensor:
        ctx.message = f"a gradient passes through {loop}{current_place()}, {_NO_LOOPS}"
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *_seeds: Any) -> Any:
        raise UnsupportedError(ctx.message)


@substitute(torch.Tensor.backward, torch.autograd.backward)
def _backward(*_args: Any, **_kwargs: Any) -> None:
    raise ExportError(
        f"the model calls backward{current_place()}, whose sums in .grad no program holds; use "
        "torch.autograd.grad, or lowering.with_gradients"
    )
