"""Index values for the sizes and offsets that StableHLO keeps in attributes or tensors."""

from collections.abc import Iterable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith, tensor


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


def dynamic_dims(op: ir.Operation) -> Sequence[int]:
    result = op.result.type
    return [dim for dim in range(result.rank) if result.is_dynamic_dim(dim)]
