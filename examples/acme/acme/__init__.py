"""The ops that Acme's users put in their models."""

import numpy as np
import torch
import torch.nn.functional as F

import lowering


@lowering.composite("acme.gate")
def gate(x: torch.Tensor, y: torch.Tensor, gain: float) -> torch.Tensor:
    return F.silu(x) * y * gain


@lowering.composite("acme.clip")
def clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return x.clamp(-limit, limit)


@torch.library.custom_op("acme::isqrt", mutates_args=())
def isqrt(x: torch.Tensor) -> torch.Tensor:
    """It leaves PyTorch, so it has no body and becomes a custom call."""
    return torch.from_numpy(np.sqrt(x.numpy()).astype(np.int32))


@isqrt.register_fake
def _(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x, dtype=torch.int32)
