"""StableHLO's structured ops. Each picks the static or dynamic form and skips identities."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, kinds, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import ON_BOOLEANS, Tensor, broadcast_shape, elementwise


def narrow(x: Tensor, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
    """`length` elements along `axis`, which the caller knows to be in bounds."""
    shape = x.resized(axis, length)
    if start == 0 and step == 1 and shape == x.shape:
        return x
    if 0 in shape:
        return x.builder.full(shape, 0, x.dtype)
    starts = sizes.shape_of(start if i == axis else 0 for i in range(x.rank))
    span = (length - 1) * step + 1
    limits = x.resized(axis, start + (span if step == 1 else x.builder.facts.maximum(span, 0)))
    strides = [step if i == axis else 1 for i in range(x.rank)]
    if sizes.is_static((*starts, *limits, *x.shape)):
        return x.builder.emit(
            "slice",
            [x],
            shape,
            x.dtype,
            start_indices=attributes.array(starts),
            limit_indices=attributes.array(limits),
            strides=attributes.array(strides),
        )
    bounds = [x.builder.vector(entries) for entries in (starts, limits, strides)]
    return x.builder.emit("real_dynamic_slice", [x, *bounds], shape, x.dtype)


def pad(x: Tensor, value: Any, amounts: Mapping[int, tuple[Size, Size, Size]]) -> Tensor:
    """Pads each listed axis by (low, high, interior). Only foreign ops have negative edges."""
    low, high, interior = (
        sizes.shape_of(amounts.get(axis, (0, 0, 0))[part] for axis in range(x.rank))
        for part in range(3)
    )
    if all(amount == 0 for amount in (*low, *high, *interior)):
        return x
    shape = sizes.shape_of(
        size + before + after + (gap and x.builder.facts.maximum(size - 1, 0) * gap)
        for size, before, after, gap in zip(x.shape, low, high, interior, strict=True)
    )
    if 0 in x.shape:
        return x.builder.full(shape, value, x.dtype)
    operands = [x, x.builder.tensor(value, x.dtype)]
    if sizes.is_static((*low, *high, *interior)):
        return x.builder.emit(
            "pad",
            operands,
            shape,
            x.dtype,
            edge_padding_low=attributes.array(low),
            edge_padding_high=attributes.array(high),
            interior_padding=attributes.array(interior),
        )
    operands += [x.builder.vector(entries) for entries in (low, high, interior)]
    return x.builder.emit("dynamic_pad", operands, shape, x.dtype)


def concatenate(parts: Sequence[Tensor], axis: int) -> Tensor:
    parts = [part for part in parts if part.shape[axis] != 0]
    first = parts[0]
    if len(parts) == 1:
        return first
    common = broadcast_shape(part.resized(axis, 1) for part in parts)
    parts = [
        part.assume_shape((*common[:axis], part.shape[axis], *common[axis + 1 :])) for part in parts
    ]
    shape = parts[0].resized(axis, sum(part.shape[axis] for part in parts))
    dimension = attributes.integer(axis)
    return first.builder.emit("concatenate", parts, shape, first.dtype, dimension=dimension)


def reverse(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = [axis for axis in axes if x.shape[axis] != 1]
    if not axes:
        return x
    return x.builder.emit("reverse", [x], x.shape, x.dtype, dimensions=attributes.array(axes))


def identity(combiner: str, dtype: torch.dtype) -> bool | int | float:
    """The value that `combiner` leaves any other unchanged with."""
    if dtype == torch.bool:
        return ON_BOOLEANS.get(combiner, combiner) == "and"
    if combiner in ("add", "multiply"):
        return int(combiner == "multiply")
    if dtype.is_floating_point:
        return -math.inf if combiner == "maximum" else math.inf
    return torch.iinfo(dtype).min if combiner == "maximum" else torch.iinfo(dtype).max


def reduce(combiner: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = list(axes)
    if not axes:
        return x
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    if 0 in x.shape:
        return x.builder.full(shape, identity(combiner, x.dtype), x.dtype)
    return _combine("reduce", combiner, x, shape, dimensions=attributes.array(axes))


def restore(reduced: Tensor, shape: Shape, axes: Sequence[int]) -> Tensor:
    """Broadcasts a reduction over `axes` back to `shape`."""
    return reduced.broadcast(shape, [axis for axis in range(len(shape)) if axis not in axes])


def reduce_window(
    combiner: str,
    x: Tensor,
    shape: Shape,
    window: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[tuple[int, int]],
) -> Tensor:
    """A window over the last `len(window)` axes."""
    outer = x.rank - len(window)
    return _combine(
        "reduce_window",
        combiner,
        x,
        shape,
        window_dimensions=attributes.array([1] * outer + list(window)),
        window_strides=attributes.array([1] * outer + list(strides)),
        window_dilations=attributes.array([1] * outer + list(dilations)),
        padding=attributes.dense([(0, 0)] * outer + list(padding)),
    )


def _combine(name: str, combiner: str, x: Tensor, shape: Shape, **attrs: ir.Attribute) -> Tensor:
    start = x.builder.tensor(identity(combiner, x.dtype), x.dtype)
    result = x.builder.emit(name, [x, start], shape, x.dtype, regions=1, **attrs)
    _write_region(result, [x.dtype] * 2, lambda a, b: elementwise(combiner, a, b))
    return result


def _write_region(
    result: Tensor, dtypes: Sequence[torch.dtype], compute: Callable[..., Tensor]
) -> None:
    """Fills in the function of scalars that the op behind `result` takes."""
    block = result.value.owner.regions[0].blocks.append(
        *(attributes.tensor_type((), dtype) for dtype in dtypes),
        arg_locs=[result.builder.location] * len(dtypes),
    )
    body = result.builder.nested(block)
    scalars = zip(block.arguments, dtypes, strict=True)
    body.create("stablehlo.return", [compute(*(Tensor(body, v, (), t) for v, t in scalars))])


def dot(a: Tensor, b: Tensor, contract: tuple[int, int], batch: int = 0) -> Tensor:
    """Contracts one axis of each; the first `batch` axes of both are batch axes."""
    left, right = contract
    b = b.assume_shape((*a.shape[:batch], *b.resized(right, a.shape[left])[batch:]))
    shape = (
        *(size for axis, size in enumerate(a.shape) if axis != left),
        *(size for axis, size in enumerate(b.shape) if axis != right and axis >= batch),
    )
    if a.shape[left] == 0:
        return a.builder.full(shape, 0, a.dtype)
    numbers = stablehlo.DotDimensionNumbers.get(
        lhs_batching_dimensions=list(range(batch)),
        rhs_batching_dimensions=list(range(batch)),
        lhs_contracting_dimensions=[left],
        rhs_contracting_dimensions=[right],
    )
    return a.builder.emit("dot_general", [a, b], shape, a.dtype, dot_dimension_numbers=numbers)


def _index_vectors(indices: Mapping[int, Tensor]) -> tuple[Shape, Tensor]:
    """The shape that the indices broadcast to, and all of them stacked along a last axis."""
    batch = broadcast_shape(index.shape for index in indices.values())
    if len(indices) == 1:
        return batch, next(iter(indices.values()))
    columns = [
        index.to(torch.int64).broadcast((*batch, 1), range(len(batch) - index.rank, len(batch)))
        for index in (indices[axis] for axis in sorted(indices))
    ]
    return batch, concatenate(columns, len(batch))


def indexed_shape(x: Tensor, indices: Mapping[int, Tensor], position: int) -> Shape:
    """The shape of what `gather` reads and `scatter` writes."""
    batch = broadcast_shape(index.shape for index in indices.values())
    kept = [size for axis, size in enumerate(x.shape) if axis not in indices]
    return (*kept[:position], *batch, *kept[position:])


def gather(x: Tensor, indices: Mapping[int, Tensor], position: int) -> Tensor:
    """Indexes some axes with in-range indices that broadcast together.

    The indices' shape stands at `position` among the axes that are left.
    """
    axes, shape = sorted(indices), indexed_shape(x, indices, position)
    if 0 in x.shape or 0 in shape:
        return x.builder.full(shape, 0, x.dtype)
    batch, starts = _index_vectors(indices)
    numbers = stablehlo.GatherDimensionNumbers.get(
        offset_dims=[*range(position), *range(position + len(batch), len(shape))],
        collapsed_slice_dims=axes,
        operand_batching_dims=[],
        start_indices_batching_dims=[],
        start_index_map=axes,
        index_vector_dim=len(batch),
    )
    window = [1 if axis in indices else size for axis, size in enumerate(x.shape)]
    if sizes.is_static(window):
        static = attributes.array(window)
        return x.builder.emit(
            "gather", [x, starts], shape, x.dtype, dimension_numbers=numbers, slice_sizes=static
        )
    operands = [x, starts, x.builder.vector(window)]
    return x.builder.emit("dynamic_gather", operands, shape, x.dtype, dimension_numbers=numbers)


def take(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return gather(x, {axis: index}, axis)


class Write(NamedTuple):
    """The arguments of `scatter`, or without a `position` those of `dynamic_update_slice`."""

    target: ir.Value
    update: Tensor
    starts: Mapping[int, Any]
    position: int | None = None
    combiner: str | None = None
    in_bounds: bool = False


def scatter(
    x: Tensor,
    indices: Mapping[int, Tensor],
    position: int,
    updates: Tensor,
    combiner: str | None = None,
    *,
    in_bounds: bool = False,
    is_sorted: bool = False,
) -> Tensor:
    """Writes `updates` where `gather` would read, or combines them with what is there.

    Updates apply in row-major order. One whose index is out of range is dropped. If checks
    have found all `in_bounds`, a contiguous block is printed as a `dynamic_update_slice`.
    """
    axes, shape = sorted(indices), indexed_shape(x, indices, position)
    if 0 in x.shape or 0 in shape:
        return x
    batch, starts = _index_vectors(indices)
    numbers = stablehlo.ScatterDimensionNumbers.get(
        update_window_dims=[*range(position), *range(position + len(batch), len(shape))],
        inserted_window_dims=axes,
        input_batching_dims=[],
        scatter_indices_batching_dims=[],
        scattered_dims_to_operand_dims=axes,
        index_vector_dim=len(batch),
    )
    operands = [x, starts, updates.to(x.dtype).broadcast(shape)]
    result = x.builder.emit(
        "scatter", operands, x.shape, x.dtype, regions=1, scatter_dimension_numbers=numbers
    )
    _write_region(
        result, [x.dtype] * 2, lambda old, new: elementwise(combiner, old, new) if combiner else new
    )
    if is_sorted:
        result.value.owner.attributes["indices_are_sorted"] = ir.BoolAttr.get(True)
    if in_bounds:
        result.value.owner.attributes[kinds.IN_BOUNDS] = ir.UnitAttr.get()
    write = Write(x.value, operands[-1], indices, position, combiner, in_bounds)
    x.builder.writes[result.value] = write
    return result


def along(index: Tensor, axis: int) -> dict[int, Tensor]:
    """Indices for every axis: `index` for `axis`, and an element's own position for the others."""
    return {i: index if i == axis else positions(index, i) for i in range(index.rank)}


