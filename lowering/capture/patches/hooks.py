"""Lets capture step in where PyTorch has no hook. A replacement takes the original first."""

from collections.abc import Callable
from typing import Any

from torch import fx, nn
from torch._dynamo.variables import TensorVariable
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler

from lowering.capture.patches.registry import Context, patch, replaced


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
def new_nodes(replacement: Callable[..., Any]) -> Context:
    """The hooks of a graph module come too late for a graph that is being traced."""
    return replaced(fx.Graph, "create_node", replacement)
