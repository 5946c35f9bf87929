"""Ops that write at positions held in tensors. Of two writes to one element, the last wins."""

from collections.abc import Mapping
from typing import Any

import torch

from lowering.importer.rules.arithmetic import scaled
from lowering.importer.rules.indexing import (
    at_least_1d,
    checked,
    checked_for,
    elementwise_indices,
    flat,
)
from lowering.stablehlo import hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, floor_divide

# By the names that PyTorch's `reduce` arguments use.
COMBINERS = {
    **dict.fromkeys(("sum", "add", "mean"), "add"),
    **dict.fromkeys(("prod", "multiply"), "multiply"),
    **dict.fromkeys(("amax", "max"), "maximum"),
    **dict.fromkeys(("amin", "min"), "minimum"),
}


def _write(
    x: Tensor,
    indices: Mapping[int, Tensor],
    position: int,
    source: Tensor,
    reduce: str | None,
    include_self: bool,
    total_dtype: torch.dtype,
) -> Tensor:
    """Some of eager's kernels round 16-bit floats after each update, and others at the end."""
    if reduce is None:
        return hlo.scatter(x, indices, position, source, in_bounds=True)

    def start_from(x: Tensor, value: Any) -> Tensor:
        if include_self:
            return x
        return hlo.scatter(x, indices, position, x.builder.tensor(value, x.dtype))

    combiner = COMBINERS[reduce]
    # Any of the values can start an extreme, and unlike int64's limits it fits where they do.
    is_extreme = combiner in ("minimum", "maximum") and total_dtype == torch.int64
    start = start_from(
        x.to(total_dtype), source if is_extreme else hlo.identity(combiner, total_dtype)
    )
    total = hlo.scatter(start, indices, position, source, combiner).to(x.dtype)
    if reduce != "mean":
        return total
    counts = start_from(x.builder.full(x.shape, 1, torch.int64), 0)
    counts = hlo.scatter(counts, indices, position, x.builder.tensor(1, torch.int64), "add")
    if x.dtype.is_floating_point:
        return total / counts.to(x.dtype)
    return floor_divide(total.to(torch.int64), counts)


@rule("scatter.src", "scatter.value", "scatter.reduce", "scatter.value_reduce")
@rule("scatter_reduce.two")
def scatter(
    op: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Tensor:
    if 0 in index.shape:
        return x
    x, index = at_least_1d(x), at_least_1d(index)
    source = op.builder.tensor(source, x.dtype)
    for axis, size in enumerate(index.shape[: source.rank]):
        op.builder.facts.require(size <= source.shape[axis])
        source = hlo.narrow(source, axis, 0, size)
    indices = elementwise_indices(op, x, x.axis(dim), index)
    return _write(x, indices, 0, source, reduce, include_self, op.math_dtype).reshape(op.shape)


@rule("scatter_add")
def scatter_add(op: Call, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(op, x, dim, index, source, "sum")


@rule("index_copy", "index_reduce", "index_fill.int_Scalar", "index_fill.int_Tensor")
def write_slices(
    op: Call,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
    total_dtype: torch.dtype | None = None,
) -> Tensor:
    x, axis = at_least_1d(x), x.axis(dim)
    # Of these ops, eager lets only index_fill count from the end.
    index = checked_for(op, at_least_1d(index), x, axis, wraps="fill" in op.name)
    source = op.builder.tensor(source, x.dtype)
    result = _write(x, {axis: index}, axis, source, reduce, include_self, total_dtype or x.dtype)
    return result.reshape(op.shape)


@rule("index_add")
def index_add(op: Call, x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    # Where eager hands the call to scatter_add.
    is_scatter = x.rank > 1 and x.axis(dim) in (0, x.rank - 1) and index.dtype == torch.int64
    dtype = op.math_dtype if is_scatter and alpha == 1 else None
    return write_slices(op, x, dim, index, scaled(source, alpha), "sum", total_dtype=dtype)


@rule("put")
def put(op: Call, x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    x, index = flat(x), flat(index)
    indices = {0: checked(op, index, x.shape[0], "the flattened tensor", wraps=True)}
    combiner = "add" if accumulate else None
    return hlo.scatter(x, indices, 0, source.reshape(index.shape), combiner).reshape(op.shape)