def positions(like: Tensor, axis: int) -> Tensor:
    """Each element's position along `axis`."""
    return like.builder.iota(like.shape[axis]).broadcast(like.shape, [axis])


def take_along(x: Tensor, axis: int, index: Tensor) -> Tensor:
    return gather(x, along(index, axis), 0)


def _offsets(x: Tensor, starts: Mapping[int, Any]) -> list[Tensor]:
    return [x.builder.tensor(starts.get(axis, 0), torch.int64) for axis in range(x.rank)]


def dynamic_slice(x: Tensor, starts: Mapping[int, Any], shape: Iterable[Size]) -> Tensor:
    """The block of `shape` at `starts`: sizes or 0-d tensors, 0 for an axis that is not listed.

    The caller knows the block to be in bounds.
    """
    shape = sizes.shape_of(shape)
    if 0 in shape:
        return x.builder.full(shape, 0, x.dtype)
    if not x.rank:
        return x
    offsets = _offsets(x, starts)
    if sizes.is_static(shape):
        static = attributes.array(shape)
        return x.builder.emit("dynamic_slice", [x, *offsets], shape, x.dtype, slice_sizes=static)
    ends = [offset + size for offset, size in zip(offsets, shape, strict=True)]
    bounds = [concatenate([one.reshape([1]) for one in edge], 0) for edge in (offsets, ends)]
    operands = [x, *bounds, x.builder.vector([1] * x.rank)]
    return x.builder.emit("real_dynamic_slice", operands, shape, x.dtype)


