"""A variance, its root and its mean in f32, for any offset and any magnitude."""

import math

import torch
from torch_mlir import ir

from lowering.rewrites.narrowing.writing import Writer
from lowering.stablehlo import blocks, hlo, kinds, sizes
from lowering.stablehlo.tensor import Tensor, where


def rewrite(division: ir.Operation) -> None:
    """For the two divisions of a sum that the rule writes: the mean's, and then the variance's."""
    kind, total = kinds.producer(division.operands[0])
    if kind != "reduce":
        return
    kind, terms = kinds.producer(total.operands[0])
    is_variance = kind == "multiply"
    if is_variance:
        kind, terms = kinds.producer(terms.operands[0].owner.operands[0])
    if kind != "convert" or terms.location != division.location:  # The model's own is refused.
        return
    writer, axes = Writer(division), list(total.attributes["dimensions"])
    x = writer.tensor(terms.operands[0]).to(torch.float32)
    mean, deviations = _centred(x, axes)
    if not is_variance:
        _replace(division, mean)
        return
    largest = hlo.reduce("maximum", abs(deviations), axes)
    unit = where(largest > 0, largest, 1)
    scaled = deviations / hlo.restore(unit, x.shape, axes)
    freedom = Tensor(writer.builder, division.operands[1], mean.shape, torch.float64)
    rough, rest = _mean_and_rest(scaled * scaled, axes)
    square = (rough + rest) * (_count(x, axes) / freedom.to(torch.float32))
    for root in blocks.users(division.result):
        if root.name == "stablehlo.sqrt":
            _replace(root, square.apply("sqrt") * unit)
    _replace(division, square * unit * unit)


def _replace(op: ir.Operation, value: Tensor) -> None:
    op.result.replace_all_uses_with(value.to(torch.float64).value)


def _count(x: Tensor, axes: list[int]) -> Tensor:
    return x.builder.tensor(sizes.product(x.shape[axis] for axis in axes), x.dtype)


def _mean_and_rest(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """The second sum stays near zero, so it loses little in whatever order the target adds."""
    count = _count(x, axes)
    rough = hlo.reduce("add", x / count, axes)
    return rough, hlo.reduce("add", x - hlo.restore(rough, x.shape, axes), axes) / count


def _centred(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    rough, rest = _mean_and_rest(x, axes)
    deviations = x - hlo.restore(rough, x.shape, axes) - hlo.restore(rest, x.shape, axes)
    return where(abs(rough) < math.inf, rough + rest, rough), deviations
