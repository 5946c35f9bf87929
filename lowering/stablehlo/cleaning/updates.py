"""Writes each update of one contiguous block as a `dynamic_update_slice`."""

from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks, kinds
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.folding import Constants

_Start: TypeAlias = int | ir.Value
# The tensor that is written to, the new block, and where that starts.
_Update = tuple[ir.Value, ir.Value, Sequence[_Start]]


def as_update(kind: str, op: ir.Operation, constants: Constants) -> ir.Operation | None:
    """An op with the same result, which is written before `op`."""
    if kind not in _FINDERS:
        return None
    with ir.InsertionPoint(op), op.location:
        found = _FINDERS[kind](op, constants)
        if found is None or found[0].type != op.result.type:
            return None
        target, block, starts = _through_window(*found, constants)
        name = "stablehlo.dynamic_update_slice"
        return ir.Operation.create(name, [target.type], [target, block, *_scalars(starts)])


def _scalars(starts: Sequence[_Start]) -> list[ir.Value]:
    """Of one type, which is i64 only if a start is, since the target may lack that."""
    dtypes = {attributes.dtype_of(start) for start in starts if not isinstance(start, int)}
    dtype = torch.int64 if torch.int64 in dtypes else torch.int32
    where = ir.Location.current, ir.InsertionPoint.current
    return [
        blocks.constant(attributes.splat(start, (), dtype), *where)
        if isinstance(start, int)
        else _retyped("convert", start, attributes.tensor_type((), dtype))
        for start in starts
    ]


def _retyped(kind: str, x: ir.Value, type_: ir.Type) -> ir.Value:
    return x if x.type == type_ else ir.Operation.create(f"stablehlo.{kind}", [type_], [x]).result


def _reshaped(x: ir.Value, shape: Sequence[int]) -> ir.Value:
    kind, op = kinds.producer(x)
    source = op.operands[0] if kind == "reshape" else x
    return _retyped("reshape", source, ir.RankedTensorType.get(list(shape), x.type.element_type))


def _window_of(x: ir.Value) -> tuple[ir.Value, list[int]] | None:
    """The tensor that `x` is a block of, and where it starts."""
    kind, op = kinds.producer(x)
    if kind != "slice" or any(stride != 1 for stride in op.attributes["strides"]):
        return None
    return op.operands[0], list(op.attributes["start_indices"])


def _from_pieces(op: ir.Operation, _: Constants) -> _Update | None:
    """What is before the block, the block, and what is after it, all written for one node."""
    axis, shape = op.attributes["dimension"].value, op.result.type.shape
    targets, others, starts = set(), [], [0] * len(shape)
    for part in op.operands:
        window = _window_of(part)
        if window and window[1] == starts and part.location == op.location:
            targets.add(window[0])
        else:
            others.append((part, list(starts)))
        starts[axis] += part.type.shape[axis]
    is_one = len(targets) == len(others) == 1 and op.result.type.has_static_shape
    return (targets.pop(), *others[0]) if is_one else None


def _from_mask(op: ir.Operation, constants: Constants) -> _Update | None:
    """With dynamic sizes, the rules choose between the padded block and the old tensor."""
    mask, padded, target = op.operands
    kind, pad = kinds.producer(padded)
    if kind not in ("pad", "dynamic_pad") or padded.location != op.location:
        return None
    spreading, spread = kinds.producer(mask)
    is_spread = spreading in ("broadcast_in_dim", "dynamic_broadcast_in_dim")
    axes = list(spread.attributes["broadcast_dimensions"]) if is_spread else [0]
    mask_kind, mask_pad = kinds.producer(spread.operands[0] if is_spread else mask)
    if mask_kind != kind or [constants.number(x) for x in mask_pad.operands[:2]] != [True, False]:
        return None
    amounts, of_mask = _amounts(pad, constants), _amounts(mask_pad, constants)
    if amounts is None or of_mask is None or len(axes) != 1:
        return None
    none: list[_Start] = [0, 0, 0]
    if amounts != [of_mask[0] if axis in axes else none for axis in range(len(amounts))]:
        return None
    is_block = all(gap == 0 and not _is_negative(low, high) for low, high, gap in amounts)
    return (target, pad.operands[0], [low for low, *_ in amounts]) if is_block else None


