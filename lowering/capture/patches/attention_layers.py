"""Lets `nn.Transformer` and its parts be traced, with the results of eager in inference."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import transformer

from lowering.capture.patches.registry import Context, Stage, patch, replaced


@patch(Stage.EXPORT)
def masks_as_given() -> Context:
    """PyTorch reads a mask to see if it is causal. Applying it is right whatever it holds."""

    def is_hinted(_original: Any, _mask: Any, is_causal: bool | None = None, *_: Any) -> bool:
        return is_causal is True

    return replaced(transformer, "_detect_is_causal_mask", is_hinted)


@patch(Stage.EXPORT)
def padding_dropped() -> Context:
    """In inference the encoder drops padding and returns zeros for it, but not when traced."""
    return replaced(nn.TransformerEncoder, "forward", _encode)


def _encode(
    original: Any,
    encoder: nn.TransformerEncoder,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    if src_key_padding_mask is None or mask is not None or not _would_nest(encoder, src):
        return original(encoder, src, mask, src_key_padding_mask, is_causal)
    bias = functional._canonical_mask(
        src_key_padding_mask, "src_key_padding_mask", None, "mask", src.dtype
    )
    assert bias is not None
    is_masked = bias != 0
    is_dropped = torch.arange(src.shape[1]) >= (~is_masked).sum(1, keepdim=True)
    # A mask with a gap is applied like any other, or if unchecked only tells each row's length.
    is_nested = (is_masked == is_dropped).all() | (not getattr(encoder, "mask_check", True))
    is_dropped = is_dropped & is_nested
    bias = bias.masked_fill(is_nested, 0).masked_fill(is_dropped, -torch.inf)
    x = src.masked_fill(is_dropped.unsqueeze(2), 0)
    for layer in encoder.layers:
        x = layer(x, src_mask=None, is_causal=is_causal is True, src_key_padding_mask=bias)
    x = x.masked_fill(is_dropped.unsqueeze(2), 0)
    return x if encoder.norm is None else encoder.norm(x)


def _would_nest(encoder: nn.TransformerEncoder, src: Tensor) -> bool:
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not encoder.layers[0].training
        and src.dim() == 3
        and not torch.is_autocast_enabled()
    )
