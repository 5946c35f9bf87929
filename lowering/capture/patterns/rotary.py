"""Rotary embeddings: each element of a pair becomes a sum of products of both with tables.

A result is read once for the first elements of its pairs and once for the second. Its labels then
hold a digit that is fixed, which picks one part of each concatenation and slice on the way back.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx

from lowering.capture import own_ops
from lowering.capture.patterns import axes, reading
from lowering.capture.patterns.axes import Digit, Label, Labels, Placed
from lowering.capture.patterns.reading import Miss, Size, argument, dtype, is_tensor, op, shape
from lowering.capture.patterns.writing import Found, Stretch, Writer

aten = torch.ops.aten

_FIXED = (Digit("first", 1, 2), Digit("second", 1, 2))
_LANE = Digit("lane", 1, 2)
_SUMS = ("add", "sub")


class _Signed(NamedTuple):
    tensor: Placed
    sign: int


_Factor = list[_Signed]  # The same elements, in tensors that are ever further back.
_Product = tuple[_Factor, _Factor]


def is_anchor(node: fx.Node) -> bool:
    return op(node) in (*_SUMS, "cat", "slice_scatter", "view_as_real")


def find(stretch: Stretch, anchor: fx.Node) -> Found | None:
    if not reading.holds(dtype(anchor), dtype(anchor)) or 0 in shape(anchor):
        return None
    if op(anchor) == "view_as_real":
        return _find_complex(stretch, anchor)
    if op(anchor) == "cat" and len(argument(anchor, 0)) > 2:
        return _find_partial(stretch, anchor)
    if op(anchor) in _SUMS and not all(map(_is_product, anchor.args)):
        return None
    for labels, pairs in _layouts(anchor):
        lanes = [_products(Placed(anchor, _with_lane(labels, lane))) for lane in _FIXED]
        if found := _Rotation(stretch, anchor, labels, pairs).write(lanes):
            return Found.of(anchor, *found)
    return None


def _is_product(node: Any) -> bool:
    while is_tensor(node) and (axes.is_view(node) or op(node) == "neg" or reading.widens(node)):
        node = node.args[0]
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
            yield (*frame[:axis], (_LANE,), *frame[axis + 1 :]), beside
        for label in (
            ((_LANE, *own), (*own, _LANE)) if own and (is_last or joined is not None) else ()
        ):
            yield (*frame[:axis], label, *frame[axis + 1 :]), own


def _with_lane(labels: Labels, lane: Digit, old: Sequence[Digit] = (_LANE,)) -> Labels:
    return tuple(tuple(lane if digit in old else digit for digit in label) for label in labels)


def _replaced(labels: Labels, axis: int, *label: Label) -> Labels:
    axis %= len(labels)
    return (*labels[:axis], *label, *labels[axis:][1:])


def _products(result: Placed) -> list[_Product]:
    """The two products that these elements are the sum of, or nothing."""
    (node, labels), sign = _aliases(result, 1, widens=False)[-1]
    if op(node) not in _SUMS or node.kwargs or not all(map(is_tensor, node.args)):
        return []
    products = []
    for term, own in zip(node.args, (1, 1 if op(node) == "add" else -1), strict=True):
        (product, at), total = _aliases(axes.placed(term, labels), sign * own, widens=False)[-1]
        if not _is_product(product) or op(product) != "mul" or dtype(product) != dtype(node):
            return []
        first, second = (axes.placed(x, at) for x in product.args)
        products.append((_aliases(first, total), _aliases(second, 1)))
    return products


def _aliases(tensor: Placed, sign: int, *, widens: bool = True) -> _Factor:
    found = [_Signed(tensor, sign)]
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
        found.append(_Signed(tensor := earlier, sign))


def _lane_of(label: Label) -> tuple[int, bool, Label] | None:
    """Which lane a dimension is fixed to, whether the lanes alternate, and its other digits."""
    if label and label[0] in _FIXED:
        return _FIXED.index(label[0]), False, label[1:]
    return (_FIXED.index(label[-1]), True, label[:-1]) if label and label[-1] in _FIXED else None


def _window(node: fx.Node) -> tuple[fx.Node, int, Size, int] | None:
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
        fixed = (_FIXED[position],) if isinstance(position, int) else None
        return fixed and Placed(source, (*labels[:axis], fixed, *labels[axis:]))
    if name == "copy" and dtype(node) == dtype(argument(node, 1)):
        return axes.placed(argument(node, 1), labels)
    if name == "cat" and len(source) == 2 and all(dtype(x) == dtype(node) for x in source):
        axis = argument(node, 1, "dim", 0)
        lane = _lane_of(labels[axis]) if shape(source[0]) == shape(source[1]) else None
        is_half = lane is not None and not lane[1]
        return Placed(source[lane[0]], _replaced(labels, axis, lane[2])) if is_half else None
    if name in ("flip", "index_select"):
        return _swapped(tensor)
    if (window := _window(node)) is None:
        return None
    source, axis, start, step = window
    piece = argument(node, 1) if name == "slice_scatter" else node
    if (sliced := _sliced_lane(shape(source)[axis], shape(piece)[axis], start, step)) is None:
        return None
    if name != "slice_scatter":
        label = (_FIXED[sliced], *labels[axis]) if step == 1 else (*labels[axis], _FIXED[sliced])
        return Placed(source, _replaced(labels, axis, label))
    if (lane := _lane_of(labels[axis])) is None or (lane[2] and lane[1] != (step == 2)):
        return None
    if lane[0] != sliced:
        return Placed(source, labels)
    return Placed(piece, _replaced(labels, axis, lane[2])) if dtype(piece) == dtype(node) else None


def _swapped(tensor: Placed) -> Placed | None:
    """A flip or a roll that trades the lanes."""
    node, labels = tensor
    dims = argument(node, 1) if op(node) == "flip" else [argument(node, 1)]
    if len(dims) != 1 or not labels or (lane := _lane_of(labels[dims[0]])) is None:
        return None
    if op(node) == "index_select":
        order, size = reading.evaluated(argument(node, 2)), shape(argument(node, 0))[dims[0]]
        if order is None or not isinstance(size, int) or size % 2:
            return None
        positions = torch.arange(size)
        partners = positions ^ 1 if lane[1] else positions.roll(size // 2)
        if order.tolist() != partners.tolist():
            return None
    elif lane[2]:
        return None
    (label,) = _with_lane((labels[dims[0]],), _FIXED[1 - lane[0]], [_FIXED[lane[0]]])
    return Placed(argument(node, 0), _replaced(labels, dims[0], label))


def _joined(first: _Factor, second: _Factor) -> Iterator[tuple[_Signed, _Signed, Placed]]:
    """Where two factors are the first and the second lane of one tensor."""
    for a, b in itertools.product(first, second):
        if a.tensor.node is b.tensor.node and a.tensor != b.tensor:
            labels = _with_lane(a.tensor.labels, _LANE, _FIXED[:1])
            is_one = axes.flat(labels).count(_LANE) == 1 and _FIXED[1] not in axes.flat(labels)
            if is_one and _with_lane(labels, _FIXED[1]) == b.tensor.labels:
                yield a, b, Placed(a.tensor.node, labels)


class _Rotation:
    def __init__(self, stretch: Stretch, root: fx.Node, labels: Labels, pairs: Label) -> None:
        self._writer, self._kind = Writer(stretch, root), dtype(root)
        self._result, self._pairs = labels, pairs
        self._outer = tuple(x for x in labels if not x or not set(x) <= {_LANE, *pairs})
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
        if not candidates:
            return None
        # Tables that are pairs themselves fit too. The input is the one with the most axes.
        (a, b, x), own, other = max(candidates, key=lambda found: _count(found[0][2]))
        cos = [_table(own[0], a.tensor, 1), _table(own[1], b.tensor, 1)]
        sin = [_table(other[0], b.tensor, -1), _table(other[1], a.tensor, 1)]
        if any(p.tensor == q.tensor and p.sign != q.sign for p, q in itertools.product(*sin)):
            raise Miss("both elements of a pair get the other with the same sign")
        return self.write_op(x, cos, sin)

    def _input(self, first: _Factor, second: _Factor) -> tuple[_Signed, _Signed, Placed] | None:
        found = next(_joined(first, second), None)
        if found is None and first and second and (part := self._adjacent(first, second)):
            return first[-1], second[-1], part
        return found

    def _adjacent(self, first: _Factor, second: _Factor) -> Placed | None:
        """The lanes of a part of a wider tensor."""
        if first[-1].tensor.labels != second[-1].tensor.labels:
            return None
        (a, labels), (b, _) = first[-1].tensor, second[-1].tensor
        windows = [_window(x) if op(x) != "slice_scatter" else None for x in (a, b)]
        if not (windows[0] and windows[1]) or set(axes.flat(labels)) & set(_FIXED):
            return None
        (source, axis, start, step), size = windows[0], shape(a)[windows[0][1]]
        following = source, axis, start + (size if step == 1 else 1), step
        if windows[1] != following or step > 2 or not isinstance(start + size, int) or start < 0:
            return None
        sizes = (*shape(a)[:axis], 2 * size, *shape(a)[axis + 1 :])
        bounds = axis, start, start + 2 * size
        part = self._writer.call(aten.slice.Tensor, source, *bounds, sizes=sizes, kind=dtype(a))
        label = (_LANE, *labels[axis]) if step == 1 else (*labels[axis], _LANE)
        return Placed(part, _replaced(labels, axis, label))

    def write_op(
        self, x: Placed, cos: Sequence[_Factor], sin: Sequence[_Factor]
    ) -> tuple[fx.Node, fx.Node]:
        writer, digits = self._writer, axes.flat(x.labels)
        is_pair = [digit.axis in {own.axis for own in self._pairs} for digit in digits]
        self._interleaved = any(is_pair[: digits.index(_LANE)])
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
        return *self._outer, (*self._pairs, _LANE) if self._interleaved else (_LANE, *self._pairs)

    def _whole(self, lanes: Sequence[_Factor]) -> Any:
        """A table with an entry for each element of a pair."""
        writer = self._writer
        for a, b, table in _joined(*lanes):
            if a.sign == b.sign:
                return self._signed(writer.arrange(table, self._labels, fully=False), a.sign)
        halves = [
            next((x for x in lane if not set(axes.flat(x.tensor.labels)) & set(_FIXED)), None)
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

    def _one_lane(self, half: _Signed) -> _Signed:
        """Makes a tensor of the elements that fixed digits pick."""
        writer, tensor = self._writer, half.tensor
        for lane, fixed in enumerate(_FIXED):
            digits = axes.flat(tensor.labels)
            if digits.count(fixed) > 1:
                raise Miss("its tables are cut up in a way that cannot be followed")
            if fixed in digits:
                rest = tuple((digit,) for digit in digits if digit != fixed)
                both = writer.arrange(tensor, ((fixed,), *rest))
                types = {"sizes": shape(both)[1:], "kind": dtype(both)}
                tensor = Placed(writer.call(aten.select.int, both, 0, lane, **types), rest)
        return half._replace(tensor=tensor)

    def _signed(self, tensor: fx.Node, sign: int) -> Any:
        tensor = self._writer.cast(tensor, self._kind)
        return tensor if sign == 1 else self._writer.pointwise(aten.neg.default, tensor)


def _readings(lane: Sequence[_Product]) -> Iterator[tuple[_Product, _Product]]:
    """Each choice of the product with the element itself, and of the factors that are input."""
    for own, other in itertools.permutations(lane):
        yield from itertools.product((own, own[::-1]), (other, other[::-1]))


def _common(first: _Factor, second: _Factor) -> _Factor:
    return [x for x in first if any(x.tensor == y.tensor for y in second)]


def _count(tensor: Placed) -> int:
    return len({digit.axis for digit in axes.flat(tensor.labels)})


def _table(product: _Product, input: Placed, sign: int) -> _Factor:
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
        labels = _replaced(frame, axis, (_LANE, *frame[axis]))
        rotation = _Rotation(stretch, joined, labels, frame[axis])
        if found := rotation.write([_products(Placed(half, frame)) for half in halves]):
            parts[position : position + 2] = [found[0]]
            types = {"sizes": shape(joined), "kind": dtype(joined)}
            result = Writer(stretch, joined).call(aten.cat.default, parts, axis, **types)
            return Found.of(joined, result, found[1])
    return None


def _find_complex(stretch: Stretch, root: fx.Node) -> Found | None:
    """Pairs that are viewed as complex numbers, and multiplied by others."""
    product, frame = argument(root, 0), axes.frame(shape(root))[:-1]
    factors = product.args if op(product) == "mul" and frame else ()
    if not all(is_tensor(x) and dtype(x) == dtype(product) for x in factors):
        return None
    for own, table in itertools.permutations(factors):
        if op(own) == "view_as_complex" and shape(own) == shape(product):
            sizes, labels = (*shape(table), 2), axes.placed(table, frame).labels
            writer = Writer(stretch, root)
            real = writer.call(aten.view_as_real.default, table, sizes=sizes, kind=dtype(root))
            cos, sin = ([[_Signed(Placed(real, (*labels, (x,))), 1)]] * 2 for x in _FIXED)
            result = (*frame, (_LANE,))
            rotation = _Rotation(stretch, root, result, frame[-1])
            return Found.of(root, *rotation.write_op(Placed(own.args[0], result), cos, sin))
    return None
