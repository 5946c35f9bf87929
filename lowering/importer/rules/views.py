"""Ops that rearrange a tensor without changing its elements."""

from typing import Any

import sympy
import torch

from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, elementwise

_OTHER_RANK = "the result's rank is fixed, so name only static dimensions in squeeze"
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_AXES_ROLLED_AT_ONCE = 3


@rule("view", "_unsafe_view", "unsqueeze")
def reshape(op: Call, x: Tensor, *_: Any) -> Tensor:
    return x.reshape(op.shape)


@rule("squeeze", "squeeze.dim", "squeeze.dims")
def squeeze(op: Call, x: Tensor, dim: Any = None) -> Tensor:
    for axis in x.axes(dim):
        if not isinstance(x.shape[axis], int):
            # At size 1 eager would drop this axis too.
            op.require(sympy.Ne(x.shape[axis], 1), f"dimension {axis} has size 1; {_OTHER_RANK}")
    return x.reshape(op.shape)


@rule("permute")
def permute(op: Call, x: Tensor, dims: list[int]) -> Tensor:
    return x.transpose(x.axis(dim) for dim in dims)


@rule("transpose.int", "t")
def transpose(op: Call, x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.transpose(swap.get(axis, axis) for axis in range(x.rank))


@rule("expand")
def expand(op: Call, x: Tensor, *_: Any) -> Tensor:
    return x.broadcast(op.shape)


@rule("prims::broadcast_in_dim")
def broadcast(op: Call, x: Tensor, _shape: Any, dims: list[int]) -> Tensor:
    return x.broadcast(op.shape, dims)


@rule("repeat")
def repeat(op: Call, x: Tensor, counts: list[Size]) -> Tensor:
    added = len(counts) - x.rank
    tiled, dims = list(counts[:added]), []
    for count, size in zip(counts[added:], x.shape, strict=True):
        tiled += [count * size] if count == 1 or size == 1 else [count, size]
        dims.append(len(tiled) - 1)
    return x.broadcast(tiled, dims).reshape(op.shape)


@rule("flip")
def flip(op: Call, x: Tensor, dims: list[int]) -> Tensor:
    return hlo.reverse(x, x.axes(dims) if dims else [])


@rule("roll")
def roll(op: Call, x: Tensor, shifts: list[Size], dims: list[int]) -> Tensor:
    if 0 in x.shape or x.rank == 0:
        return x
    if not dims:
        return _rolled(x.reshape((sizes.product(x.shape),)), [(0, shifts[0])]).reshape(op.shape)
    moves = list(zip(map(x.axis, dims), shifts, strict=True))
    # Each axis doubles the number of pieces.
    for first in range(0, len(moves), _AXES_ROLLED_AT_ONCE):
        x = _rolled(x, moves[first : first + _AXES_ROLLED_AT_ONCE])
    return x


def _rolled(x: Tensor, moves: list[tuple[int, Size]]) -> Tensor:
    """As concatenations that each feed only the next, and so can be written in one pass."""
    if not moves:
        return x
    (axis, shift), *others = moves
    size = x.shape[axis]
    if axis in dict(others):
        return _rolled(_rolled(x, moves[:1]), others)
    tail = sizes.modulo(shift, x.builder.facts.maximum(size, 1))
    parts = hlo.narrow(x, axis, size - tail, tail), hlo.narrow(x, axis, 0, size - tail)
    kept = [_rolled(part, others) for part in parts if part.shape[axis] != 0]
    return hlo.concatenate(kept, axis).assume_shape(x.shape)


@rule("view.dtype", "view_copy.dtype")
def reinterpret(op: Call, x: Tensor, *_: Any) -> Tensor:
    """Elements of another width split or join along the last axis, lowest bits first."""
    before, after = x.dtype.itemsize, op.dtype.itemsize
    bits = _bitcast(x, _INTEGERS[before])
    if before > after:
        shifts = op.builder.iota(before // after, bits.dtype) * (8 * after)
        parts = bits.broadcast((*x.shape, before // after), range(x.rank))
        bits = elementwise("shift_right_logical", parts, shifts)
    elif before < after:
        parts = bits.reshape((*op.shape, after // before)).to(_INTEGERS[after])
        shifts = op.builder.iota(after // before, parts.dtype) * (8 * before)
        parts = elementwise("shift_left", parts & (256**before - 1), shifts)
        bits = hlo.reduce("add", parts, [x.rank])
    return _bitcast(bits.to(_INTEGERS[after]).reshape(op.shape), op.dtype)


def _bitcast(x: Tensor, dtype: torch.dtype) -> Tensor:
    if x.dtype.is_floating_point or dtype.is_floating_point:
        return x.builder.emit("bitcast_convert", [x], x.shape, dtype)
    return x.to(dtype)
