"""Matrix products."""

from typing import Any

from lowering.importer.rules.arithmetic import scaled
from lowering.importer.rules.indexing import require_elements
from lowering.stablehlo import hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, broadcast_shape


@rule("linear")
def linear(op: Call, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    x, weight = x.to(op.math_dtype), weight.to(op.math_dtype)
    product = hlo.dot(x, weight, (x.rank - 1, weight.rank - 1))
    return product if bias is None else product + bias.to(op.math_dtype)


@rule("matmul", "mm", "bmm", "mv", "dot", "_int_mm")
def matmul(op: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = a.to(op.math_dtype), b.to(op.math_dtype)
    if b.rank <= 2 or a.rank == 1:
        return hlo.dot(a, b, (a.rank - 1, max(b.rank - 2, 0)))
    batch = broadcast_shape([a.shape[:-2], b.shape[:-2]])
    a, b = (x.broadcast((*batch, *x.shape[-2:])) for x in (a, b))
    return hlo.dot(a, b, (len(batch) + 1, len(batch)), len(batch))


@rule("addmm", "baddbmm", "addmv")
def add_product(op: Call, addend: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor:
    if "addmv" in op.name and addend.shape != op.shape:
        # Eager's result would have the addend's shape.
        require_elements(op, a, (axis for axis in (0, 1) if a.shape[axis] != 0))
    product = scaled(matmul(op, a, b), alpha)
    # With beta = 0 eager ignores the addend, NaNs included.
    return product if beta == 0 else product + scaled(addend.to(op.math_dtype), beta)
