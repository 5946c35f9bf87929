"""Reductions over dimensions that may be empty."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from lowering.capture.decompositions.registry import decomposition, shapes_for_dynamic_sizes

aten = torch.ops.aten


@decomposition(aten.logsumexp.default)
@shapes_for_dynamic_sizes(aten.logsumexp.default)
def log_sum_exp(x: Tensor, dims: Sequence[int], keepdim: bool = False) -> Tensor:
    """PyTorch's shifts by a maximum, which an empty dimension does not have."""
    axes = [dim % x.ndim for dim in dims or range(x.ndim)] if x.ndim else []
    unsure = [axis for axis in axes if not statically_known_true(x.shape[axis] > 0)]
    if not unsure:
        return torch._refs.logsumexp(x, dims, keepdim)
    x = x if x.is_floating_point() or x.is_complex() else x.to(torch.get_default_dtype())
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    amounts = [n for axis in reversed(range(x.ndim)) for n in (0, int(axis in unsure))]
    peak = torch.constant_pad_nd(wide.real, amounts, -math.inf).amax(axes, keepdim=True)
    peak = torch.where(peak.isinf(), 0, peak)
    total = (wide - peak).exp().sum(axes, keepdim=True).log() + peak
    return (total if keepdim else total.squeeze(axes)).to(x.dtype)
