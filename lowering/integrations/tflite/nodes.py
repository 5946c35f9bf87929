"""A graph of LiteRT's ops, and the ops that only rearrange a tensor."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

Shape = tuple[int, ...]

# Most of LiteRT's kernels take no more dimensions.
MAX_RANK = 4
HALVES = (torch.float16, torch.bfloat16)
ACTIVATION = "fused_activation_function"
NO_ACTIVATION = {ACTIVATION: "NONE"}

_clock = itertools.count()


def now() -> int:
    return next(_clock)


@dataclass(frozen=True)
class Steps:
    """A quantized element. It has a scale for each position along `axis`, or else just one."""

    scales: tuple[float, ...]
    zero: int = 0
    axis: int | None = None
    storage: torch.dtype = torch.int8


@dataclass(frozen=True, eq=False)
class Region:
    """A part of a loop, or a composite's body. It owns the nodes made since `start`."""

    start: int
    arguments: Sequence["Node"]
    results: Sequence["Node"]


@dataclass(eq=False)
class Node:
    """An op and its result. An op with regions has none, and a "result" node for each of them."""

    op: str
    operands: Sequence["Node"]
    shape: Shape
    element: torch.dtype | Steps | None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    data: torch.Tensor | None = None
    regions: Sequence[Region] = ()
    source: str = ""  # The model's node that it comes from.
    time: int = field(default_factory=now)
    # For the whole numbers that a quantize gives: the same as a quantized tensor.
    as_steps: "Node | None" = None
    # For a product of quantized tensors: gives it in these steps, with a bias, if a kernel can.
    in_steps: "Callable[[Steps, torch.Tensor | None], Node | None] | None" = None

    def like(self, op: str, *others: "Node", shape: Any = None, **attributes: Any) -> "Node":
        """An op on this and other nodes, which gives elements of this one's type."""
        shape = self.shape if shape is None else tuple(shape)
        return Node(op, (self, *others), shape, self.element, attributes)

    def changed(self, **changes: Any) -> "Node":
        return dataclasses.replace(self, time=now(), **changes)


def constant(data: torch.Tensor, steps: Steps | None = None) -> Node:
    return Node("constant", (), tuple(data.shape), steps or data.dtype, data=data)


def integers(numbers: Any) -> Node:
    return constant(torch.tensor(numbers, dtype=torch.int32))


def nothing() -> Node:
    """Stands for an optional operand."""
    return Node("no_value", (), (), None)


def retyped(op: str, x: Node, element: torch.dtype | Steps) -> Node:
    return x if x.element == element else Node(op, (x,), x.shape, element)


def before_moves(x: Node) -> Node:
    return before_moves(x.operands[0]) if x.op in ("reshape", "transpose") else x


def fenced(x: Node) -> Node:
    """The converter moves casts past gathers and broadcasts, and then refuses those for halves."""
    return retyped("bitcast", retyped("bitcast", x, torch.int32), torch.float32)


def cast(x: Node, dtype: torch.dtype) -> Node:
    if dtype in HALVES and x.element == torch.float32 and before_moves(x).op == "broadcast_to":
        x = fenced(x)
    return retyped("cast", x, dtype) if x.data is None else constant(x.data.to(dtype))


def dequantize(x: Node) -> Node:
    return retyped("dequantize", x, torch.float32)


def stored_weight(x: Node) -> tuple[torch.Tensor, Steps] | None:
    """The whole numbers behind a dequantized constant, and their meaning."""
    if x.op != "dequantize" or (source := x.operands[0]).data is None:
        return None
    assert isinstance(source.element, Steps)
    return source.data, source.element


def _moved(
    x: Node, move: Callable[[torch.Tensor], torch.Tensor], new_axis: Callable[[int], int | None]
) -> Node | None:
    """A constant rearranged now. One with scales needs their axis to stay whole."""
    if x.data is not None and not isinstance(x.element, Steps):
        return constant(move(x.data))
    if not (weight := stored_weight(x)):
        return None
    data, steps = weight
    if steps.axis is not None:
        steps = dataclasses.replace(steps, axis=new_axis(steps.axis))
        if steps.axis is None:
            return None
    return dequantize(constant(move(data), steps))


def reshape(x: Node, sizes: Sequence[int]) -> Node:
    shape = tuple(sizes)
    if shape == x.shape:
        return x

    def new_axis(axis: int) -> int | None:
        place = math.prod(x.shape[:axis]), x.shape[axis]
        return next((i for i, n in enumerate(shape) if (math.prod(shape[:i]), n) == place), None)

    if x.op == "reshape":
        return reshape(x.operands[0], shape)
    moved = _moved(x, lambda data: data.reshape(shape), new_axis)
    return moved or x.like("reshape", integers(shape), shape=shape)


def transpose(x: Node, order: Sequence[int]) -> Node:
    shape, moving = [x.shape[i] for i in order], [i for i in order if x.shape[i] != 1]
    if moving == sorted(moving):
        return reshape(x, shape)
    if moved := _moved(x, lambda data: data.permute(*order), list(order).index):
        return moved
    if len(shape) > MAX_RANK:
        x, order = _with_runs_merged(x, moving)
    return reshape(x.like("transpose", integers(order), shape=[x.shape[i] for i in order]), shape)


def _with_runs_merged(x: Node, moving: list[int]) -> tuple[Node, list[int]]:
    """The same transposition, where axes that stay side by side are one."""
    before = sorted(moving)
    runs: list[list[int]] = []
    for axis in moving:
        if runs and before.index(runs[-1][-1]) + 1 == before.index(axis):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    merged = reshape(x, [math.prod(x.shape[i] for i in run) for run in sorted(runs)])
    return merged, [sorted(runs).index(run) for run in runs]


def reverse(x: Node, axis: int) -> Node:
    moved = _moved(x, lambda data: data.flip(axis), lambda own: None if own == axis else own)
    return moved or x.like("reverse_v2", integers([axis]))


def merge_alike(shapes: Sequence[Shape]) -> list[Shape]:
    """Shapes of one rank that broadcast as these do, with as few axes as that allows."""
    columns = [column for column in zip(*shapes, strict=True) if max(column) != 1]
    runs = [list(run) for _, run in itertools.groupby(columns, lambda x: [n == 1 for n in x])]
    return [tuple(math.prod(x[i] for x in run) for run in runs) for i in range(len(shapes))]


def expand(x: Node, shape: Shape) -> Node:
    """At a higher rank an axis at a time, since the converter may never finish with the whole."""
    if x.shape == shape:
        return x
    if len(shape) <= MAX_RANK:
        return x.like("broadcast_to", integers(shape), shape=shape)
    small, large = merge_alike([x.shape, shape])
    for axis in range(len(large)):
        before, after = math.prod(large[:axis]), math.prod(small[axis + 1 :])
        x = expand(reshape(x, [before, small[axis], after]), (before, large[axis], after))
    return reshape(x, shape)
