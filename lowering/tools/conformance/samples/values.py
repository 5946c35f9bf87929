"""The numbers that samples are filled with."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

Fill = Callable[[Sequence[int], torch.Generator], Tensor]
Change = Callable[[Tensor], Tensor]

HALVES = (torch.bfloat16, torch.float16)
FLOATS = (torch.float32, *HALVES)
EVERY_FLOAT = (*FLOATS, torch.float64)


def normal(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def scaled(factor: float) -> Fill:
    return lambda shape, generator: normal(shape, generator) * factor


def between(low: float, high: float) -> Fill:
    return lambda shape, generator: low + (high - low) * torch.rand(shape, generator=generator)


def integers(low: int, high: int) -> Fill:
    """Both ends are included."""
    return lambda shape, generator: torch.randint(low, high + 1, tuple(shape), generator=generator)


def fixed(value: Any) -> Fill:
    return lambda shape, _: torch.tensor(value).expand(shape).clone()


def unchanged(x: Tensor) -> Tensor:
    return x


def _with_outlier(place: slice, x: Tensor) -> Tensor:
    """Its exponential overflows in float32."""
    x.view(-1)[place] = 100
    return x


def near_the_limit(x: Tensor) -> Tensor:
    """Finite, but the square of any element is not."""
    return (x / 8).clamp(-1, 1) * torch.finfo(x.dtype).max


NORMAL: dict[str, Change] = {"normal inputs": unchanged}
COMMON: dict[str, Change] = {
    **NORMAL,
    "large inputs": lambda x: x * 10,
    "inputs with an outlier": partial(_with_outlier, slice(1)),
    "inputs with an outlier at the end": partial(_with_outlier, slice(-1, None)),
    "small inputs": lambda x: x / 100,
    "inputs with ties and zeros": torch.round,
    "zeros": torch.zeros_like,
}
