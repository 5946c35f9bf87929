"""The ops behind the composites that ATen has no op for. docs/composites.md gives their meaning.

This needs only what `import torch` has loaded.
"""

import math
from typing import Any

import torch
from torch import Tensor

_LIBRARY = torch.library.Library("lowering", "FRAGMENT")
_LIBRARY.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, Tensor? bias=None, "
    "Tensor? sinks=None, bool is_causal=False, float scale=1.0, bool enable_gqa=False, "
    "float? softcap=None, float? masked_score=None, bool rounds_scores=False) -> Tensor"
)
_LIBRARY.define("rotary(Tensor input, Tensor cos, Tensor sin, bool interleaved) -> Tensor")

ATTENTION: Any = torch.ops.lowering.attention.default
ROTARY: Any = torch.ops.lowering.rotary.default


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    is_causal: bool = False,
    scale: float = 1.0,
    enable_gqa: bool = False,
    softcap: float | None = None,
    masked_score: float | None = None,
    rounds_scores: bool = False,
) -> Tensor:
    result = _attention_type(
        query, key, value, attn_mask, bias, sinks, is_causal, scale, enable_gqa
    )
    wide = torch.promote_types(query.dtype, torch.float32)

    def rounded(x: Tensor) -> Tensor:
        return x.to(query.dtype).to(wide) if rounds_scores else x

    if enable_gqa:
        key, value = (x.repeat_interleave(query.size(-3) // x.size(-3), -3) for x in (key, value))
    with torch.autocast(query.device.type, enabled=False):
        scores = rounded(rounded(query.to(wide) @ key.to(wide).mT) * scale)
        if softcap is not None:
            scores = rounded(rounded(rounded(scores / softcap).tanh()) * softcap)
        if bias is not None:
            scores = rounded(scores + bias.to(wide))
        if attn_mask is not None and attn_mask.dtype == torch.bool:
            hidden = -math.inf if masked_score is None else masked_score
            scores = rounded(scores.where(attn_mask, hidden))
        elif attn_mask is not None:
            scores = rounded(scores + attn_mask.to(wide))
        if is_causal:
            scores = scores.where(scores.new_ones(scores.shape[-2:]).tril().bool(), -math.inf)
        if sinks is not None:
            rows = result.shape[:-1]
            scores = torch.cat([scores.expand(*rows, -1), sinks.to(wide).expand(*rows, 1)], -1)
        weights = torch.ops.aten._safe_softmax(scores, -1)[..., : key.size(-2)]
        return result.copy_(rounded(weights) @ value.to(wide))


def _attention_type(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    _is_causal: bool = False,
    _scale: float = 1.0,
    enable_gqa: bool = False,
    *_: Any,
) -> Tensor:
    _check_dtypes("attention", query=query, key=key, value=value)
    rank = 3 if enable_gqa else 2
    _check(
        min(query.dim(), key.dim(), value.dim()) >= rank,
        f"attention: query, key and value need {rank} dimensions or more",
    )
    _check(query.size(-1) == key.size(-1), "attention: query and key need one width")
    _check(key.size(-2) == value.size(-2), "attention: key and value need one length")
    for x in (key, value) if enable_gqa else ():
        _check(
            query.size(-3) % x.size(-3) == 0,
            "attention: the heads of key and value must divide those of query",
        )
    batch = torch.broadcast_shapes(*(x.shape[:-rank] for x in (query, key, value)))
    rows = (*batch, *query.shape[-rank:-1])
    for term, columns in ((attn_mask, key.size(-2)), (bias, key.size(-2)), (sinks, 1)):
        if term is not None:
            term.expand(*rows, columns)  # Raises unless it broadcasts.
    return query.new_empty((*rows, value.size(-1)))


def _rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    result = _rotary_type(x, cos, sin, interleaved)
    half = x.size(-1) // 2
    axis = -1 if interleaved else -2
    first, second = x.unflatten(-1, (half, 2) if interleaved else (2, half)).unbind(axis)
    return result.copy_(x * cos + torch.stack([-second, first], axis).flatten(-2) * sin)


def _rotary_type(x: Tensor, cos: Tensor, sin: Tensor, _interleaved: bool) -> Tensor:
    _check_dtypes("rotary", input=x, cos=cos, sin=sin)
    _check(x.dim() > 0 and x.size(-1) % 2 == 0, "rotary: the input's last size must be even")
    for table in (cos, sin):
        table.expand(x.shape)
    return x.new_empty(x.shape)


def _check_dtypes(op: str, **operands: Tensor) -> None:
    first, *others = dtypes = [x.dtype for x in operands.values()]
    _check(
        first.is_floating_point and all(dtype == first for dtype in others),
        f"{op}: {', '.join(operands)} need one floating-point dtype, got {dtypes}",
    )


def _check(condition: Any, rule: str) -> None:
    torch._check(condition, lambda: f"lowering.{rule}")


for _name, _in_eager, _type in (
    ("attention", _attend, _attention_type),
    ("rotary", _rotate, _rotary_type),
):
    _LIBRARY.impl(_name, _in_eager, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lowering::{_name}", _type, lib=_LIBRARY)
