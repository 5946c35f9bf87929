"""Rotary position embeddings."""

from lowering.capture.own_ops import ROTARY
from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor


@rule(ROTARY.name())
def rotary(op: Call, x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    def product(a: Tensor, table: Tensor) -> Tensor:
        return (a.to(op.math_dtype) * table.to(op.math_dtype)).to(op.dtype).to(op.math_dtype)

    *outer, width = x.shape
    half = sizes.floor_divide(width, 2)
    pairs, length = (x.reshape((*outer, half, 2)), 1) if interleaved else (x, half)
    axis = pairs.rank - 1
    first, second = (hlo.narrow(pairs, axis, start, length) for start in (0, length))
    turned = hlo.concatenate([-second, first], axis).reshape(x.shape)
    return product(x, cos) + product(turned, sin)
