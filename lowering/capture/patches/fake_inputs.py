"""Lets us choose the symbolic sizes that a model is traced with.

Export's own assume that every dynamic size is at least 2, and record no guard for that.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import convert_frame
from torch._guards import TracingContext, tracing
from torch._subclasses import FakeTensor
from torch.export import _trace
from torch.fx.experimental import _config, sym_node, symbolic_shapes
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from lowering.capture.patches.registry import Context, Stage, patch, replaced
from lowering.program.origin import is_user_file


@patch()
def symbolic_inputs(new_mode: Callable[[], Any], symbolic: Callable[[Any, Any], Any]) -> Context:
    """Each export gets a fake mode from `new_mode`, and `symbolic(example, mode)` as inputs."""

    def make(original: Any, *arguments: Any, **settings: Any) -> Any:
        mode = new_mode()
        with tracing(TracingContext(mode)):
            _, args, kwargs, *rest = original(*arguments, **settings)
        return mode, *symbolic((args, kwargs), mode), *rest

    return replaced(_trace, "make_fake_inputs", make)


@patch(Stage.EXPORT)
def contiguous_as_an_op() -> Context:
    """It would leave out the op wherever the tensor is contiguous, as many are only at size 1."""

    def contiguous(original: Any, x: torch.Tensor, **settings: Any) -> Any:
        is_dynamic = not torch.compiler.is_dynamo_compiling() and has_free_symbols(x.shape)
        return (torch.ops.aten.contiguous.default if is_dynamic else original)(x, **settings)

    return replaced(FakeTensor, "contiguous", contiguous)


@patch()
def plain_answers(is_settled: Callable[[Any], bool]) -> Context:
    """`length > 1 and is_causal` leaves a symbolic False, which no op takes for a flag.

    `is_settled` sees the node of every symbolic number and condition that Python gets.
    """

    def wrap(original: Any, node: Any) -> Any:
        is_plain = isinstance(node, sym_node.SymNode) and is_settled(node)
        # Between the comparison and here are the operator's method, and the choice of this patch.
        if is_plain and is_user_file(sys._getframe(3).f_code.co_filename):
            return node.guard_bool("", 0)
        return original(node)

    return replaced(sym_node, "wrap_node", wrap)


@patch()
def bodies_for_any_size() -> Context:
    """Dynamo traces the bodies of `cond` and the loops, with symbols of its own that start at 2.

    It puts its guards to ours, so every size would otherwise need graphs for 0 and for 1.
    """

    def make_symbol(original: Any, kind: Any, number: int, **signs: Any) -> Any:
        if signs.pop("positive", None):
            signs["nonnegative"] = True
        return original(kind, number, **signs)

    def compile_(original: Any, *arguments: Any, **settings: Any) -> Any:
        with (
            _config.patch(backed_size_oblivious=True),  # type: ignore[attr-defined]
            replaced(symbolic_shapes, "make_symbol", make_symbol),
        ):
            return original(*arguments, **settings)

    return replaced(convert_frame, "_compile", compile_)
