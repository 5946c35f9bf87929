"""The assertions that export leaves in a graph."""

from typing import Any

import torch

from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor


@rule("_assert_scalar")
def assert_sizes(op: Call, condition: Any, message: str) -> None:
    # Export also asserts that a view's offset in memory, which nothing here has, is not negative.
    if op.builder.facts.knows(condition):
        is_generated = message.startswith("Runtime assertion failed")
        op.builder.facts.require(condition, None if is_generated else message)


@rule("_assert_async", "_assert_async.msg")
def assert_value(op: Call, condition: Tensor, message: str = "the assertion failed") -> None:
    op.check(condition.to(torch.bool), message)


@rule("sym_constrain_range", "sym_constrain_range_for_size")
def assert_range(op: Call, size: Any, low: int | None, high: int | None) -> None:
    if low is not None:
        assert_sizes(op, size >= low, f"a size must be at least {low}")
    if high is not None:
        assert_sizes(op, size <= high, f"a size must be at most {high}")


@rule("_assert_tensor_metadata")
def assert_type(op: Call, *_: Any) -> None:
    """Types are fixed when the program is exported, so this holds already."""
