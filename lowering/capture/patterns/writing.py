"""Writes the nodes that take a pattern's place.

Their fake values are made from shapes. Running an op on fakes could ask questions about sizes,
which would narrow the sizes that the graph serves.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
import torch
from torch import fx

from lowering.capture.composites import markers
from lowering.capture.composites.op_spans import attribute_of
from lowering.capture.graphs.nodes import named_arguments
from lowering.capture.patterns import axes, reading
from lowering.capture.patterns.axes import Labels, Placed
from lowering.capture.patterns.reading import Miss, Shape, Size, dtype, is_tensor, shape
from lowering.program.origin import Origin
from lowering.program.preserve import composite_of

aten = torch.ops.aten
STEPWISE_VERSION = 2


class Misaligned(Miss):
    def __init__(self) -> None:
        super().__init__("its tensors are reshaped in ways that do not line up")


class Unwanted(Exception):
    """The `preserve` list does not have the op that was recognised."""


@dataclass
class Stretch:
    """The nodes that are searched together, and those that were written among them."""

    nodes: list[fx.Node]
    is_preserved: Callable[[fx.Node], object]
    is_body: bool = False
    written: dict[Any, fx.Node] = field(default_factory=dict)  # By what they compute.


@dataclass(frozen=True)
class Found:
    """`result` can take the place of `root`, and comes from the composite `name`."""

    root: fx.Node
    result: fx.Node
    name: str

    @staticmethod
    def of(root: fx.Node, result: fx.Node, call: fx.Node) -> "Found":
        return Found(root, result, composite_of(str(call.target))[0])


class Writer:
    """Writes before `root`. Layers that need the same node, such as a mask's, share it."""

    def __init__(self, stretch: Stretch, root: fx.Node) -> None:
        self._stretch, self._root = stretch, root
        self._mode = root.meta["val"].fake_mode

    def call(self, target: Any, *args: Any, sizes: Shape, kind: torch.dtype, **kwargs: Any) -> Any:
        def fake() -> torch.Tensor:
            with self._mode:
                return torch.empty([self._number(size) for size in sizes], dtype=kind)

        return self._shared(target, args, kwargs, fake)

    def preserved(self, target: Any, *args: Any, **kwargs: Any) -> Any:
        """Writes the op that was recognised."""
        call = self.call(target, *args, **kwargs)
        if not self._stretch.is_preserved(call):
            raise Unwanted
        return call

    def pointwise(self, target: Any, *args: Any, kind: torch.dtype | None = None) -> Any:
        """By default the result has the dtype of the last tensor."""
        tensors = list(filter(is_tensor, args))
        rank = max(len(shape(x)) for x in tensors)
        columns = zip(*((1,) * (rank - len(shape(x))) + shape(x) for x in tensors), strict=True)
        sizes = tuple(next((n for n in column if n != 1), 1) for column in columns)
        return self.call(target, *args, sizes=sizes, kind=kind or dtype(tensors[-1]))

    def scalar(self, number: float, kind: torch.dtype) -> Any:
        return self.call(aten.scalar_tensor.default, number, sizes=(), kind=kind, dtype=kind)

    def cast(self, x: fx.Node, kind: torch.dtype) -> Any:
        if dtype(x) == kind:
            return x
        return self.call(aten._to_copy.default, x, sizes=shape(x), kind=kind, dtype=kind)

    def view(self, x: fx.Node, sizes: Shape) -> Any:
        return self._resized(aten.view.default, x, sizes)

    def expand(self, x: fx.Node, sizes: Shape) -> Any:
        return self._resized(aten.expand.default, x, sizes)

    def permute(self, x: fx.Node, order: Sequence[int]) -> Any:
        if list(order) == sorted(order):
            return x
        sizes = tuple(shape(x)[axis] for axis in order)
        return self.call(aten.permute.default, x, list(order), sizes=sizes, kind=dtype(x))

    def arrange(self, tensor: Placed, wanted: Labels, *, fully: bool = True) -> Any:
        """The tensor with the labels `wanted`, repeated along the digits that it lacks.

        Unless `fully`, a dimension of which it has no digit gets the size 1.
        """
        x, (labels, wanted) = tensor.node, axes.refined(tensor.labels, wanted)
        own = axes.flat(labels)
        if not set(own) <= set(axes.flat(wanted)):
            raise Misaligned
        if not fully:
            wanted = tuple(label if set(label) & set(own) else () for label in wanted)
        kept = tuple(tuple(digit for digit in label if digit in own) for label in wanted)
        digits = axes.flat(wanted)
        if axes.flat(kept) != own:
            is_transpose = len(kept) == len(labels) and set(kept) == set(labels)
            pieces = labels if is_transpose else tuple((digit,) for digit in own)
            order = kept if is_transpose else tuple((digit,) for digit in axes.flat(kept))
            x = self.permute(self.view(x, _sizes(pieces)), _positions(order, pieces))
        if all(part in ((), label) for part, label in zip(kept, wanted, strict=True)):
            return self.expand(self.view(x, _sizes(kept)), _sizes(wanted))
        x = self.view(x, tuple(digit.size if digit in own else 1 for digit in digits))
        return self.view(self.expand(x, tuple(digit.size for digit in digits)), _sizes(wanted))

    def sizes(self, sizes: Shape) -> list[Any]:
        return [self._size(size) for size in sizes]

    def replay(self, nodes: Sequence[fx.Node], given: dict[fx.Node, fx.Node]) -> fx.Node:
        """Writes `nodes` again, on other operands, and returns the last."""

        def operand(x: fx.Node) -> Any:
            number = None if x in given else reading.scalar(x)
            if number is not None and set(shape(x)) <= {1}:  # A body holds its own constants.
                return self.view(self.scalar(number, dtype(x)), shape(x))
            return given.get(x, x)

        for node in nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), operand)
            given[node] = self._add(node.target, args, kwargs, node.meta["val"])
        return given[nodes[-1]]

    def composite(
        self, span: markers.Span, operands: Sequence[Any], body: Callable[["Writer"], fx.Node]
    ) -> fx.Node:
        """Writes a span around what `body` writes."""
        tensors = list(filter(is_tensor, operands))
        before = self._root.prev
        # Nothing in a body is shared with the graph around it, or searched again.
        result = body(Writer(replace(self._stretch, is_body=True, written={}), self._root))
        numbers = list(operands[len(tensors) :])
        markers.enclose(span, before.next, self._root.prev, (tensors, numbers), [result])
        return result

    def stepwise(self, call: fx.Node, body: Callable[["Writer"], fx.Node]) -> fx.Node:
        """Writes `call` as a composite whose body keeps the model's own roundings."""
        operands, attributes = [], {}
        for name, value in named_arguments(call).items():
            items = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(item, fx.Node) for item in items):
                operands += [(name, item) for item in items]
            else:
                attributes.update(attribute_of(call.target, name, value))
        operands.sort(key=lambda operand: not is_tensor(operand[1]))
        names = [name for name, _ in operands]
        span = markers.Span(str(call.target), STEPWISE_VERSION, "op", names, attributes)
        return self.composite(span, [operand for _, operand in operands], body)

    def _resized(self, target: Any, x: fx.Node, sizes: Shape) -> Any:
        if len(sizes) == len(shape(x)) and axes.fill(axes.frame(sizes), shape(x)):
            return x
        return self.call(target, x, self.sizes(sizes), sizes=sizes, kind=dtype(x))

    def _number(self, size: Size) -> Any:
        if isinstance(size, int):
            return size
        return self._mode.shape_env.create_symintnode(size, hint=None)

    def _size(self, size: Size) -> Any:
        if isinstance(size, int | sympy.Integer):
            return int(size)
        known = self._stretch.written.get(size)
        if not self._is_usable(known):
            known = self._stretch.written[size] = self._find_size(size)
        return known

    def _find_size(self, size: Size) -> fx.Node:
        for node in itertools.takewhile(lambda x: x is not self._root, self._root.graph.nodes):
            if isinstance(node.meta.get("val"), torch.SymInt) and reading.size_of(node) == size:
                return node
            is_near = node.op == "placeholder" or reading.op(node) is not None
            if is_near and is_tensor(node) and size in shape(node):
                args = node, shape(node).index(size)
                return self._shared(aten.sym_size.int, args, {}, lambda: self._number(size))
        if not isinstance(size, sympy.Add | sympy.Mul) or not size.is_integer:
            raise Miss(f"no tensor has the size {size}, which its operands would need")
        *others, last = size.args
        target = operator.add if isinstance(size, sympy.Add) else operator.mul
        parts = self._size(size.func(*others)), self._size(last)
        return self._shared(target, parts, {}, functools.partial(self._number, size))

    def _shared(self, target: Any, args: Any, kwargs: Any, fake: Callable[[], Any]) -> fx.Node:
        key = target, repr(args), repr(kwargs)
        if not self._is_usable(self._stretch.written.get(key)):
            self._stretch.written[key] = self._add(target, args, kwargs, fake())
        return self._stretch.written[key]

    def _is_usable(self, node: fx.Node | None) -> bool:
        return node is not None and not node._erased and node < self._root

    def _add(self, target: Any, args: Any, kwargs: Any, fake: Any) -> fx.Node:
        with self._root.graph.inserting_before(self._root):
            node = self._root.graph.call_function(target, tuple(args), dict(kwargs))
        Origin.of(self._root).stamp(node, like=self._root)
        node.meta["val"] = fake
        if not self._stretch.is_body:
            reading.admit(node)
            self._stretch.nodes.append(node)
        return node


def _sizes(labels: Labels) -> Shape:
    return tuple(map(axes.extent, labels))


def _positions(order: Labels, labels: Labels) -> list[int]:
    """Where each of `order` is in `labels`. Those without digits keep their own order."""
    positions: list[int] = []
    for label in order:
        positions.append(next(i for i, x in enumerate(labels) if x == label and i not in positions))
    return positions
