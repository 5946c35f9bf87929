"""A tensor whose transposes and broadcasts wait until an op needs them, and elementwise ops.

LiteRT has few kernels for narrow types, so a node holds those in a wider one.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from lowering.calling.frameworks import dtype_name
from lowering.integrations.tflite import facts, nodes
from lowering.integrations.tflite.facts import Facts
from lowering.integrations.tflite.nodes import MAX_RANK, NO_ACTIVATION, Node, Shape, Steps
from lowering.stablehlo.folding import compact
from lowering.stablehlo.registry import Refusal

HELD_AS = {
    **{dtype: dtype for dtype in (torch.bool, torch.int32, torch.int64, torch.float32)},
    **dict.fromkeys((torch.uint8, torch.int8, torch.int16), torch.int32),
    **dict.fromkeys((torch.float16, torch.bfloat16), torch.float32),
}
# So many bytes, or more, are a weight, which stays narrow in the file.
_LEAST_WEIGHT = 16
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_WITH_ACTIVATION = ("add", "sub", "mul", "div")
# These combine their two operands stacked. Unlike "add" and "mul", they keep infinities.
_REDUCTIONS = ("sum", "reduce_prod")
_OF_ONE_SHAPE = ("atan2", *_REDUCTIONS)


def held_as(dtype: torch.dtype) -> torch.dtype:
    if dtype not in HELD_AS:
        way_out = f"use {'float32' if dtype.is_floating_point else 'int64'}"
        raise Refusal(f"LiteRT does not compute in {dtype_name(dtype)}", way_out)
    return HELD_AS[dtype]


def _binary(op: str, *, swap: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda a, b: apply(op, b, a) if swap else apply(op, a, b)


@dataclass(frozen=True, eq=False)
class Value:
    """Axis `i` of `node` is axis `order[i]` of the tensor, and has size 1 if that is broadcast."""

    node: Node
    shape: Shape
    order: Shape
    facts: Facts = field(default_factory=Facts)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __and__, __or__ = _binary("logical_and"), _binary("logical_or")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    eq, ne = _binary("equal"), _binary("not_equal")
    maximum, minimum = _binary("maximum"), _binary("minimum")

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def __abs__(self) -> "Value":
        return apply("abs", self) if self.is_float else self.maximum(-self)

    def __invert__(self) -> "Value":
        # The converter would make `a >= b` of a logical not of `a < b`, which differs for NaN.
        return self.eq(False) if self.node.op in _COMPARISONS[2:] else apply("logical_not", self)

    @classmethod
    def of(cls, node: Node, order: Iterable[int] | None = None) -> "Value":
        order = tuple(range(len(node.shape)) if order is None else order)
        return cls(node, tuple(node.shape[order.index(i)] for i in range(len(order))), order)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> torch.dtype:
        assert isinstance(self.node.element, torch.dtype)
        return self.node.element

    @property
    def is_float(self) -> bool:
        return self.dtype.is_floating_point

    @property
    def number(self) -> Any:
        """What every element is, if that is known, and else None."""
        data = self.node.data
        return data.item() if data is not None and data.numel() == 1 else None

    def knowing(self, known: Facts) -> "Value":
        return dataclasses.replace(self, facts=known)

    def with_node(self, node: Node) -> "Value":
        return dataclasses.replace(self, node=node)

    def to(self, dtype: torch.dtype) -> "Value":
        """With that dtype's values, in the one that holds them."""
        if dtype == torch.bool and self.dtype != dtype:
            return self.ne(0)
        return self.with_node(nodes.cast(self.node, held_as(dtype))).narrowed(dtype)

    def narrowed(self, dtype: torch.dtype) -> "Value":
        """Rounded or wrapped, after arithmetic in the wider dtype."""
        return self.with_node(nodes.cast(nodes.cast(self.node, dtype), held_as(dtype)))

    def arranged(self, order: Iterable[int]) -> Node:
        return nodes.transpose(self.node, [self.order.index(axis) for axis in order])

    def dense(self, order: Iterable[int] | None = None) -> Node:
        """With every element, and by default the axes in their own order."""
        order = tuple(range(self.rank) if order is None else order)
        return nodes.expand(self.arranged(order), tuple(self.shape[axis] for axis in order))

    def transpose(self, axes: Sequence[int]) -> "Value":
        order = tuple(list(axes).index(axis) for axis in self.order)
        return Value(self.node, tuple(self.shape[axis] for axis in axes), order, self.facts)

    def broadcast(self, shape: Sequence[int], axes: Iterable[int] | None = None) -> "Value":
        """Puts axis `i` at `axes[i]` of `shape`; by default the last axes line up."""
        axes = list(range(len(shape) - self.rank, len(shape)) if axes is None else axes)
        order = [axes[axis] for axis in self.order]
        sizes = dict(zip(order, self.node.shape, strict=True))
        added = [axis for axis in range(len(shape)) if axis not in sizes]
        order = sorted(order + added) if order == sorted(order) else added + order
        node = nodes.reshape(self.node, [sizes.get(axis, 1) for axis in order])
        return Value(node, tuple(shape), tuple(order), self.facts)

    def reshape(self, sizes: Iterable[int]) -> "Value":
        shape = tuple(sizes)
        if shape == self.shape:
            return self
        reshaped = self._reshaped_as_stored(shape) or Value.of(nodes.reshape(self.dense(), shape))
        return reshaped.knowing(self.facts)

    def _reshaped_as_stored(self, shape: Shape) -> "Value | None":
        """Possible if the axes that merge lie side by side, and all or none are broadcast."""
        stored = [axis for axis in self.order if self.shape[axis] != 1]
        held = dict(zip(self.order, self.node.shape, strict=True))
        runs = []
        for old, new in _regrouping(self.shape, shape):
            start, spread = stored.index(old[0]), {held[axis] == 1 for axis in old}
            if stored[start : start + len(old)] != old or len(spread) > 1:
                return None
            runs.append((start, {axis: 1 if True in spread else shape[axis] for axis in new}))
        sizes = {axis: n for _, run in sorted(runs, key=lambda x: x[0]) for axis, n in run.items()}
        node = nodes.reshape(self.node, list(sizes.values()))
        return Value(node, tuple(shape[axis] for axis in sorted(sizes)), _ranks(sizes)).broadcast(
            shape, sorted(sizes)
        )


