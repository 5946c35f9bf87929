"""The padded forms of the ops that compute. Each keeps padding out of the real elements."""

from collections.abc import Sequence

import torch
from torch_mlir import ir

from lowering.rewrites.padding.padded import Padded, Unbounded, aligned, clamped, shared
from lowering.rewrites.padding.step import Step
from lowering.stablehlo import attributes, blocks, hlo
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.tensor import Tensor, where


def elementwise(step: Step) -> Padded:
    if step.op.result.type.rank != step.operand(0).buffer.rank:
        raise Unbounded("it has no form for padded tensors")
    operands = aligned(step.operands)
    buffers = [x.buffer for x in operands]
    if step.op.name in ("stablehlo.divide", "stablehlo.remainder"):
        buffers[1] = operands[1].filled(1)  # A zero among integers could trap.
    return Padded(step.copy(buffers, [buffers[0].shape])[0], operands[0].lengths)


def reduce(step: Step) -> Padded:
    (x, start), axes = step.operands, step.integers("dimensions")
    kept = [axis for axis in range(x.buffer.rank) if axis not in axes]
    operands = [x.filled(start.buffer, axes), start.buffer]
    (result,) = step.copy(operands, [[x.shape[axis] for axis in kept]])
    return Padded(result, tuple(x.lengths[axis] for axis in kept))


def reduce_window(step: Step) -> Padded:
    spans = zip(step.integers("window_dimensions"), step.integers("window_strides"), strict=True)
    return _batched(step, [axis for axis, span in enumerate(spans) if span == (1, 1)])


def convolution(step: Step) -> Padded:
    return _batched(step, [0])


def _batched(step: Step, batch: Sequence[int]) -> Padded:
    """An op that treats each position along the `batch` axes of its first operand on its own."""
    (x, other), type_ = step.operands, step.op.result.type
    dynamic = blocks.dynamic_axes(step.op.result)
    if not set(dynamic) <= set(batch) or not step.op.operands[1].type.has_static_shape:
        raise Unbounded("its window slides along a size that depends on data")
    shape = [x.shape[axis] if axis in dynamic else n for axis, n in enumerate(type_.shape)]
    lengths = [x.lengths[axis] if axis in dynamic else n for axis, n in enumerate(shape)]
    return Padded(step.copy([x.buffer, other.buffer], [shape])[0], tuple(lengths))


def dot_general(step: Step) -> Padded:
    a, b = step.operands
    numbers = stablehlo.DotDimensionNumbers(step.op.attributes["dot_dimension_numbers"])
    batch = numbers.lhs_batching_dimensions
    left, right = numbers.lhs_contracting_dimensions, numbers.rhs_contracting_dimensions
    paired = [*batch, *left], [*numbers.rhs_batching_dimensions, *right]
    for i, j in zip(*paired, strict=True):
        length, size = shared((a, i), (b, j))
        a, b = a.cut(i, length, size), b.cut(j, length, size)
    axes = [(a, axis) for axis in batch]
    for x, taken in zip((a, b), paired, strict=True):
        axes += [(x, axis) for axis in range(x.buffer.rank) if axis not in taken]
    shape = [x.shape[axis] for x, axis in axes]
    (result,) = step.copy([a.filled(0, left), b.filled(0, right)], [shape])
    return Padded(result, tuple(x.lengths[axis] for x, axis in axes))


def sort(step: Step) -> list[Padded]:
    """Sorts the padding along with the rest, and then moves it back to the end."""
    operands, axis = aligned(step.operands), step.op.attributes["dimension"].value
    buffers = [*(x.buffer for x in operands), operands[0].is_real([axis]).to(torch.int32)]
    types = [x.value.type for x in buffers]
    op = step.builder.create("stablehlo.sort", buffers, types, regions=1, **step.op.attributes)
    donor = step.op.clone(ip=step.builder.state.end)
    donor.regions[0].blocks[0].append_to(op.regions[0])
    donor.erase()
    for _ in "ab":
        op.regions[0].blocks[0].add_argument(attributes.tensor_type((), torch.int32), op.location)
    *ordered, is_real = (
        Tensor(step.builder, value, x.shape, x.dtype)
        for value, x in zip(op.results, buffers, strict=True)
    )
    _, *results = hlo.sort([is_real, *ordered], axis, lambda a, b, *_: a > b)
    return [Padded(result, operands[0].lengths) for result in results]


def gather(step: Step) -> Padded:
    x, starts = step.operand(0), step.operand(1)
    numbers = stablehlo.GatherDimensionNumbers(step.op.attributes["dimension_numbers"])
    columns = _columns(starts.buffer, numbers.start_index_map, numbers.index_vector_dim)
    indices = {axis: clamped(index, x.shape[axis]) for axis, index in columns.items()}
    position = _position(numbers.offset_dims)
    kept = [length for axis, length in enumerate(x.lengths) if axis not in indices]
    lengths = (*kept[:position], *starts.lengths[: numbers.index_vector_dim], *kept[position:])
    return Padded(hlo.gather(x.buffer, indices, position), lengths)


def scatter(step: Step) -> Padded:
    """Padding, and updates that are out of range, go to a spare row: IREE would not drop them."""
    x, starts, updates = step.operands
    numbers = stablehlo.ScatterDimensionNumbers(step.op.attributes["scatter_dimension_numbers"])
    axes, rank = numbers.scattered_dims_to_operand_dims, numbers.index_vector_dim
    position = _position(numbers.update_window_dims)
    for axis in range(rank):
        starts = starts.cut(axis, *shared((starts, axis), (updates, position + axis)))
    columns = _columns(starts.filled(-1), axes, rank)
    spare = x.fitted([size + (axis in axes) for axis, size in enumerate(x.shape)])
    indices = {
        axis: where((index >= 0) & (index < x.length(axis)), index, x.shape[axis])
        for axis, index in columns.items()
    }
    vectors = [index.reshape([*index.shape, 1]) for index in indices.values()]
    stacked = hlo.concatenate(vectors, rank).reshape(starts.shape)
    operands = [spare, stacked, updates.fitted(hlo.indexed_shape(spare, indices, position))]
    (result,) = step.copy(operands, [spare.shape])
    result.value.owner.attributes["indices_are_sorted"] = ir.BoolAttr.get(False)
    return Padded(Padded.whole(result).fitted(x.shape), x.lengths)


def _columns(starts: Tensor, axes: Sequence[int], rank: int) -> dict[int, Tensor]:
    """The indices as `hlo.gather` and `hlo.scatter` were given them."""
    batch = starts.shape[:rank]
    vectors = starts.to(torch.int64).reshape([*batch, len(axes)])
    return {axis: hlo.narrow(vectors, rank, k, 1).reshape(batch) for k, axis in enumerate(axes)}


def _position(window_axes: Sequence[int]) -> int:
    """Where the indices' axes stand among the others."""
    return sum(axis == position for position, axis in enumerate(window_axes))
