"""Views that step through a tensor: windows, diagonals and explicit strides."""

from typing import Any

import sympy
import torch

from lowering.capture.functional.layouts import memory_order
from lowering.importer.rules.indexing import flat
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor

_CONTIGUOUS_FORMAT = 0  # As torch-mlir numbers it.


@rule("unfold")
def unfold(op: Call, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    if not x.rank:
        return x.reshape(op.shape)
    axis = x.axis(dim)
    windows = (op.shape[axis], size)
    starts = (op.builder.iota(windows[0]) * step).broadcast(windows, [0])
    result = hlo.take(x, axis, starts + op.builder.iota(size))
    return result.transpose([*range(axis + 1), *range(axis + 2, result.rank), axis + 1])


def _diagonal(x: Tensor, length: Size, offset: int, dim1: int, dim2: int) -> dict[int, Tensor]:
    steps = x.builder.iota(length)
    return {x.axis(dim1): steps + max(-offset, 0), x.axis(dim2): steps + max(offset, 0)}


@rule("diagonal")
def diagonal(op: Call, x: Tensor, *which: Any) -> Tensor:
    return hlo.gather(x, _diagonal(x, op.shape[-1], *which), x.rank - 2)


@rule("diagonal_scatter")
def diagonal_scatter(
    op: Call, x: Tensor, source: Tensor, offset: int, dim1: int, dim2: int
) -> Tensor:
    facts, length = op.builder.facts, source.shape[-1]
    room = facts.minimum(x.shape[dim1] + min(offset, 0), x.shape[dim2] - max(offset, 0))
    op.require(sympy.Eq(length, facts.maximum(room, 0)), "the source must fill the diagonal")
    return hlo.scatter(x, _diagonal(x, length, offset, dim1, dim2), x.rank - 2, source)


def _order(op: Call) -> list[int]:
    order = memory_order(op.example)
    if order is None:
        raise Refusal("its input has gaps or overlaps in memory", "call .contiguous() on it first")
    return order


def _addresses(op: Call, x: Tensor, shape: Shape, strides: Shape, offset: Size | None) -> Tensor:
    """Where each element of a view lies in the memory of `x`."""
    start = 0 if offset is None else sizes.of(offset - sizes.of(op.example.storage_offset()))
    last = start + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    for is_inside in (start >= 0, last < sizes.product(x.shape)):
        if sizes.of(is_inside) is False:
            raise Refusal("it reaches memory outside its input", "pass the whole tensor in")
        op.builder.facts.require(is_inside)
    addresses = op.builder.full(shape, start, torch.int64)
    for axis, stride in enumerate(strides):
        addresses = addresses + hlo.positions(addresses, axis) * stride
    return addresses


@rule("as_strided_copy")
def as_strided(op: Call, x: Tensor, _shape: Any, strides: Shape, offset: Size | None) -> Tensor:
    return hlo.take(flat(x.transpose(_order(op))), 0, _addresses(op, x, op.shape, strides, offset))


@rule("as_strided_scatter")
def as_strided_scatter(
    op: Call, x: Tensor, source: Tensor, _shape: Any, strides: Shape, offset: Size | None
) -> Tensor:
    if 0 in source.shape:
        return x
    order = _order(op)
    memory = x.transpose(order)
    written = hlo.scatter(
        flat(memory), {0: _addresses(op, x, source.shape, strides, offset)}, 0, source
    )
    return written.reshape(memory.shape).transpose(order.index(axis) for axis in range(x.rank))


@rule("resize")
def resize(op: Call, x: Tensor, _shape: Any, memory_format: Any) -> Tensor:
    """Keeps the memory that is there. What eager leaves uninitialised is zero."""
    if memory_format not in (None, _CONTIGUOUS_FORMAT):
        raise Refusal("only the contiguous memory format is supported", "leave memory_format out")
    memory, count = flat(x.transpose(_order(op))), sizes.product(op.shape)
    added = op.builder.facts.maximum(count - memory.shape[0], 0)
    return hlo.narrow(hlo.pad(memory, 0, {0: (0, added, 0)}), 0, 0, count).reshape(op.shape)