def dynamic_update_slice(x: Tensor, update: Tensor, starts: Mapping[int, Any]) -> Tensor:
    """`x` with `update` in place of the block that `dynamic_slice` reads at `starts`."""
    if 0 in update.shape:
        return x
    operands = [x, update.to(x.dtype), *_offsets(x, starts)]
    result = x.builder.emit("dynamic_update_slice", operands, x.shape, x.dtype)
    if not any(isinstance(start, Tensor) for start in starts.values()):  # Those may be clamped.
        x.builder.writes[result.value] = Write(x.value, update, starts)
    return result


def sort(operands: Sequence[Tensor], axis: int, precedes: Callable[..., Tensor]) -> list[Tensor]:
    """Reorders tensors of one shape together, and keeps the order of ties.

    `precedes` takes the two elements to compare from the first tensor, then from the second...
    """
    first = operands[0]
    if 0 in first.shape or first.shape[axis] == 1:
        return list(operands)
    operands = [operand.assume_shape(first.shape) for operand in operands]
    operation = first.builder.create(
        "stablehlo.sort",
        operands,
        [operand.value.type for operand in operands],
        regions=1,
        dimension=attributes.integer(axis),
        is_stable=ir.BoolAttr.get(True),
    )
    results = [
        Tensor(first.builder, value, first.shape, operand.dtype)
        for value, operand in zip(operation.results, operands, strict=True)
    ]
    _write_region(results[0], [operand.dtype for operand in operands for _ in "ab"], precedes)
    return results


def is_less(a: Tensor, b: Tensor) -> Tensor:
    """The order in which eager sorts: NaN comes after every number."""
    return (a < b) | (a.eq(a) & b.ne(b)) if a.dtype.is_floating_point else a < b


def sort_with_positions(x: Tensor, axis: int, *, descending: bool = False) -> list[Tensor]:
    """What a stable `torch.sort` gives: the values, and where each came from."""
    return sort(
        [x, positions(x, axis)],
        axis,
        lambda a, b, *_: is_less(b, a) if descending else is_less(a, b),
    )
