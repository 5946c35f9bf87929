"""Rotary embeddings: each element of a pair becomes a sum of products of both with tables."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

from lowering.capture import own_ops
from lowering.capture.patterns import axes, reading
from lowering.capture.patterns.axes import Label, Labels, Placed
from lowering.capture.patterns.lanes import (
    FIXED,
    LANE,
    Factor,
    Signed,
    aliases,
    as_lanes,
    replaced,
    window_of,
    with_lane,
)
from lowering.capture.patterns.reading import Miss, argument, dtype, is_tensor, op, shape
from lowering.capture.patterns.writing import Found, Stretch, Writer

aten = torch.ops.aten

_SUMS = ("add", "sub")


_Product = tuple[Factor, Factor]


def is_anchor(node: fx.Node) -> bool:
    return op(node) in (*_SUMS, "cat", "slice_scatter", "view_as_real")


def find(stretch: Stretch, anchor: fx.Node) -> Found | None:
    if not reading.has_floats(anchor):
        return None
    if op(anchor) == "view_as_real":
        return _find_complex(stretch, anchor)
    if op(anchor) == "cat" and len(argument(anchor, 0)) > 2:
        return _find_partial(stretch, anchor)
    if op(anchor) in _SUMS and not all(map(_is_product, anchor.args)):
        return None
    for labels, pairs in _layouts(anchor):
        lanes = [_products(Placed(anchor, with_lane(labels, lane))) for lane in FIXED]
        if found := _Rotation(stretch, anchor, labels, pairs).write(lanes):
            return Found.of(anchor, *found)
    return None


def _is_product(node: Any) -> bool:
    while is_tensor(node) and (axes.is_view(node) or op(node) == "neg" or reading.widens(node)):
        node = node.args[0]
    if op(node) == "mul" and reading.scalar(node.args[1]) in (1, -1):
        return _is_product(node.args[0])
    return op(node) == "mul" and all(map(is_tensor, node.args))


def _layouts(node: fx.Node) -> Iterator[tuple[Labels, Label]]:
    """The result's labels with a digit for the lane, and the digits that count the pairs."""
    frame = axes.frame(shape(node))
    joined = argument(node, 1 + (op(node) != "cat"), "dim", 0) if op(node) not in _SUMS else None
    for axis in range(len(frame))[-2:] if joined is None else [joined % len(frame)]:
        if (half := axes.quotient(shape(node)[axis], 2)) is None:
            continue
        own, is_last = axes.whole("pair", half), axis == len(frame) - 1
        if not own:
            beside = frame[-2 if is_last else -1] if len(frame) > 1 else ()
            yield (*frame[:axis], (LANE,), *frame[axis + 1 :]), beside
        for label in (
            ((LANE, *own), (*own, LANE)) if own and (is_last or joined is not None) else ()
        ):
            yield (*frame[:axis], label, *frame[axis + 1 :]), own


def _products(result: Placed) -> list[_Product]:
    """The two products that these elements are the sum of, or nothing."""
    (node, labels), sign = aliases(result, 1, widens=False)[-1]
    if op(node) not in _SUMS or node.kwargs or not all(map(is_tensor, node.args)):
        return []
    products = []
    for term, own in zip(reading.arguments(node), (1, 1 if op(node) == "add" else -1), strict=True):
        (product, at), total = aliases(axes.placed(term, labels), sign * own, widens=False)[-1]
        if not _is_product(product) or op(product) != "mul" or dtype(product) != dtype(node):
            return []
        first, second = (axes.placed(x, at) for x in reading.arguments(product))
        products.append((aliases(first, total), aliases(second, 1)))
    return products


