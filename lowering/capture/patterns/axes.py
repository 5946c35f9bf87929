"""Follows a tensor's axes through views, so that no pattern assumes a layout.

An index along an axis is written in digits. A reshape regroups the digits, a transpose reorders
them and a broadcast adds some. A tensor's labels give the digits of each of its dimensions.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import sympy
from torch import fx

from lowering.capture.patterns.reading import Shape, Size, argument, dtype, is_cast, op, shape

_RESHAPES = ("view", "_unsafe_view", "squeeze", "unsqueeze")
_COPIES = ("clone", "alias", "detach", "lift_fresh_copy")
_TRANSPOSES = ("permute", "transpose", "t")


class Digit(NamedTuple):
    """`index // stride % size`, for an index along `axis`."""

    axis: Any  # The position of a dimension, or a name.
    stride: Size
    size: Size


Label = tuple[Digit, ...]  # Most significant first. A dimension of size 1 has none.
Labels = tuple[Label, ...]


class Placed(NamedTuple):
    node: fx.Node
    labels: Labels


def _plain(size: Size) -> Size:
    return int(size) if getattr(size, "is_Integer", False) else size


def product(sizes: Iterable[Size]) -> Size:
    total = math.prod(sizes)
    return total if isinstance(total, int) else _plain(sympy.expand(total))


def quotient(size: Size, part: Size) -> Size | None:
    """`None` unless it is whole at every size."""
    if size == part:
        return 1
    if isinstance(size, int) and isinstance(part, int):
        return size // part if part and size % part == 0 else None
    ratio = sympy.sympify(size) / part
    ratio = sympy.cancel(ratio) if ratio.has(sympy.Add) else ratio
    return _plain(ratio) if ratio.is_integer else None


def extent(label: Iterable[Digit]) -> Size:
    return product(digit.size for digit in label)


def whole(axis: Hashable, size: Size) -> Label:
    return () if size == 1 else (Digit(axis, 1, size),)


def frame(sizes: Shape) -> Labels:
    """Each dimension is an axis, named by its position."""
    return tuple(whole(axis, size) for axis, size in enumerate(sizes))


def flat(labels: Iterable[Label]) -> Label:
    return tuple(digit for label in labels for digit in label)


def fill(labels: Labels, sizes: Shape) -> bool:
    """Whether the labels account for every element of such a tensor."""
    pairs = zip(labels, sizes, strict=True)
    return all(quotient(size, extent(label)) == 1 for label, size in pairs)


def merged(digits: Iterable[Digit]) -> Label:
    result: list[Digit] = []
    for digit in digits:
        high = result[-1] if result else None
        if high and high.axis == digit.axis and high.stride == product(digit[1:]):
            result[-1] = digit._replace(size=product((high.size, digit.size)))
        else:
            result.append(digit)
    return tuple(result)


def _split(digit: Digit, high: Size, low: Size) -> tuple[Digit, Digit]:
    return Digit(digit.axis, product((digit.stride, low)), high), digit._replace(size=low)


def regrouped(digits: Iterable[Digit], sizes: Shape) -> Labels | None:
    pending, labels = list(merged(digits)), []
    for size in sizes:
        label = []
        while size != 1:
            if not pending:
                return None
            if (rest := quotient(size, pending[0].size)) is not None:
                label.append(pending.pop(0))
                size = rest
            elif (low := quotient(pending[0].size, size)) is not None:
                high, pending[0] = _split(pending[0], size, low)
                label.append(high)
                size = 1
            else:
                return None
        labels.append(tuple(label))
    return None if pending else tuple(labels)


def refined(*groups: Labels) -> list[Labels]:
    """The same labels, with each digit split wherever one of its axis ends."""
    cuts: dict[Hashable, set[Size]] = {}
    for digit in flat(label for labels in groups for label in labels):
        cuts.setdefault(digit.axis, set()).update((digit.stride, product(digit[1:])))

    def pieces(digit: Digit) -> Label:
        for cut in cuts[digit.axis] if len(cuts[digit.axis]) > 2 else ():
            low = quotient(cut, digit.stride)
            high = None if low in (None, 1) else quotient(digit.size, low)
            if high not in (None, 1):
                return flat(map(pieces, _split(digit, high, low)))
        return (digit,)

    return [tuple(flat(map(pieces, label)) for label in labels) for labels in groups]


def placed(node: fx.Node, labels: Sequence[Label]) -> Placed:
    """An operand that broadcasts to a tensor with these labels."""
    sizes = shape(node)
    own = labels[len(labels) - len(sizes) :]
    return Placed(node, tuple(() if n == 1 else x for n, x in zip(sizes, own, strict=True)))


def permutation(node: fx.Node) -> list[int]:
    order = list(range(len(shape(node))))
    if op(node) == "permute":
        return [order[axis] for axis in argument(node, 1)]
    if len(order) > 1:
        first, second = (argument(node, 1), argument(node, 2)) if op(node) != "t" else (0, 1)
        order[first], order[second] = order[second], order[first]
    return order


def is_copy(node: fx.Node) -> bool:
    """Whether it gives its first operand unchanged."""
    if op(node) in ("slice", "expand", "repeat"):
        is_strided = op(node) == "slice" and argument(node, 4, "step", 1) != 1
        return shape(node) == shape(argument(node, 0)) and not is_strided
    return op(node) in _COPIES or (is_cast(node) and dtype(node) == dtype(argument(node, 0)))


def is_reshape(node: fx.Node) -> bool:
    return op(node) in _RESHAPES


def is_transpose(node: fx.Node) -> bool:
    return op(node) in _TRANSPOSES


def is_view(node: fx.Node) -> bool:
    """Whether it gives each element of its first operand once."""
    return is_reshape(node) or is_transpose(node) or is_copy(node)


def forward(view: fx.Node, labels: Labels) -> Labels | None:
    """The labels of a view, from those of its operand."""
    if is_transpose(view):
        return tuple(labels[axis] for axis in permutation(view))
    return regrouped(flat(labels), shape(view)) if is_reshape(view) else labels


def backward(tensor: Placed) -> Placed | None:
    """The operand of a view, a broadcast or a repetition. `None` for any other op."""
    node, labels = tensor
    source = argument(node, 0)
    found: Labels | None = None
    if is_copy(node):
        found = labels
    elif is_transpose(node):
        order = permutation(node)
        found = tuple(labels[order.index(axis)] for axis in range(len(order)))
    elif is_reshape(node):
        found = regrouped(flat(labels), shape(source))
    elif op(node) == "expand":
        return placed(source, labels)
    elif op(node) == "repeat":
        inner = []
        for label, size in zip(placed(source, labels).labels, shape(source), strict=True):
            parts = regrouped(label, (quotient(extent(label), size) or 1, size))
            if parts is None:
                return None
            inner.append(parts[1])
        found = tuple(inner)
    return None if found is None else Placed(source, found)


def unrepeated(tensor: Placed) -> Placed:
    """The nearest tensor that has each of its elements as few times as any."""
    chain = [tensor]
    while found := backward(chain[-1]):
        chain.append(found)
    counts = [extent(flat(x.labels)) for x in chain]
    return chain[counts.index(counts[-1])]
