"""Index values for the sizes and offsets that StableHLO keeps in attributes or tensors."""

from collections.abc import Iterable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith, tensor

from lowering.stablehlo import blocks


def constant(value: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), value)


def constants(values: Iterable[int]) -> list[ir.Value]:
    return [constant(value) for value in values]


def entries(vector: ir.Value) -> list[ir.Value]:
    """The elements of a 1-D tensor of integers."""
    return [
        arith.index_cast(ir.IndexType.get(), tensor.extract(vector, [position]))
        for position in constants(range(vector.type.shape[0]))
    ]


def size(value: ir.Value, dim: int) -> ir.Value:
    if value.type.is_dynamic_dim(dim):
        return tensor.dim(value, constant(dim))
    return constant(value.type.shape[dim])


def shape(value: ir.Value) -> list[ir.Value]:
    return [size(value, dim) for dim in range(value.type.rank)]


def dynamic_sizes(value: ir.Value) -> list[ir.Value]:
    return [size(value, dim) for dim in blocks.dynamic_axes(value)]


def clamp_starts(
    offsets: Iterable[ir.Value], source: ir.Value, window: Sequence[ir.Value]
) -> list[ir.Value]:
    """Reads 0-d tensors, and moves a window that would leave `source` back inside it."""
    starts = []
    for offset, extent, length in zip(offsets, shape(source), window, strict=True):
        start = arith.index_cast(ir.IndexType.get(), tensor.extract(offset, []))
        starts.append(arith.maxsi(arith.minsi(start, arith.subi(extent, length)), constant(0)))
    return starts