class _Rotation:
    def __init__(self, stretch: Stretch, root: fx.Node, labels: Labels, pairs: Label) -> None:
        self._writer, self._kind = Writer(stretch, root), dtype(root)
        self._result, self._pairs = labels, pairs
        self._outer = tuple(x for x in labels if not x or not set(x) <= {LANE, *pairs})
        self._interleaved = False

    def write(self, lanes: Sequence[Sequence[_Product]]) -> tuple[fx.Node, fx.Node] | None:
        """The result, and the op."""
        if not all(lanes):
            return None
        candidates = [
            (found, (own_a, own_b), (other_a, other_b))
            for (own_a, other_a), (own_b, other_b) in itertools.product(*map(_readings, lanes))
            if (found := self._input(_common(own_a[0], other_b[0]), _common(own_b[0], other_a[0])))
        ]
        # Two numbers that weigh two tensors fit the formula too, but are no pairs of the result.
        needed = {digit.axis for digit in self._pairs or axes.flat(self._result)}
        candidates = [found for found in candidates if needed <= _axes_of(found[0][2])]
        if not candidates:
            return None
        # Tables that are pairs themselves fit too. The input is the one with the most axes.
        (a, b, x), own, other = max(candidates, key=lambda found: len(_axes_of(found[0][2])))
        cos = [_table(own[0], a.tensor, 1), _table(own[1], b.tensor, 1)]
        sin = [_table(other[0], b.tensor, -1), _table(other[1], a.tensor, 1)]
        if any(p.tensor == q.tensor and p.sign != q.sign for p, q in itertools.product(*sin)):
            raise Miss("both elements of a pair get the other with the same sign")
        return self.write_op(x, cos, sin)

    def _input(self, first: Factor, second: Factor) -> tuple[Signed, Signed, Placed] | None:
        found = next(as_lanes(first, second), None)
        if found is None and first and second and (part := self._adjacent(first, second)):
            return first[-1], second[-1], part
        return found

    def _adjacent(self, first: Factor, second: Factor) -> Placed | None:
        """The lanes of a part of a wider tensor."""
        if first[-1].tensor.labels != second[-1].tensor.labels:
            return None
        (a, labels), (b, _) = first[-1].tensor, second[-1].tensor
        windows = [window_of(x) if op(x) != "slice_scatter" else None for x in (a, b)]
        if not (windows[0] and windows[1]) or set(axes.flat(labels)) & set(FIXED):
            return None
        (source, axis, start, step), size = windows[0], shape(a)[windows[0][1]]
        following = source, axis, start + (size if step == 1 else 1), step
        if windows[1] != following or step > 2 or not isinstance(start + size, int) or start < 0:
            return None
        sizes = (*shape(a)[:axis], 2 * size, *shape(a)[axis + 1 :])
        bounds = axis, start, start + 2 * size
        part = self._writer.call(aten.slice.Tensor, source, *bounds, sizes=sizes, kind=dtype(a))
        label = (LANE, *labels[axis]) if step == 1 else (*labels[axis], LANE)
        return Placed(part, replaced(labels, axis, label))

    def write_op(
        self, x: Placed, cos: Sequence[Factor], sin: Sequence[Factor]
    ) -> tuple[fx.Node, fx.Node]:
        writer, digits = self._writer, axes.flat(x.labels)
        is_pair = [digit.axis in {own.axis for own in self._pairs} for digit in digits]
        self._interleaved = any(is_pair[: digits.index(LANE)])
        if not reading.holds(self._kind, dtype(x.node)):
            raise Miss("it turns a tensor of another dtype than its result's")
        operands = writer.arrange(x, self._labels), self._whole(cos), self._whole(sin)
        call = writer.preserved(
            own_ops.ROTARY,
            *(writer.cast(operand, self._kind) for operand in operands),
            self._interleaved,
            sizes=shape(operands[0]),
            kind=self._kind,
        )
        return writer.arrange(Placed(call, self._labels), self._result), call

    @property
    def _labels(self) -> Labels:
        return *self._outer, (*self._pairs, LANE) if self._interleaved else (LANE, *self._pairs)

    def _whole(self, lanes: Sequence[Factor]) -> Any:
        """A table with an entry for each element of a pair."""
        writer = self._writer
        for a, b, table in as_lanes(*lanes):
            if a.sign == b.sign:
                return self._signed(writer.arrange(table, self._labels, fully=False), a.sign)
        halves = [
            next((x for x in lane if not set(axes.flat(x.tensor.labels)) & set(FIXED)), None)
            or self._one_lane(lane[0])
            for lane in lanes
        ]
        used = {digit.axis for half in halves for digit in axes.flat(half.tensor.labels)}
        outer = tuple(label if any(d.axis in used for d in label) else () for label in self._outer)
        labels = (*outer, self._pairs, ()) if self._interleaved else (*outer, self._pairs)
        parts = [self._signed(writer.arrange(x.tensor, labels), x.sign) for x in halves]
        *sizes, width = shape(parts[0])
        table = writer.call(aten.cat.default, parts, -1, sizes=(*sizes, 2 * width), kind=self._kind)
        return writer.view(table, tuple(map(axes.extent, (*outer, self._labels[-1]))))

    def _one_lane(self, half: Signed) -> Signed:
        """Makes a tensor of the elements that fixed digits pick."""
        writer, tensor = self._writer, half.tensor
        for lane, fixed in enumerate(FIXED):
            digits = axes.flat(tensor.labels)
            if digits.count(fixed) > 1:
                raise Miss("its tables are cut up in a way that cannot be followed")
            if fixed in digits:
                rest = tuple((digit,) for digit in digits if digit != fixed)
                both = writer.arrange(tensor, ((fixed,), *rest))
                sizes, kind = shape(both)[1:], dtype(both)
                one = writer.call(aten.select.int, both, 0, lane, sizes=sizes, kind=kind)
                tensor = Placed(one, rest)
        return half._replace(tensor=tensor)

    def _signed(self, tensor: fx.Node, sign: int) -> Any:
        tensor = self._writer.cast(tensor, self._kind)
        return tensor if sign == 1 else self._writer.pointwise(aten.neg.default, tensor)


