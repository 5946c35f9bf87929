"""Grouped matrix products, as in a mixture of experts: each run of rows has its own weight."""

from typing import Any

import torch

from lowering.stablehlo import hlo
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.tensor import Tensor


@rule("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_product(
    op: Call, x: Tensor, weights: Tensor, ends: Tensor | None, bias: Any = None, _dtype: Any = None
) -> Tensor:
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise Refusal("only a matrix with offsets into its rows is supported", "use torch.bmm")
    groups, (rows, width) = weights.shape[0], x.shape
    if not isinstance(groups, int):
        raise Refusal("the number of groups is dynamic", "make that size static")
    builder, x, ends = op.builder, x.to(op.math_dtype), ends.to(torch.int64)
    result = builder.full(op.shape, 0, op.math_dtype)
    start = builder.tensor(0, torch.int64)
    for group in range(groups):
        given = _item(ends, group)
        end = given.maximum(start).minimum(rows)
        op.check(given.eq(end), "the offsets must not decrease, or pass the number of rows")
        run = hlo.dynamic_slice(x, {0: start}, (builder.size_from(end - start), width))
        product = hlo.dot(run, _item(weights, group).to(op.math_dtype), (1, 0))
        result, start = hlo.dynamic_update_slice(result, product, {0: start}), end
    return result


def _item(x: Tensor, index: int) -> Tensor:
    return hlo.narrow(x, 0, index, 1).reshape(x.shape[1:])