def _is_negative(*amounts: _Start) -> bool:
    return any(isinstance(amount, int) and amount < 0 for amount in amounts)


def _amounts(pad: ir.Operation, constants: Constants) -> list[list[_Start]] | None:
    """For each axis: low, high and interior."""
    lists = [_entries(x, constants) for x in kinds.size_operands(pad)]
    lists = lists or [list(pad.attributes[name]) for name in kinds.PADDING]
    is_known = all(len(entries) == pad.result.type.rank for entries in lists)
    return list(map(list, zip(*lists, strict=True))) if is_known else None


def _entries(vector: ir.Value, constants: Constants) -> list[_Start]:
    """Leaves out those that are neither numbers nor scalars."""
    if (known := constants.of(vector)) is not None:
        return known.tolist()
    kind, op = kinds.producer(vector)
    if kind == "concatenate":
        return [entry for part in op.operands for entry in _entries(part, constants)]
    return [op.operands[0]] if kind == "reshape" and not op.operands[0].type.rank else []


def _from_scatter(op: ir.Operation, constants: Constants) -> _Update | None:
    is_checked = kinds.IN_BOUNDS in op.attributes
    if is_checked:
        del op.attributes[kinds.IN_BOUNDS]
    target, indices, updates = op.operands
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    axes, window = numbers.scattered_dims_to_operand_dims, numbers.update_window_dims
    is_plain = axes == numbers.inserted_window_dims and not numbers.input_batching_dims
    is_last = numbers.index_vector_dim == indices.type.rank - (len(axes) > 1)
    if not (is_plain and is_last and blocks.overwrites(op) and indices.type.has_static_shape):
        return None
    runs = _runs(indices, len(axes), constants, is_checked)
    if runs is None:
        return None
    rank, given = target.type.rank, updates.type.shape
    batch = [axis for axis in range(len(given)) if axis not in window]
    # For each axis of the target, the axis of the updates that runs along it, if there is one.
    sources = dict(zip((axis for axis in range(rank) if axis not in axes), window, strict=True))
    sources |= {
        axis: batch[along] for axis, (_, along) in zip(axes, runs, strict=True) if along >= 0
    }
    shape = [given[sources[axis]] if axis in sources else 1 for axis in range(rank)]
    starts = dict(zip(axes, (start for start, _ in runs), strict=True))
    for axis, start in starts.items():
        if not is_checked and not 0 <= start <= target.type.shape[axis] - shape[axis]:
            return None
    block = _arranged(updates, [sources[axis] for axis in sorted(sources)], shape)
    return None if block is None else (target, block, [starts.get(i, 0) for i in range(rank)])


def _arranged(x: ir.Value, order: Sequence[int], shape: list[int]) -> ir.Value | None:
    """With its axes in this order, and this shape. The others have size 1."""
    given = x.type.shape
    long = [axis for axis in order if given[axis] != 1]
    if long != sorted(long):
        order = [*order, *(axis for axis in range(len(given)) if axis not in order)]
        type_ = ir.RankedTensorType.get([given[axis] for axis in order], x.type.element_type)
        how = {"permutation": attributes.array(order)}
        x = ir.Operation.create("stablehlo.transpose", [type_], [x], how).result
    if x.type.has_static_shape:
        return _reshaped(x, shape)
    return x if x.type.shape == shape else None


