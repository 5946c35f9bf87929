"""Scaled dot-product attention."""

import math
from typing import Any

import torch

from lowering.stablehlo import hlo, sizes
from lowering.stablehlo.registry import Call, Refusal, rule
from lowering.stablehlo.sizes import Size
from lowering.stablehlo.tensor import Tensor, where


@rule("scaled_dot_product_attention")
def attention(
    op: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    scale: Any,
    enable_gqa: bool,
) -> Tensor:
    if dropout:
        raise Refusal("its dropout is active", "call .eval(), and pass dropout_p=0.0")
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    batch = op.shape[:-2]
    query, key, value = (
        x.to(op.math_dtype).broadcast((*batch, *x.shape[-2:])) for x in (query, key, value)
    )
    last = len(batch) + 1
    width = query.shape[last]
    if scale is None and isinstance(width, int):
        scale = 1 / math.sqrt(max(width, 1))
    elif scale is None:
        scale = op.builder.tensor(width, op.math_dtype).maximum(1).apply("rsqrt")
    scores = hlo.dot(query, key, (last, last), len(batch)) * scale
    if is_causal:
        plane = scores.shape[-2:]
        visible = op.builder.iota(plane[0]).broadcast(plane, [0]) >= op.builder.iota(plane[1])
        scores = where(visible, scores, -math.inf)
    if mask is not None and mask.dtype == torch.bool:
        scores = where(mask, scores, -math.inf)
    elif mask is not None:
        scores = scores + mask.to(op.math_dtype)
    return hlo.dot(_softmax_or_zeros(scores, last), value, (last, last - 1), len(batch))


def _repeat_heads(x: Tensor, heads: Size) -> Tensor:
    *outer, own, length, width = x.shape
    if own == heads:
        return x
    grouped = (*outer, own, sizes.floor_divide(heads, own), length, width)
    return hlo.restore(x, grouped, [len(outer) + 1]).reshape((*outer, heads, length, width))


def _softmax_or_zeros(scores: Tensor, axis: int) -> Tensor:
    """Softmax, except that a row of nothing but -inf gives zeros."""
    peak = hlo.reduce("maximum", scores, [axis])
    is_masked = peak.eq(-math.inf)
    shift = hlo.restore(where(is_masked, 0, peak), scores.shape, [axis])
    weights = (scores - shift).apply("exponential")
    total = where(is_masked, 1, hlo.reduce("add", weights, [axis]))
    return weights / hlo.restore(total, scores.shape, [axis])


@rule("_safe_softmax")
def safe_softmax(op: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    x = x.to(op.math_dtype).reshape(x.shape or (1,))
    return _softmax_or_zeros(x, x.axis(dim)).reshape(op.shape)
