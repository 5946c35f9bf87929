"""Fake quantization, which models keep from their training, and products with 8-bit weights."""

from typing import Any

import torch
from torch import Tensor

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten


@decomposition(aten.fake_quantize_per_tensor_affine_cachemask.default)
def fake_quantize(x: Tensor, scale: Any, zero: Any, low: int, high: int) -> tuple[Tensor, Tensor]:
    """The nearest value that the integers can stand for, and whether it was in their range."""
    if not isinstance(scale, Tensor):
        scale = x.new_full((), scale, dtype=torch.float32)
    steps = x.to(torch.promote_types(x.dtype, torch.float32)) * scale.reciprocal()
    is_fractional = isinstance(zero, Tensor) and zero.is_floating_point()
    steps = (steps + zero).round() if is_fractional else steps.round() + zero
    clamped = torch.where(steps > low, steps, low).clamp(max=high)
    return ((clamped - zero) * scale).to(x.dtype), clamped == steps


@decomposition(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
def fake_quantize_if_enabled(
    x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> tuple[Tensor, Tensor]:
    rounded, is_in_range = fake_quantize(x, scale.reshape(()), zero.reshape(()).int(), low, high)
    is_off = enabled.reshape(()) == 0
    return torch.where(is_off, x, rounded), is_in_range | is_off


@decomposition(aten.fake_quantize_per_channel_affine_cachemask.default)
def fake_quantize_channels(
    x: Tensor, scales: Tensor, zeros: Tensor, axis: int, low: int, high: int
) -> tuple[Tensor, Tensor]:
    shape = [-1, *[1] * (x.ndim - 1 - axis % x.ndim)]
    return fake_quantize(x, scales.reshape(shape), zeros.reshape(shape), low, high)


@decomposition(aten._weight_int8pack_mm.default)
def linear_with_scaled_weight(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return (torch.nn.functional.linear(x.float(), weight.float()) * scales).to(x.dtype)