def _readings(lane: Sequence[_Product]) -> Iterator[tuple[_Product, _Product]]:
    """Each choice of the product with the element itself, and of the factors that are input."""
    for own, other in itertools.permutations(lane):
        yield from itertools.product((own, own[::-1]), (other, other[::-1]))


def _common(first: Factor, second: Factor) -> Factor:
    return [x for x in first if any(x.tensor == y.tensor for y in second)]


def _axes_of(tensor: Placed) -> set[Any]:
    return {digit.axis for digit in axes.flat(tensor.labels)}


def _table(product: _Product, input: Placed, sign: int) -> Factor:
    """The second factor, with the sign that the first has beside `input`."""
    sign *= next(x.sign for x in product[0] if x.tensor == input)
    return [x._replace(sign=x.sign * sign) for x in product[1]]


def _find_partial(stretch: Stretch, joined: fx.Node) -> Found | None:
    """Two of the parts are the halves of a rotation, and the others pass through."""
    parts, axis = list(argument(joined, 0)), argument(joined, 1, "dim", 0) % len(shape(joined))
    for position, halves in enumerate(itertools.pairwise(parts)):
        is_alike = shape(halves[0]) == shape(halves[1]) and all(op(x) in _SUMS for x in halves)
        if not is_alike or any(dtype(x) != dtype(joined) for x in halves):
            continue
        frame = axes.frame(shape(halves[0]))
        labels = replaced(frame, axis, (LANE, *frame[axis]))
        rotation = _Rotation(stretch, joined, labels, frame[axis])
        if found := rotation.write([_products(Placed(half, frame)) for half in halves]):
            parts[position : position + 2] = [found[0]]
            writer, kind = Writer(stretch, joined), dtype(joined)
            result = writer.call(aten.cat.default, parts, axis, sizes=shape(joined), kind=kind)
            return Found.of(joined, result, found[1])
    return None


def _find_complex(stretch: Stretch, root: fx.Node) -> Found | None:
    """Pairs that are viewed as complex numbers, and multiplied by others."""
    product, frame = argument(root, 0), axes.frame(shape(root))[:-1]
    factors = product.args if op(product) == "mul" and frame else ()
    if not (factors and all(is_tensor(x) and dtype(x) == dtype(product) for x in factors)):
        return None
    for own, table in itertools.permutations(factors):
        if op(own) == "view_as_complex" and shape(own) == shape(product):
            sizes, labels = (*shape(table), 2), axes.placed(table, frame).labels
            writer = Writer(stretch, root)
            real = writer.call(aten.view_as_real.default, table, sizes=sizes, kind=dtype(root))
            cos, sin = ([[Signed(Placed(real, (*labels, (x,))), 1)]] * 2 for x in FIXED)
            result = (*frame, (LANE,))
            rotation = _Rotation(stretch, root, result, frame[-1])
            return Found.of(root, *rotation.write_op(Placed(own.args[0], result), cos, sin))
    return None
