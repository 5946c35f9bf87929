"""Padding with a constant, a reflection or the edge."""

from collections.abc import Iterator
from typing import Any

from lowering.importer.rules.creation import fitting
from lowering.importer.rules.indexing import require_elements
from lowering.stablehlo import hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor


def _edges(x: Tensor, amounts: list[Size]) -> Iterator[tuple[int, Size, Size]]:
    """(axis, low, high) for each padded axis. PyTorch lists the last axis first."""
    for i, (low, high) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if low != 0 or high != 0:
            yield x.rank - 1 - i, low, high


@rule("constant_pad_nd")
def constant_pad(op: Call, x: Tensor, amounts: list[Size], value: Any) -> Tensor:
    facts = op.builder.facts
    edges = list(_edges(x, amounts))
    for axis, low, high in edges:
        kept = x.shape[axis] + facts.minimum(low, 0) + facts.minimum(high, 0)
        op.require(kept >= 0, "negative padding cannot crop more than the dimension holds")
    grown = {axis: (facts.maximum(low, 0), facts.maximum(high, 0), 0) for axis, low, high in edges}
    x = hlo.pad(x, fitting(op, value), grown)
    # A negative amount crops.
    for axis, low, high in edges:
        if not (facts.holds(low >= 0) and facts.holds(high >= 0)):
            x = hlo.narrow(x, axis, facts.maximum(-low, 0), op.shape[axis])
    return x


@rule("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(op: Call, x: Tensor, amounts: list[Size]) -> Tensor:
    for axis, low, high in _edges(x, amounts):
        last = x.shape[axis] - 1
        for amount in (low, high):
            op.require(amount <= last, "the padding must be smaller than the padded dimension")
        distance = (op.builder.iota(op.shape[axis]) - low).apply("abs")
        x = hlo.take(
            x, axis, op.builder.tensor(last, distance.dtype) - (distance - last).apply("abs")
        )
    return x


@rule("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(op: Call, x: Tensor, amounts: list[Size]) -> Tensor:
    for axis, low, _ in _edges(x, amounts):
        require_elements(op, x, [axis])
        position = op.builder.iota(op.shape[axis]) - low
        x = hlo.take(x, axis, position.maximum(0).minimum(x.shape[axis] - 1))
    return x
