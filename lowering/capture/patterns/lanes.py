"""Follows the first or the second elements of pairs back through slices and concatenations.

Their labels hold a digit that is fixed to one lane, which picks a part of each op on the way.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import fx

from lowering.capture.patterns import axes, reading
from lowering.capture.patterns.axes import Digit, Label, Labels, Placed
from lowering.capture.patterns.reading import Size, argument, dtype, is_tensor, op, shape

FIXED = (Digit("first", 1, 2), Digit("second", 1, 2))
LANE = Digit("lane", 1, 2)


class Signed(NamedTuple):
    tensor: Placed
    sign: int


Factor = list[Signed]  # The same elements, in tensors that are ever further back.


def with_lane(labels: Labels, lane: Digit, old: Sequence[Digit] = (LANE,)) -> Labels:
    return tuple(tuple(lane if digit in old else digit for digit in label) for label in labels)


def replaced(labels: Labels, axis: int, *label: Label) -> Labels:
    axis %= len(labels)
    return (*labels[:axis], *label, *labels[axis:][1:])


def aliases(tensor: Placed, sign: int, *, widens: bool = True) -> Factor:
    found = [Signed(tensor, sign)]
    while True:
        node, labels = tensor
        factor = reading.scalar(node.args[1]) if op(node) == "mul" else None
        if op(node) == "neg" or (factor in (1, -1) and is_tensor(node.args[0])):
            earlier: Placed | None = axes.placed(argument(node, 0), labels)
            sign *= -1 if factor is None else int(factor)
            earlier = earlier if dtype(argument(node, 0)) == dtype(node) else None
        elif widens and reading.widens(node):
            earlier = tensor._replace(node=argument(node, 0))
        else:
            earlier = axes.backward(tensor) or _part(tensor)
        if earlier is None:
            return found
        found.append(Signed(tensor := earlier, sign))


def _lane_of(label: Label) -> tuple[int, bool, Label] | None:
    """Which lane a dimension is fixed to, whether the lanes alternate, and its other digits."""
    if label and label[0] in FIXED:
        return FIXED.index(label[0]), False, label[1:]
    return (FIXED.index(label[-1]), True, label[:-1]) if label and label[-1] in FIXED else None


def window_of(node: fx.Node) -> tuple[fx.Node, int, Size, int] | None:
    """The tensor, the dimension, the start and the step of a slice, in any of its spellings."""
    if op(node) == "getitem" and op(split := argument(node, 0)) in ("split", "split_with_sizes"):
        source, axis, number = argument(split, 0), argument(split, 2, "dim", 0), argument(node, 1)
        start = sum(reading.size_of(x.shape[axis]) for x in split.meta["val"][:number])
        return source, axis % len(shape(source)), start, 1
    if op(node) not in ("slice", "slice_scatter"):
        return None
    source, shift = argument(node, 0), op(node) == "slice_scatter"
    axis = argument(node, 1 + shift, "dim", 0) % len(shape(source))
    start = reading.size_of(argument(node, 2 + shift, "start") or 0)
    start = start + shape(source)[axis] if isinstance(start, int) and start < 0 else start
    return source, axis, start, argument(node, 4 + shift, "step", 1)


def _sliced_lane(whole: Size, part: Size, start: Size, step: int) -> int | None:
    starts = {1: (0, part), 2: (0, 1)}.get(step, ())
    return starts.index(start) if start in starts and axes.quotient(whole, part) == 2 else None


def _part(tensor: Placed) -> Placed | None:
    """The operand that these elements come from, for an op that treats the lanes apart."""
    node, labels = tensor
    name, source = op(node), argument(node, 0)
    if name == "select" and shape(source)[axis := argument(node, 1)] == 2:
        axis, position = axis % len(shape(source)), argument(node, 2)
        fixed = (FIXED[position],) if isinstance(position, int) else None
        return fixed and Placed(source, (*labels[:axis], fixed, *labels[axis:]))
    if name == "copy" and dtype(node) == dtype(argument(node, 1)):
        return axes.placed(argument(node, 1), labels)
    if name == "cat" and len(source) == 2 and all(dtype(x) == dtype(node) for x in source):
        axis = argument(node, 1, "dim", 0)
        lane = _lane_of(labels[axis]) if shape(source[0]) == shape(source[1]) else None
        if lane is None or lane[1]:
            return None
        return Placed(source[lane[0]], replaced(labels, axis, lane[2]))
    if name in ("flip", "roll", "index_select"):
        return _swapped(tensor)
    if (window := window_of(node)) is None:
        return None
    source, axis, start, step = window
    piece = argument(node, 1) if name == "slice_scatter" else node
    if (sliced := _sliced_lane(shape(source)[axis], shape(piece)[axis], start, step)) is None:
        return None
    if name != "slice_scatter":
        label = (FIXED[sliced], *labels[axis]) if step == 1 else (*labels[axis], FIXED[sliced])
        return Placed(source, replaced(labels, axis, label))
    if (lane := _lane_of(labels[axis])) is None or (lane[2] and lane[1] != (step == 2)):
        return None
    if lane[0] != sliced:
        return Placed(source, labels)
    return Placed(piece, replaced(labels, axis, lane[2])) if dtype(piece) == dtype(node) else None


def _order_of(node: fx.Node, positions: torch.Tensor) -> torch.Tensor | None:
    """The `positions` that a roll or an `index_select` reads, if those are known."""
    if op(node) == "index_select":
        return reading.evaluated(argument(node, 2))
    (shift,) = argument(node, 1)
    return positions.roll(shift) if isinstance(shift, int) else None


def _swapped(tensor: Placed) -> Placed | None:
    """A flip or a roll that trades the lanes."""
    node, labels = tensor
    dims = argument(node, 2, "dims", []) if op(node) == "roll" else argument(node, 1)
    dims = [dims] if op(node) == "index_select" else dims
    if len(dims) != 1 or not labels or (lane := _lane_of(labels[dims[0]])) is None:
        return None
    if op(node) != "flip":
        size = shape(argument(node, 0))[dims[0]]
        if not isinstance(size, int) or size % 2:
            return None
        positions = torch.arange(size)
        order = _order_of(node, positions)
        partners = positions ^ 1 if lane[1] else positions.roll(size // 2)
        if order is None or order.tolist() != partners.tolist():
            return None
    elif lane[2]:
        return None
    (label,) = with_lane((labels[dims[0]],), FIXED[1 - lane[0]], [FIXED[lane[0]]])
    return Placed(argument(node, 0), replaced(labels, dims[0], label))


def as_lanes(first: Factor, second: Factor) -> Iterator[tuple[Signed, Signed, Placed]]:
    """Where two factors are the first and the second lane of one tensor."""
    for a, b in itertools.product(first, second):
        if a.tensor.node is b.tensor.node and a.tensor != b.tensor:
            labels = with_lane(a.tensor.labels, LANE, FIXED[:1])
            is_one = axes.flat(labels).count(LANE) == 1 and FIXED[1] not in axes.flat(labels)
            if is_one and with_lane(labels, FIXED[1]) == b.tensor.labels:
                yield a, b, Placed(a.tensor.node, labels)
