"""Ops that slide a window: `reduce_window`, and the gradient of a maximum pool."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from lowering.foreign import bodies, values
from lowering.foreign.elements import Element
from lowering.foreign.ops import indexing, movement
from lowering.foreign.ops.elementwise import choose
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, blocks, control, folding, hlo, prefixes, sizes
from lowering.stablehlo.inference.arithmetic import floor_divide
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, elementwise

_MOST_UNROLLED = 32
_COMBINERS = ("add", "multiply", "maximum", "minimum", "and", "or")


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    length: Size
    stride: Size = 1
    spread: Size = 1  # The operand's dilation.
    dilation: Size = 1
    low: Size = 0
    high: Size = 0

    def count(self, op: Op, size: Size) -> Size:
        facts = op.builder.facts
        for number in (self.stride, self.spread, self.dilation):
            op.require(number >= 1, "strides and dilations must be positive")
        padded = size + facts.maximum(size - 1, 0) * (self.spread - 1) + self.low + self.high
        room = sizes.of(padded - facts.maximum((self.length - 1) * self.dilation + 1, 0))
        if isinstance(room, int) and (room < 0 or padded == 0):
            return 0
        op.require(room >= 0, "its window must fit in its padded operand")
        return floor_divide(room, self.stride) + 1

    @property
    def padding(self) -> tuple[Size, Size, Size]:
        return self.low, self.high, self.spread - 1

    @property
    def unpadded(self) -> "Slide":
        return replace(self, spread=1, low=0, high=0)

    @property
    def is_static(self) -> bool:
        return sizes.is_static(vars(self).values())


def slides(op: Op, lengths: Sequence[Size], *dilations: str, padding: Any = None) -> list[Slide]:
    """From the op's attributes, of which `dilations` names the operand's and the window's."""
    rank = len(lengths)
    steps = [op.get(name, None) or [1] * rank for name in ("window_strides", *dilations)]
    edges = padding or op.get("padding", None) or [(0, 0)] * rank
    return [Slide(*row, *edge) for *row, edge in zip(lengths, *steps, edges, strict=True)]


def counts(op: Op, shape: Shape, moves: Sequence[Slide]) -> Shape:
    return op.checked([move.count(op, size) for size, move in zip(shape, moves, strict=True)])


def fold(
    moves: Sequence[Slide], shape: Shape, carried: Sequence[Tensor], step: Callable[..., Any]
) -> list[Tensor]:
    """`step(read, offsets, *carried)` for each place in a window, for all windows at once.

    `read` takes a padded operand, and gives each window's element at that place.
    """

    def visit(offsets: Sequence[Any], *carried: Tensor) -> list[Tensor]:
        def read(x: Tensor) -> Tensor:
            for axis, (offset, move) in enumerate(zip(offsets, moves, strict=True)):
                start = 0 if move.length == 1 else offset * move.dilation
                x = movement.strided(x, axis, start, shape[axis], move.stride)
            return x

        return list(step(read, offsets, *carried))

    lengths = [move.length for move in moves]
    if not isinstance(size := sizes.product(lengths), int) or size > _MOST_UNROLLED:
        return control.for_loop(
            size, carried, lambda k, *rest: visit(indexing.unraveled(k, lengths), *rest)
        )
    for offsets in itertools.product(*map(range, lengths)):
        carried = visit(offsets, *carried)
    return list(carried)


@translates("reduce_window")
def reduce_window(op: Op, *operands: Value) -> list[Value]:
    moves = slides(op, list(op["window_dimensions"]), "base_dilations", "window_dilations")
    return _reduce(op, operands, moves)


