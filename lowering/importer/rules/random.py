"""Uniform numbers from a counter-based generator, in 32-bit integer ops that every target has."""

import math
from typing import Any

import torch

from lowering.capture.decompositions.random import UNIFORM
from lowering.stablehlo import sizes
from lowering.stablehlo.numerics.random_bits import halves, threefry
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, elementwise

_WORD = 32


@rule(UNIFORM.name())
def uniform(op: Call, seed: Tensor, calls: Tensor, stream: int, *_: Any) -> Tensor:
    """docs/training.md gives the formula, which saved programs rely on."""
    builder, count = op.builder, sizes.product(op.shape)
    zero = builder.tensor(0, torch.uint32)
    key = threefry(halves(seed.to(torch.uint64)), halves(calls.to(torch.uint64)))
    key = threefry(key, [zero + stream, zero])
    if isinstance(count, int) and count < 2 ** (_WORD - 1):
        position = [builder.iota(count, torch.int32).to(torch.uint32), zero]
    else:
        position = halves(builder.iota(count).to(torch.uint64))
    first, second = threefry(key, position)
    digits = 1 - round(math.log2(torch.finfo(op.dtype).eps))

    def fraction(word: Tensor, bits: int) -> Tensor:
        top = elementwise("shift_right_logical", word, _WORD - bits).to(torch.int32)
        return top.to(op.math_dtype) * 2.0**-bits

    if digits < _WORD:
        return fraction(first, digits).reshape(op.shape)
    high = digits // 2
    return (fraction(first, high) + fraction(second, digits - high) * 2.0**-high).reshape(op.shape)
