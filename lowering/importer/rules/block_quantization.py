"""torchao's affine quantization, which has a scale and a zero point for each block of a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from lowering.calling.frameworks import dtype_name
from lowering.importer.rules import quantization
from lowering.importer.rules.quantization import as_in_eager, rounded
from lowering.stablehlo import sizes
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor, where


def limits(dtype: torch.dtype, low: float | None, high: float | None) -> tuple[float, float]:
    """Those that are not given are the dtype's, which may be narrower than a byte."""
    if dtype.is_floating_point:
        least, greatest = torch.finfo(dtype).min, torch.finfo(dtype).max
    else:
        is_unsigned, _, bits = dtype_name(dtype).partition("int")
        least = 0 if is_unsigned else -(2 ** (int(bits) - 1))
        greatest = least + 2 ** int(bits) - 1
    return least if low is None else low, greatest if high is None else high


@dataclass(frozen=True)
class _Blocks:
    shape: Shape  # The tensor's, with two axes for one that has several blocks of several elements.
    inner: list[int]  # The axes of `shape` that run within a block.

    @staticmethod
    def of(op: Call, x: Tensor, block: Sequence[Size]) -> "_Blocks":
        shape: list[Size] = []
        inner = []
        for size, step in zip(x.shape, sizes.shape_of(block), strict=True):
            if step != 1 and not op.builder.facts.holds(sympy.Eq(size, step)):
                op.require(sympy.Eq(size % step, 0), "its blocks must divide its input")
                shape.append(sizes.floor_divide(size, step))
                size = step
            inner += [len(shape)] * (step != 1)
            shape.append(size)
        return _Blocks(sizes.shape_of(shape), inner)

    def spread(self, values: Tensor) -> Tensor:
        """One value for each block, in a shape that broadcasts over its elements."""
        return values.reshape(1 if i in self.inner else n for i, n in enumerate(self.shape))


@rule("torchao::quantize_affine")
def quantize(
    op: Call, x: Tensor, block: Sequence[Size], scale: Tensor, zero: Tensor, *range_: Any
) -> Tensor:
    blocks = _Blocks.of(op, x, block)
    steps = rounded(quantization.over_scale(x.reshape(blocks.shape), blocks.spread(scale)))
    steps = as_in_eager("add", steps, blocks.spread(zero))
    return quantization.saturate(op, steps, *limits(*range_)).to(op.dtype).reshape(x.shape)


@rule("torchao::dequantize_affine")
def dequantize(
    op: Call, x: Tensor, block: Sequence[Size], scale: Tensor, zero: Tensor | None, *_: Any
) -> Tensor:
    blocks = _Blocks.of(op, x, block)
    steps = x.reshape(blocks.shape).to(op.dtype)
    if zero is not None:
        steps = as_in_eager("subtract", steps, blocks.spread(zero).to(op.dtype))
    return as_in_eager("multiply", steps, blocks.spread(scale)).to(op.dtype).reshape(x.shape)


@rule("torchao::choose_qparams_affine")
def choose(op: Call, x: Tensor, mapping: str, block: Sequence[Size], *rest: Any) -> list[Tensor]:
    *range_, eps, _, _, keepdim = rest
    low, high = limits(*range_)
    blocks = _Blocks.of(op, x, block)
    if not keepdim:
        _require_one_rank(op, x, block)
    rows = x.reshape(blocks.shape)
    least, greatest = quantization.extremes(op, rows, rows.axes(blocks.inner))
    if mapping == "ASYMMETRIC":
        scale = quantization.asymmetric_scale(least, greatest, low, high)
    elif mapping == "SYMMETRIC":
        scale = quantization.symmetric_scale(least, greatest, low, high)
    else:
        below, above = as_in_eager("divide", least, low), as_in_eager("divide", greatest, high)
        scale = where(below > above, below, above)
    scale = as_in_eager("maximum", scale, torch.finfo(x.dtype).tiny if eps is None else eps)
    if mapping == "ASYMMETRIC":
        zero = as_in_eager("subtract", low, rounded(as_in_eager("divide", least, scale)))
        zero = quantization.clamp(zero, low, high)
    else:
        zero = op.builder.full(scale.shape, int((low + high + 1) / 2), x.dtype)
    return [scale.reshape(op.shape), zero.reshape(op.shape)]


def _require_one_rank(op: Call, x: Tensor, block: Sequence[Size]) -> None:
    """Eager drops an axis that is one block, unless the block is one element long."""
    for size, step in zip(x.shape, sizes.shape_of(block), strict=True):
        for special in (sympy.Eq(step, 1), sympy.Eq(step, size)) * (step != 1):
            if not op.builder.facts.holds(special):
                op.require(~special, "without keepdim, its results must keep their rank")
