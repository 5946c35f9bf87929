"""Rare layers and products."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import (
    decomposition,
    for_dynamic_sizes,
    shapes_for_dynamic_sizes,
)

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


@for_dynamic_sizes(aten.max_pool1d.default)
def max_pool_of_rows(x: Tensor, *settings: Any) -> Any:
    """PyTorch's other form does not fix the length."""
    return aten.max_pool1d_with_indices.default(x, *settings)[0]


@decomposition(aten.affine_grid_generator.default)
@shapes_for_dynamic_sizes(aten.affine_grid_generator.default)
def affine_grid(theta: Tensor, size: Sequence[Any], align_corners: bool) -> Any:
    if len(size) not in (4, 5):
        return NotImplemented
    batch, _, *plane = size
    torch._check(theta.shape[0] == batch, lambda: "it needs a matrix for each image")
    wide = theta.to(torch.promote_types(theta.dtype, torch.float32))
    # In a plane for each coordinate, the rows are long enough for vectors.
    columns = [x.reshape(batch, len(plane), *[1] * len(plane)) for x in wide.unbind(-1)]
    grid = columns[-1]
    # A point lists its coordinates from the last axis to the first.
    for later, (length, column) in enumerate(zip(reversed(plane), columns, strict=False)):
        places = torch.arange(1 - length, length, 2, dtype=wide.dtype)
        places = places / (torch.sym_max(length - 1, 1) if align_corners else length)
        grid = grid + column * places.reshape(length, *[1] * later)
    return grid.to(theta.dtype).movedim(1, -1).contiguous()


@decomposition(aten._pad_circular.default)
@for_dynamic_sizes(aten._pad_circular.default)
def pad_circular(x: Tensor, amounts: Sequence[Any]) -> Any:
    """A negative amount crops, and the padding wraps around what is left."""
    if len(amounts) % 2 or x.ndim - len(amounts) // 2 not in (1, 2):
        return NotImplemented
    for last, (low, high) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        for amount in (low, high):
            torch._check(
                amount <= x.shape[-last], lambda: "the padding must not wrap around more than once"
            )
    if all(isinstance(amount, int) and amount >= 0 for amount in amounts) and any(amounts):
        return _wrapped(x, amounts).contiguous()
    for last, (low, high) in enumerate(zip(amounts[::2], amounts[1::2], strict=True), 1):
        size = x.shape[-last]
        kept = torch.sym_max(size + torch.sym_min(low, 0) + torch.sym_min(high, 0), 1)
        places = (torch.arange(size + low + high) - torch.sym_max(low, 0)) % kept
        x = x.index_select(-last, places + torch.sym_max(-low, 0))
    return x


def _wrapped(x: Tensor, amounts: Sequence[int]) -> Tensor:
    """As concatenations that each feed only the next, and so can be written in one pass."""
    if not amounts:
        return x
    *inner, low, high = amounts
    axis = -len(amounts) // 2
    before = [x.narrow(axis, x.shape[axis] - low, low)] if low else []
    after = [x.narrow(axis, 0, high)] if high else []
    return torch.cat([_wrapped(part, inner) for part in (*before, x, *after)], axis)


def _of_images(op: Any, axes: int, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    for size in x.shape[-axes:]:
        torch._check(size > 0, lambda: "only the batch may be empty")
    return torch._decomp.decomposition_table[op](x, *args, **kwargs)


for _op, _axes in ((aten.im2col.default, 3), (aten.col2im.default, 2)):
    decomposition(_op)(functools.partial(_of_images, _op, _axes))


@shapes_for_dynamic_sizes(aten._upsample_bilinear2d_aa.default, aten._upsample_bicubic2d_aa.default)
def resized_images(x: Tensor, size: Sequence[Any], *_: Any) -> Any:
    """PyTorch's own shapes rule out an empty batch, which eager takes."""
    if x.ndim != 4 or len(size) != 2:
        return NotImplemented
    layout = torch._prims_common.suggest_memory_format(x)
    return torch.empty(*x.shape[:2], *size, dtype=x.dtype, device=x.device, memory_format=layout)


@decomposition(aten.pixel_unshuffle.default)
def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    if factor != 1:
        torch._check(x.numel() > 0, lambda: "eager leaves the shape of an empty input as it is")
    return torch._refs.nn.functional.pixel_unshuffle(x, factor)


@for_dynamic_sizes(aten.bilinear.default)
def bilinear(a: Tensor, b: Tensor, weight: Tensor, bias: Tensor | None = None) -> Any:
    if not 0 < a.ndim == b.ndim or weight.ndim != 3 or (bias is not None and bias.ndim != 1):
        return NotImplemented
    pairs = [*zip(a.shape, (*b.shape[:-1], weight.shape[1]), strict=True)]
    for size, expected in pairs if bias is None else [*pairs, (bias.shape[0], weight.shape[0])]:
        torch._check(size == expected, lambda: "the inputs and the bias must fit the weight")
    torch._check(a.shape[-1] * b.shape[-1] > 0, lambda: "each input needs a feature")
    halfway = torch.nn.functional.linear(b, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    product = (halfway * a.unsqueeze(-2)).sum(-1, dtype=a.dtype)
    return product if bias is None else product + bias
