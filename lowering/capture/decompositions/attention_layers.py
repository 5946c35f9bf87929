"""The fused ops that attention layers call in inference, as ops that can be lowered."""

import torch
from torch import Tensor
from torch.nn import functional

from lowering.capture.decompositions.registry import decomposition

aten = torch.ops.aten

_KEY_PADDING = 1  # The `mask_type` of a [batch, keys] mask. The others broadcast as they are.


@decomposition(aten._native_multi_head_attention.default)
def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (
        functional.linear(*part).unflatten(-1, (num_head, -1)).transpose(1, 2) for part in parts
    )
    weights = None
    if mask is None and not need_weights:
        heads = functional.scaled_dot_product_attention(q, k, v)
    else:
        scores = (q * (embed_dim // num_head) ** -0.5) @ k.mT
        if mask is not None:
            # Unlike scaled_dot_product_attention, the fused ops hide each key whose mask is not
            # zero, and give NaN for a query that has no key left.
            hidden = mask[:, None, None] if mask_type == _KEY_PADDING else mask
            scores = scores.masked_fill(hidden != 0, -torch.inf)
        shares = scores.softmax(-1)
        heads = shares @ v
        if need_weights:
            weights = shares.mean(1) if average_attn_weights else shares
    return functional.linear(heads.transpose(1, 2).flatten(2), proj_weight, proj_bias), weights


@decomposition(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = (qkv_weight, qkv_bias, proj_weight, proj_bias)
        return _attention(x, x, x, embed_dim, num_heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        x = functional.linear(x, ffn_weight_1, ffn_bias_1)
        x = functional.gelu(x) if use_gelu else x.relu()
        return functional.linear(x, ffn_weight_2, ffn_bias_2)

    x = src
    for block, weight, bias in (
        (attend, norm_weight_1, norm_bias_1),
        (feed_forward, norm_weight_2, norm_bias_2),
    ):
        norm = ([embed_dim], weight, bias, eps)
        if norm_first:
            x = block(functional.layer_norm(x, *norm)) + x
        else:
            x = functional.layer_norm(block(x) + x, *norm)
    return x
