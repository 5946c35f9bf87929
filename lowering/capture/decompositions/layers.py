"""Rare layers and products."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten


@decomposition(aten._trilinear.default)
def trilinear(*arguments: Any) -> Tensor:
    """Three tensors, the axes that each lacks, and the axes to sum their product over."""
    a, b, c = map(_with_axes, arguments[:3], arguments[3:6])
    summed = [axis % a.ndim for axis in arguments[6]]
    # What the last factor does not vary along is summed first, which keeps the work small.
    early = [axis for axis in summed if axis in {one % a.ndim for one in arguments[5]}]
    product = (a * b).sum(early, keepdim=True, dtype=a.dtype) if early else a * b
    return (product * c).sum(summed, dtype=a.dtype) if summed else product * c


def _with_axes(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


@decomposition(aten.addbmm.default)
def add_summed_products(addend: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(addend, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@decomposition(aten.native_dropout.default)
def inactive_dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is not False and p != 0:
        return NotImplemented
    return x.clone(), torch.ones_like(x, dtype=torch.bool)


@decomposition(aten.rrelu_with_noise_functional.default)
def inactive_rrelu(
    x: Tensor, noise: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Any:
    if training:
        return NotImplemented
    return torch.nn.functional.leaky_relu(x, (lower + upper) / 2), noise.clone()
