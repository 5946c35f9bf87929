"""Padding with a constant, a reflection or the edge."""

from collections.abc import Callable, Iterator
from typing import Any

from lowering.importer.rules.creation import fitting
from lowering.importer.rules.indexing import require_elements
from lowering.stablehlo import hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor

# What comes before and after a tensor, given an axis and the two amounts.
Margins = Callable[[Tensor, int, Size, Size], list[Tensor]]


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


def _are_plain(amounts: list[Size]) -> bool:
    return all(isinstance(amount, int) and amount >= 0 for amount in amounts)


def _surrounded(x: Tensor, edges: list[tuple[int, Size, Size]], margins: Margins) -> Tensor:
    """As concatenations that each feed only the next, and so can be written in one pass."""
    if not edges:
        return x
    before, after = margins(x, *edges[-1])
    axis = edges[-1][0]
    parts = [part for part in (before, x, after) if part is x or part.shape[axis] != 0]
    return hlo.concatenate([_surrounded(part, edges[:-1], margins) for part in parts], axis)


def _mirrored(x: Tensor, axis: int, low: Size, high: Size) -> list[Tensor]:
    spans = (1, low), (x.shape[axis] - 1 - high, high)
    return [hlo.reverse(hlo.narrow(x, axis, *span), [axis]) for span in spans]


def _repeated(x: Tensor, axis: int, low: Size, high: Size) -> list[Tensor]:
    ends = (0, low), (x.shape[axis] - 1, high)
    return [hlo.narrow(x, axis, end, 1).broadcast(x.resized(axis, count)) for end, count in ends]


@rule("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(op: Call, x: Tensor, amounts: list[Size]) -> Tensor:
    edges = list(_edges(x, amounts))
    for axis, *sides in edges:
        for amount in sides:
            op.require(
                amount <= x.shape[axis] - 1, "the padding must be smaller than the padded dimension"
            )
    if _are_plain(amounts):
        return _surrounded(x, edges, _mirrored)
    for axis, low, _ in edges:
        last = x.shape[axis] - 1
        distance = (op.builder.iota(op.shape[axis]) - low).apply("abs")
        x = hlo.take(
            x, axis, op.builder.tensor(last, distance.dtype) - (distance - last).apply("abs")
        )
    return x


@rule("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(op: Call, x: Tensor, amounts: list[Size]) -> Tensor:
    edges = list(_edges(x, amounts))
    require_elements(op, x, (axis for axis, *_ in edges))
    if _are_plain(amounts):
        return _surrounded(x, edges, _repeated)
    for axis, low, _ in edges:
        position = op.builder.iota(op.shape[axis]) - low
        x = hlo.take(x, axis, position.maximum(0).minimum(x.shape[axis] - 1))
    return x
