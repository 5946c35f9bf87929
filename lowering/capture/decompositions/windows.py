"""Window functions, as formulas of a position that runs from -1 to 1."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten


def _hamming(t: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha + beta * torch.cos(math.pi * t)


def _blackman(t: Tensor) -> Tensor:
    return _hamming(t, 0.42, 0.5) + 0.08 * torch.cos(2 * math.pi * t)


def _kaiser(t: Tensor, beta: float = 12.0) -> Tensor:
    return torch.i0(beta * torch.sqrt(1 - t * t)) / torch.i0(t.new_full((), beta))


def _window(formula: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def window(length: int, periodic: bool = True, *settings: float, **options: Any) -> Tensor:
        named = {key: options[key] for key in ("alpha", "beta") if key in options}
        steps = torch.arange(length, dtype=torch.float64)
        values = formula(2 * steps / (length - (not periodic)) - 1, *settings, **named)
        values = torch.where(steps.new_full((), length) == 1, 1, values)
        return values.to(options.get("dtype") or torch.get_default_dtype())

    return window


for _packet, _formula in {
    aten.bartlett_window: lambda t: 1 - t.abs(),
    aten.blackman_window: _blackman,
    aten.hamming_window: _hamming,
    aten.hann_window: lambda t: _hamming(t, 0.5, 0.5),
    aten.kaiser_window: _kaiser,
}.items():
    _overloads = [getattr(_packet, name) for name in _packet.overloads() if "out" not in name]
    decomposition(*_overloads)(_window(_formula))
