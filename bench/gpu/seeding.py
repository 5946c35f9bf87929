"""Tensors as they travel in a bundle: small ones whole, and large ones as a seed."""

from typing import Any

import numpy as np
import torch

_MOST_KEPT = 4096


def is_seeded(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.numel() > _MOST_KEPT


def pack(tensor: torch.Tensor, seed: int) -> Any:
    """What unpacks to other values of the same mean and spread."""
    if not is_seeded(tensor):
        return tensor.detach().clone()
    spread, mean = torch.std_mean(tensor.float())
    return seed, tuple(tensor.shape), tensor.dtype, mean.item(), spread.item()


def unpack(packed: Any) -> torch.Tensor:
    if isinstance(packed, torch.Tensor):
        return packed
    seed, shape, dtype, mean, spread = packed
    # Unlike PyTorch's generators, this one gives the same on every machine and in every release.
    values = np.random.RandomState(seed).normal(mean, spread, shape)
    return torch.from_numpy(values).to(dtype)
