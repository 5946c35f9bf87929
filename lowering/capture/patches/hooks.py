"""Lets capture step in where PyTorch has no hook. A replacement takes the original first."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import fx, nn
from torch._C import DispatchKey
from torch._decomp import get_decompositions
from torch._dynamo.variables import TensorVariable
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler
from torch._functorch import aot_autograd
from torch.export import _trace
from torch.utils import checkpoint

from lowering.capture.patches.registry import Context, patch, replaced, replaced_kernel
from lowering.program.origin import is_user_file


@patch()
def function_calls(replacement: Callable[..., Any]) -> Context:
    """Export's own mode picks what to trace. One of ours around it would see only its choice."""
    return replaced(_NonStrictTorchFunctionHandler, "_override", replacement)


@patch()
def methods_in_bodies(replacement: Callable[..., Any]) -> Context:
    """Dynamo traces the bodies of `cond` and the loops, and answers some methods by itself."""
    return replaced(TensorVariable, "call_method", replacement)


@patch()
def module_calls(replacement: Callable[..., Any]) -> Context:
    """A global forward hook would act in every thread, and does not see keywords on the way in."""
    return replaced(nn.Module, "_call_impl", replacement)


@patch()
def graph_calls(model: fx.GraphModule, replacement: Callable[..., Any]) -> Context:
    """Export interprets a model that is a graph, and so passes over its call and its hooks."""
    hooks = *model._forward_pre_hooks.values(), *model._forward_hooks.values()
    codes = (getattr(inspect.unwrap(hook), "__code__", None) for hook in hooks)
    has_hooks = any(code is None or is_user_file(code.co_filename) for code in codes)

    def run(original: Any, interpreter: fx.Interpreter, *args: Any, **settings: Any) -> Any:
        def call(module: nn.Module, *given: Any) -> Any:
            return module(*given) if has_hooks else original(interpreter, *given)

        if interpreter.module is not model:
            return original(interpreter, *args, **settings)
        return replacement(call, model, *args)

    return replaced(fx.Interpreter, "run", run)


@patch()
@contextlib.contextmanager
def above_autograd(op: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """A function mode would miss the calls that other ops make, and those after autocast."""
    keys = [DispatchKey.CompositeImplicitAutograd] * op._can_decompose()
    keys += [DispatchKey.Autograd] * (DispatchKey.Autograd in op.py_kernels)
    with contextlib.ExitStack() as stack:
        for key in keys or [DispatchKey.Autograd]:
            stack.enter_context(replaced_kernel(op, key, replacement))
        yield


@patch()
def below_autograd() -> Context:
    """Export has no setting for where it records ops."""
    # These are both composite and a kernel, so a later `run_decompositions` would leave them.
    table = get_decompositions([torch.ops.aten.silu_backward, torch.ops.aten.mish_backward])

    def make_fx(original: Any, *args: Any, **settings: Any) -> Any:
        return original(*args, **settings | {"pre_dispatch": False, "decomposition_table": table})

    return replaced(_trace, "make_fx", make_fx)


@patch()
def plain_checkpoints() -> Context:
    """A second run of a checkpoint's function would draw other numbers than the first."""
    return replaced(
        checkpoint, "_checkpoint_without_reentrant_generator", lambda *_, **__: iter([None])
    )


@patch()
@contextlib.contextmanager
def reseeding(replacement: Callable[..., Any]) -> Iterator[None]:
    """No mode sees these calls."""
    with (
        replaced(torch.random, "_manual_seed_impl", replacement),
        replaced(torch, "set_rng_state", replacement),
    ):
        yield


@patch()
def static_inputs(positions: list[int]) -> Context:
    """AOTAutograd knows which inputs are weights only for a whole graph of Dynamo's."""

    def describe(original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs)[0], positions

    return replaced(aot_autograd, "_try_get_metadata_from_dynamo", describe)


@patch()
def new_nodes(replacement: Callable[..., Any]) -> Context:
    """The hooks of a graph module come too late for a graph that is being traced."""
    return replaced(fx.Graph, "create_node", replacement)
