"""Gathers and scatters."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from lowering.foreign import bodies, values
from lowering.foreign.ops.movement import as_index, require_window
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, control, hlo, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, elementwise


@dataclass(frozen=True)
class _Addressing:
    """What a gather and a scatter share. It has no batching dimensions: `starts` lists those."""

    window_dims: list[int]  # Of what is read or written.
    dropped: list[int]  # The operand's axes that are not in the window.
    indexed: list[int]
    vector: int

    def batch_of(self, starts: Tensor) -> Shape:
        return tuple(size for axis, size in enumerate(starts.shape) if axis != self.vector)

    def shape(self, starts: Tensor, window: Sequence[Size]) -> Shape:
        kept = (size for axis, size in enumerate(window) if axis not in self.dropped)
        batch = self.batch_of(starts)
        sources = kept, iter(batch)
        rank = len(batch) + len(self.window_dims)
        return tuple(next(sources[axis not in self.window_dims]) for axis in range(rank))

    def gather(self, x: Tensor, starts: Tensor, window: Sequence[Size]) -> Tensor:
        shape = self.shape(starts, window)
        if 0 in (*shape, *window):
            return x.builder.full(shape, 0, x.dtype)
        numbers = stablehlo.GatherDimensionNumbers.get(
            self.window_dims, self.dropped, [], [], self.indexed, self.vector
        )
        name, operands, attrs = "gather", [x, starts], {"dimension_numbers": numbers}
        if sizes.is_static(window):
            attrs["slice_sizes"] = attributes.array(window)
        else:
            name, operands = "dynamic_gather", [x, starts, x.builder.vector(window)]
        return x.builder.emit(name, operands, shape, x.dtype, **attrs)

    def scatter(
        self, targets: Sequence[Tensor], starts: Tensor, news: Sequence[Tensor], body: bodies.Body
    ) -> list[Tensor]:
        numbers = stablehlo.ScatterDimensionNumbers.get(
            self.window_dims, self.dropped, [], [], self.indexed, self.vector
        )
        operands, shape = [*targets, starts, *news], targets[0].shape
        return bodies.emit(
            "scatter", operands, targets, shape, body, scatter_dimension_numbers=numbers
        )


def _addressing(
    op: Op, shape: Shape, starts: Tensor, vector: int, dims: Sequence[list[int]]
) -> tuple[_Addressing, Tensor]:
    """`dims` has the op's five lists of dimensions, in the specification's order."""
    window_dims, dropped, batching, batching_starts, indexed = dims
    starts = as_index(starts)
    if vector < starts.rank:
        starts = op.shaped(starts, starts.resized(vector, len(indexed)))
    for axis, other in zip(batching, batching_starts, strict=True):
        op.require_equal(shape[axis], starts.shape[other])
    if batching:
        if vector == starts.rank:
            starts = starts.reshape((*starts.shape, 1))
        column = op.builder.full(starts.resized(vector, 1), 0, torch.int64)
        own = [hlo.positions(column, axis) for axis in batching_starts]
        starts = hlo.concatenate([starts.to(torch.int64), *own], vector)
    return _Addressing(window_dims, sorted(dropped + batching), indexed + batching, vector), starts


@translates("gather dynamic_gather")
def gather(op: Op, x: Value, starts: Tensor, *dynamic: Tensor) -> Value:
    numbers = stablehlo.GatherDimensionNumbers(op["dimension_numbers"])
    dims = [
        numbers.offset_dims,
        numbers.collapsed_slice_dims,
        numbers.operand_batching_dims,
        numbers.start_indices_batching_dims,
        numbers.start_index_map,
    ]
    addressing, starts = _addressing(op, x.shape, starts, numbers.index_vector_dim, dims)
    window = list(op.checked(op.numbers(2)) if dynamic else op["slice_sizes"])
    for axis in addressing.dropped if dynamic else ():
        # JAX computes even these.
        if not isinstance(window[axis], int):
            op.require_equal(window[axis], 1)
            window[axis] = 1
    require_window(op, window, x.shape)
    return values.each(lambda part: addressing.gather(part, starts, window), x)


@translates(
    "scatter",
    note="As in XLA, a window that is partly out of bounds is skipped whole. Tensors that the body "
    "mixes are updated one window at a time, which is slow.",
)
def scatter(op: Op, *operands: Value) -> list[Value]:
    count, numbers = len(operands) // 2, op["scatter_dimension_numbers"]
    numbers = stablehlo.ScatterDimensionNumbers(numbers)
    inputs = bodies.promoted(op, op.alike(*operands[:count]), 0)
    updates = bodies.promoted(op, operands[count + 1 :], count + 1)
    dims = [
        numbers.update_window_dims,
        numbers.inserted_window_dims,
        numbers.input_batching_dims,
        numbers.scatter_indices_batching_dims,
        numbers.scattered_dims_to_operand_dims,
    ]
    shape = inputs[0].shape
    addressing, starts = _addressing(op, shape, operands[count], numbers.index_vector_dim, dims)
    lengths = (updates[0].shape[axis] for axis in addressing.window_dims)
    window = [1 if axis in addressing.dropped else next(lengths) for axis in range(len(shape))]
    targets = values.leaves(inputs)
    news = values.leaves([op.shaped(x, addressing.shape(starts, window)) for x in updates])
    if 0 not in (*shape, *news[0].shape):
        kept = [axis for axis in range(len(shape)) if axis not in addressing.dropped]
        require_window(op, [window[axis] for axis in kept], [shape[axis] for axis in kept])
        body = bodies.on_leaves(op, inputs)
        targets = _scatter_all(addressing, targets, starts, news, window, body)
    return bodies.as_results(op, values.rebuilt(inputs, targets))


def scatter_flat(
    targets: list[Tensor], places: Tensor, news: list[Tensor], body: bodies.Body
) -> list[Tensor]:
    """Into vectors."""
    return _scatter_all(_Addressing([], [0], [0], places.rank), targets, places, news, [1], body)


def _scatter_all(
    addressing: _Addressing,
    targets: list[Tensor],
    starts: Tensor,
    news: list[Tensor],
    window: Sequence[Size],
    body: bodies.Body,
) -> list[Tensor]:
    def write(positions: Sequence[int], body: bodies.Body) -> list[Tensor]:
        chosen = ([tensors[i] for i in positions] for tensors in (targets, news))
        return addressing.scatter(next(chosen), starts, next(chosen), body)

    written = bodies.emit_combining(write, targets, body)
    if len(written[0].value.owner.results) == 1:
        return written
    # The back end scatters one tensor at a time, so these go through a loop over the windows.
    batch = addressing.batch_of(starts)
    start_axes = [axis for axis in range(starts.rank) if axis != addressing.vector]
    update_axes = [axis for axis in range(news[0].rank) if axis not in addressing.window_dims]

    def update(number: Tensor, *olds: Tensor) -> list[Tensor]:
        place = unraveled(number, batch)
        here = _pick(starts, start_axes, place)
        read = [addressing.gather(x, here, window) for x in olds]
        combined = body(*read, *(_pick(x, update_axes, place) for x in news))
        return [
            addressing.scatter([x], here, [new], lambda _, b: [b])[0]
            for x, new in zip(olds, combined, strict=True)
        ]

    steps = sizes.product(batch) * starts.builder.facts.minimum(sizes.product(targets[0].shape), 1)
    return control.for_loop(steps, targets, update)


def unraveled(number: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    """The coordinates of an element, from its place in row-major order."""
    strides = (sizes.product(shape[axis + 1 :]) for axis in range(len(shape)))
    return [
        elementwise("remainder", number / x, size) for x, size in zip(strides, shape, strict=True)
    ]


def _pick(x: Tensor, axes: Sequence[int], place: Sequence[Tensor]) -> Tensor:
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    return hlo.dynamic_slice(x, dict(zip(axes, place, strict=True)), shape)
