"""Steps in where the model's Python asks for the data in a tensor."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.fx.experimental import proxy_tensor
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from lowering.capture.objects import validation
from lowering.capture.patches.registry import Context, Stage, patch, replaced


@patch()
def traced_ops(replacement: Callable[..., Any]) -> Context:
    """A function mode would miss `item` where PyTorch itself reads a tensor as a size."""
    return replaced(proxy_tensor, "proxy_call", replacement)


@patch(Stage.EXPORT)
def validation_as_checks() -> Context:
    """Export refuses an `assert` on data, and an `if` that only raises."""
    return replaced(SymNode, "guard_bool", _assume_valid)


def _assume_valid(original: Any, node: SymNode, *place: Any) -> bool:
    try:
        return bool(original(node, *place))
    except GuardOnDataDependentSymNode:
        if (answer := validation.passing_answer(inspect.currentframe())) is None:
            raise
    condition = torch.SymBool(node)
    condition = condition if answer else torch.sym_not(condition)
    ranges = node.shape_env.var_to_range  # type: ignore[union-attr]
    if all((ranges[x].lower, ranges[x].upper) == (0, 1) for x in node.expr.free_symbols):
        holds = torch.scalar_tensor(condition, dtype=torch.bool)  # type: ignore[arg-type]
        torch._assert_async(holds, "the model's own check of its data fails")
    else:
        torch._check(condition)  # Later shapes may rely on it, and its message gives the numbers.
    return answer