def _runs(
    indices: ir.Value, count: int, constants: Constants, is_checked: bool
) -> list[tuple[_Start, int]] | None:
    """For each indexed axis, the first index, and the axis along which it counts up, or -1."""
    shape = indices.type.shape[: indices.type.rank - (count > 1)]
    kind, op = kinds.producer(indices)
    if (known := constants.of(indices)) is not None and known.numel():
        runs = [_run(column) for column in (known.unbind(-1) if count > 1 else [known])]
    elif is_checked and (count == 1 or (kind == "concatenate" and len(op.operands) == count)):
        columns = [_reshaped(x, shape) for x in op.operands] if count > 1 else [indices]
        runs = [_any_run(column, constants) for column in columns]
    else:
        return None
    found = [run for run in runs if run is not None]
    long = [axis for axis, size in enumerate(shape) if size != 1]
    is_block = sorted(along for _, along in found if along >= 0) == long
    return found if len(found) == count and is_block else None


def _any_run(column: ir.Value, constants: Constants) -> tuple[_Start, int] | None:
    if (known := constants.of(column)) is not None:
        return _run(known)
    if all(size == 1 for size in column.type.shape):
        return _reshaped(column, ()), -1
    return _moving_run(column, constants)


def _run(column: torch.Tensor) -> tuple[_Start, int] | None:
    offsets = column.long() - (first := int(column[(0,) * column.dim()]))
    if not offsets.any():
        return first, -1
    for axis, size in enumerate(column.shape):
        if (offsets.movedim(axis, -1) == torch.arange(size)).all():
            return first, axis
    return None


def _moving_run(indices: ir.Value, constants: Constants) -> tuple[_Start, int] | None:
    """A scalar that is known at run time, plus a constant run."""
    kind, op = kinds.producer(indices)
    if kind != "add":
        return None
    for steps, offset in (op.operands, reversed(op.operands)):
        known, (spreading, spread) = constants.of(steps), kinds.producer(offset)
        if known is None or spreading != "broadcast_in_dim" or (run := _run(known)) is None:
            continue
        if all(size == 1 for size in spread.operands[0].type.shape):
            start = _reshaped(spread.operands[0], ())
            return _sum(start, run[0]), run[1]
    return None


def _sum(a: _Start, b: _Start) -> _Start:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if 0 in (a, b):
        return b if a == 0 else a
    operands = _scalars([a, b])
    return ir.Operation.create("stablehlo.add", [operands[0].type], operands).result


def _through_window(
    target: ir.Value, block: ir.Value, starts: Sequence[_Start], constants: Constants
) -> _Update:
    """An update of a block of `target` that goes back to where it came from is one of `target`."""
    kind, inner = kinds.producer(_unreshaped(block))
    if kind != "dynamic_update_slice":
        return target, block, starts
    old, new, *offsets = inner.operands
    shape, numbers = block.type.shape, list(map(constants.number, offsets))
    is_same = _window_of(_unreshaped(old)) == (target, list(starts))
    if not is_same or _unreshaped(old).type != block.type or not new.type.has_static_shape:
        return target, block, starts
    # Selections drop axes of size 1, and nothing else may have changed.
    outer = [axis for axis, size in enumerate(shape) if size != 1]
    kept = [axis for axis, size in enumerate(old.type.shape) if size != 1]
    if [shape[axis] for axis in outer] != [old.type.shape[axis] for axis in kept]:
        return target, block, starts
    moved, sizes = list(starts), [1] * len(shape)
    for axis, own in zip(outer, kept, strict=True):
        sizes[axis] = new.type.shape[own]
        if (number := numbers[own]) is None:
            if sizes[axis] != shape[axis]:  # It may be clamped to the window.
                return target, block, starts
        else:
            moved[axis] = _sum(moved[axis], min(max(int(number), 0), shape[axis] - sizes[axis]))
    return target, _reshaped(new, sizes), moved


def _unreshaped(x: ir.Value) -> ir.Value:
    kind, op = kinds.producer(x)
    return op.operands[0] if kind == "reshape" else x


_FINDERS = {"concatenate": _from_pieces, "scatter": _from_scatter, "select": _from_mask}