@translates("@stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(op: Op, *operands: Value) -> list[Value]:
    *settings, edges = (op.numbers(i) for i in range(len(operands) - 5, len(operands)))
    moves = [Slide(*row, *edge) for *row, edge in zip(*settings, edges, strict=True)]
    return _reduce(op, operands[:-5], moves)


def _reduce(op: Op, operands: Sequence[Value], moves: Sequence[Slide]) -> list[Value]:
    count = len(operands) // 2
    inputs = bodies.promoted(op, op.alike(*operands[:count]), 0)
    tensors, firsts = (
        values.leaves(inputs),
        values.leaves(bodies.promoted(op, operands[count:], count)),
    )
    shape, body = counts(op, inputs[0].shape, moves), bodies.on_leaves(op, inputs)
    combiner = blocks.combiner_of(op.block().owner.operation)
    is_plain = combiner in _COMBINERS and count == 1 and type(op.element) is Element
    amounts = dict(enumerate(move.padding for move in moves))
    if 0 in shape:
        reduced = [x.broadcast(shape) for x in firsts]
    elif is_plain and moves and all(move.is_static for move in moves):
        reduced = [_pool(op, combiner, tensors[0], firsts[0], moves, shape)]
    elif running := _running(tensors[0].shape, moves):
        totals = _scan(combiner if is_plain else "", tensors, *running, body)
        reduced = list(body(*firsts, *totals))
    else:
        padded = movement.padded(op, tensors, firsts, amounts) if moves else tensors
        starts = [x.broadcast(shape) for x in firsts]
        reduced = fold(moves, shape, starts, lambda read, _, *a: body(*a, *map(read, padded)))
    return bodies.as_results(op, values.rebuilt(inputs, reduced))


def _pool(
    op: Op, combiner: str, x: Tensor, first: Tensor, moves: Sequence[Slide], shape: Shape
) -> Tensor:
    """The back end pads for itself, but only at the edges and with what changes nothing."""
    with folding.constants() as constants:
        is_neutral = constants.number(first.value) == int(combiner == "multiply")
    is_neutral |= combiner not in ("add", "multiply")
    if 0 in x.shape or not is_neutral or any(m.spread > 1 or min(m.low, m.high) < 0 for m in moves):
        x = movement.padded(op, x, first, dict(enumerate(move.padding for move in moves)))
        moves = [move.unpadded for move in moves]
    return bodies.emit(
        "reduce_window",
        [x, first],
        [x],
        shape,
        lambda a, b: [elementwise(combiner, a, b)],
        window_dimensions=attributes.array(move.length for move in moves),
        window_strides=attributes.array(move.stride for move in moves),
        window_dilations=attributes.array(move.dilation for move in moves),
        padding=attributes.dense([(move.low, move.high) for move in moves]),
    )[0]


def _running(shape: Shape, moves: Sequence[Slide]) -> tuple[int, bool] | None:
    """For a long running total, its axis and whether it runs backwards."""
    wide = [axis for axis, move in enumerate(moves) if move != Slide(1)]
    if len(wide) == 1 and not (isinstance(size := shape[wide[0]], int) and size <= _MOST_UNROLLED):
        for is_backwards, edge in enumerate(("low", "high")):
            if moves[wide[0]] == Slide(size, **{edge: size - 1}):
                return wide[0], bool(is_backwards)
    return None


def _scan(
    combiner: str, tensors: Sequence[Tensor], axis: int, is_backwards: bool, body: bodies.Body
) -> list[Tensor]:
    shape, turned = tensors[0].shape, [axis] * is_backwards
    tensors = [hlo.reverse(x, turned) for x in tensors]

    def widen(span: Any, *later: Tensor) -> list[Tensor]:
        places = later[0].builder.iota(shape[axis]) - span
        earlier = [hlo.take(x, axis, places.maximum(0)) for x in later]
        combined = body(*later, *earlier) if is_backwards else body(*earlier, *later)
        return list(choose((places >= 0).broadcast(shape, [axis]), list(combined), later))

    if combiner in ("add", "multiply", "maximum", "minimum"):
        tensors = [prefixes.cumulative(combiner, tensors[0], axis)]
    else:
        tensors = prefixes.for_powers_of_two(shape[axis], tensors, widen)
    return [hlo.reverse(x, turned) for x in tensors]


@translates("select_and_scatter")
def select_and_scatter(op: Op, x: Value, source: Value, first: Value) -> list[Value]:
    """Padding is never selected."""
    moves = slides(op, op.get("window_dimensions", []), "", "")
    shape, total = counts(op, x.shape, moves), sizes.product(x.shape)
    (source,), (first,) = (bodies.promoted(op, [y], i, 1) for i, y in ((1, source), (2, first)))
    source = op.shaped(source, shape)
    if 0 in (*shape, *x.shape):
        return bodies.as_results(op, [values.each(lambda y: y.broadcast(x.shape), first)], 1)
    amounts = dict(enumerate(move.padding for move in moves))
    padded = values.each(lambda part: hlo.pad(part, 0, amounts), x)
    places = hlo.pad(op.builder.iota(total).reshape(x.shape), -1, amounts)

    def select(read: Callable[[Tensor], Tensor], _: Any, place: Tensor, *best: Tensor) -> Any:
        rival, rival_place = values.each(read, padded), read(places)
        (stays,) = op.body(0)(values.rebuilt(x, best), rival)
        stays = (stays & (place >= 0)) | (rival_place < 0)
        return choose(stays, [place, *best], [rival_place, *values.leaves(rival)])

    nothing = [op.builder.full(shape, 0, part.dtype) for part in values.leaves(x)]
    chosen = fold(moves, shape, [op.builder.full(shape, -1, torch.int64), *nothing], select)[0]
    flat = [part.broadcast([total]) for part in values.leaves(first)]
    flat = indexing.scatter_flat(
        flat, chosen, values.leaves(source), bodies.on_leaves(op, [first], 1)
    )
    return bodies.as_results(op, [values.rebuilt(first, [y.reshape(x.shape) for y in flat])], 1)
