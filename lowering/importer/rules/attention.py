"""Scaled dot-product attention."""

import math
from typing import Any

import torch

from lowering.capture.own_ops import ATTENTION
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
    query, key, value = _aligned(op, query, key, value, enable_gqa)
    width = query.shape[-1]
    if scale is None and isinstance(width, int):
        scale = 1 / math.sqrt(max(width, 1))
    elif scale is None:
        scale = op.builder.tensor(width, op.math_dtype).maximum(1).apply("rsqrt")
    scores = _scores(query, key) * scale
    if is_causal:
        scores = _causal(scores)
    if mask is not None:
        scores = _masked(scores, mask)
    return _weighted(_softmax_or_zeros(scores, scores.rank - 1), value)


@rule(ATTENTION.name())
def general_attention(
    op: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    sinks: Tensor | None,
    is_causal: bool,
    scale: float,
    enable_gqa: bool,
    softcap: float | None,
    masked_score: float | None,
    rounds_scores: bool,
) -> Tensor:
    def rounded(x: Tensor) -> Tensor:
        return x.to(op.dtype).to(op.math_dtype) if rounds_scores else x

    query, key, value = _aligned(op, query, key, value, enable_gqa)
    scores = rounded(rounded(_scores(query, key)) * scale)
    if softcap is not None:
        scores = rounded(rounded(rounded(scores / softcap).apply("tanh")) * softcap)
    if bias is not None:
        scores = rounded(scores + bias.to(op.math_dtype))
    if mask is not None:
        scores = rounded(_masked(scores, mask, -math.inf if masked_score is None else masked_score))
    if is_causal:
        scores = _causal(scores)
    last = scores.rank - 1
    if sinks is not None:
        sinks = (
            sinks.to(op.math_dtype).broadcast(scores.resized(last, 1)).reshape(scores.shape[:-1])
        )
    return _weighted(rounded(_softmax_or_zeros(scores, last, sinks)), value)


def _aligned(op: Call, query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> list[Tensor]:
    """With the result's leading sizes, in the type to compute in."""
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    batch = op.shape[:-2]
    return [x.to(op.math_dtype).broadcast((*batch, *x.shape[-2:])) for x in (query, key, value)]


def _scores(query: Tensor, key: Tensor) -> Tensor:
    last = query.rank - 1
    return hlo.dot(query, key, (last, last), last - 1)


def _causal(scores: Tensor) -> Tensor:
    plane, iota = scores.shape[-2:], scores.builder.iota
    return where(iota(plane[0]).broadcast(plane, [0]) >= iota(plane[1]), scores, -math.inf)


def _masked(scores: Tensor, mask: Tensor, hidden: float = -math.inf) -> Tensor:
    if mask.dtype == torch.bool:
        return where(mask, scores, hidden)
    return scores + mask.to(scores.dtype)


def _weighted(weights: Tensor, value: Tensor) -> Tensor:
    last = weights.rank - 1
    return hlo.dot(weights, value, (last, last - 1), last - 1)


def _repeat_heads(x: Tensor, heads: Size) -> Tensor:
    *outer, own, length, width = x.shape
    if own == heads:
        return x
    grouped = (*outer, own, sizes.floor_divide(heads, own), length, width)
    return hlo.restore(x, grouped, [len(outer) + 1]).reshape((*outer, heads, length, width))


def _softmax_or_zeros(scores: Tensor, axis: int, sinks: Tensor | None = None) -> Tensor:
    """Softmax, except that a row of nothing but -inf gives zeros.

    `sinks` has one more score for each row, which only the denominator sees.
    """
    peak = hlo.reduce("maximum", scores, [axis])
    if sinks is not None:
        peak = peak.maximum(sinks)
    is_masked = peak.eq(-math.inf)
    shift = where(is_masked, 0, peak)
    weights = (scores - hlo.restore(shift, scores.shape, [axis])).apply("exponential")
    total = hlo.reduce("add", weights, [axis])
    if sinks is not None:
        total = total + (sinks - shift).apply("exponential")
    return weights / hlo.restore(where(is_masked, 1, total), scores.shape, [axis])


@rule("_safe_softmax")
def safe_softmax(op: Call, x: Tensor, dim: int, *_: Any) -> Tensor:
    x = x.to(op.math_dtype).reshape(x.shape or (1,))
    return _softmax_or_zeros(x, x.axis(dim)).reshape(op.shape)
