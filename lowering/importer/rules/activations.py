"""Activation functions and softmax."""

import math
from typing import Any

from lowering.importer.rules.arithmetic import scaled
from lowering.importer.rules.error_functions import erf
from lowering.stablehlo import hlo
from lowering.stablehlo.registry import Call, rule
from lowering.stablehlo.tensor import Tensor, where


@rule("relu")
def relu(op: Call, x: Tensor) -> Tensor:
    return x.to(op.math_dtype).maximum(0)


@rule("leaky_relu")
def leaky_relu(op: Call, x: Tensor, slope: Any) -> Tensor:
    x = x.to(op.math_dtype)
    return where(x > 0, x, x * slope)


@rule("elu")
def elu(op: Call, x: Tensor, alpha: Any, scale: Any, input_scale: Any) -> Tensor:
    x = x.to(op.math_dtype)
    negative = scaled(scaled(x, input_scale).apply("exponential_minus_one"), alpha * scale)
    return where(x > 0, scaled(x, scale), negative)


@rule("silu")
def silu(op: Call, x: Tensor) -> Tensor:
    x = x.to(op.math_dtype)
    return x * x.apply("logistic")


@rule("hardsigmoid", "hardswish")
def hard_gate(op: Call, x: Tensor) -> Tensor:
    x = x.to(op.math_dtype)
    gate = (x + 3).maximum(0).minimum(6)
    return (x * gate if "swish" in op.name else gate) / 6


@rule("gelu")
def gelu(op: Call, x: Tensor, approximate: str) -> Tensor:
    x = x.to(op.math_dtype)
    if approximate == "tanh":
        gate = ((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("tanh")
    else:
        gate = erf(x * math.sqrt(0.5))
    return x * 0.5 * (gate + 1)


def _shifted(op: Call, x: Tensor, axes: list[int]) -> Tensor:
    x = x.to(op.dtype).to(op.math_dtype)
    return x - hlo.restore(hlo.reduce("maximum", x, axes), x.shape, axes)


@rule("softmax.int")
def softmax(op: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    axes = x.axes(dim)
    weights = _shifted(op, x, axes).apply("exponential")
    return weights / hlo.restore(hlo.reduce("add", weights, axes), x.shape, axes)


@rule("log_softmax.int")
def log_softmax(op: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    axes = x.axes(dim)
    shifted = _shifted(op, x, axes)
    total = hlo.reduce("add", shifted.apply("exponential"), axes)
    return shifted - hlo.restore(total.apply("log"), x.shape, axes)