def _ranks(axes: Iterable[int]) -> Shape:
    axes = list(axes)
    return tuple(sorted(axes).index(axis) for axis in axes)


def _regrouping(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold the same elements, without sizes of 1."""
    old, new = ([i for i, n in enumerate(shape) if n != 1] for shape in (before, after))
    groups = []
    while old:
        a, b = [old.pop(0)], [new.pop(0)]
        while gap := math.prod(before[i] for i in a) - math.prod(after[i] for i in b):
            (a if gap < 0 else b).append((old if gap < 0 else new).pop(0))
        groups.append((a, b))
    return groups


def is_narrow_weight(data: torch.Tensor) -> bool:
    is_bytes = data.itemsize == 1 and data.dtype != torch.bool
    return is_bytes and compact(data).numel() >= _LEAST_WEIGHT


def constant(data: torch.Tensor) -> Value:
    held, stored = held_as(data.dtype), compact(data)
    if is_narrow_weight(data):
        shift = 128 if data.dtype == torch.uint8 else 0
        steps = nodes.constant((stored.int() - shift).to(torch.int8), Steps((1.0,), -shift))
        node, known = nodes.cast(nodes.dequantize(steps), held), Facts(is_quantized_weight=True)
    else:
        node = nodes.constant(stored := stored.to(held))
        known = facts.of_constant(stored)
    return Value(node, tuple(data.shape), tuple(range(data.dim())), known)


def widened_bytes(x: Node) -> Node | None:
    """The stored form of an integer weight that `constant` has kept narrow."""
    weight = nodes.stored_weight(x.operands[0]) if x.op == "cast" else None
    is_plain = weight and weight[1].scales == (1.0,) and x.element == torch.int32
    return x.operands[0].operands[0] if is_plain else None


def full(shape: Sequence[int], number: Any, dtype: torch.dtype) -> Value:
    return constant(torch.tensor(number, dtype=dtype).expand(tuple(shape)))


def positions(size: int) -> Value:
    return constant(torch.arange(size, dtype=torch.int32))


def common_order(values: Sequence[Value]) -> Shape:
    """That of the least broadcast one. Of equals, a convolution's is likely to be needed again."""

    def claim(x: Value) -> tuple[bool, float, bool]:
        share = math.prod(x.node.shape) / max(math.prod(x.shape), 1)
        return x.node.data is None, share, x.order != tuple(range(x.rank))

    return max(values, key=claim).order


def apply(op: str, *operands: Any) -> Value:
    """An elementwise op of LiteRT's, on values that broadcast together and on numbers."""
    alike = operands[1:] if op == "select_v2" else operands
    dtype = next(x.dtype for x in alike if isinstance(x, Value))
    values = [x if isinstance(x, Value) else full((), x, dtype) for x in operands]
    shape = tuple(torch.broadcast_shapes(*(x.shape for x in values)))
    values = [x.broadcast(shape) for x in values]
    order = common_order(values)
    given = [x.arranged(order) for x in values]
    stored = tuple(map(max, zip(*(x.shape for x in given), strict=True)))
    if len(shape) > MAX_RANK and len(given) > 1:
        given = list(map(nodes.reshape, given, nodes.merge_alike([x.shape for x in given])))
    sizes = tuple(map(max, zip(*(x.shape for x in given), strict=True)))
    if len(given) > 1 and (len(sizes) > MAX_RANK or op in _OF_ONE_SHAPE):
        flat = sizes if len(sizes) <= MAX_RANK else (math.prod(sizes),)
        given, sizes = [nodes.reshape(nodes.expand(x, sizes), flat) for x in given], flat
    elif any(x.data is None for x in given):
        given = [x if x.data is None else _without_leading_ones(x) for x in given]
    element = torch.bool if op in _COMPARISONS else dtype
    node = Node(op, given, sizes, element, NO_ACTIVATION if op in _WITH_ACTIVATION else {})
    return Value(nodes.reshape(_stacked(node) if op in _REDUCTIONS else node, stored), shape, order)


def _stacked(pair: Node) -> Node:
    size = math.prod(pair.shape)
    a, b = (nodes.reshape(x, [1, size]) for x in pair.operands)
    both = a.like("concatenation", b, shape=[2, size], axis=0, **NO_ACTIVATION)
    return both.like(pair.op, nodes.integers([0]), shape=[size], keep_dims=False)


def _without_leading_ones(x: Node) -> Node:
    """The form in which the converter takes a constant for a bias or a scale."""
    ones = next((axis for axis, size in enumerate(x.shape) if size != 1), len(x.shape))
    return nodes.reshape(x, x.shape[ones:])


def where(condition: Value, a: Any, b: Any) -> Value:
    return apply("select_v2", condition, a, b)
