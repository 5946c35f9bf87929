"""The fused ops that attention layers call in inference."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

PADDING = torch.tensor([[False, False, True], [True, True, True]])  # The second row gives NaN.
CAUSAL = torch.ones(3, 3).triu(1).bool()


def randomized(module):
    for parameter in module.parameters():
        nn.init.normal_(parameter, std=0.5)
    return module.eval()


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("settings", "masks"),
    [
        ({}, {}),
        ({"norm_first": True, "activation": "gelu"}, {"src_key_padding_mask": PADDING}),
        ({"layer_norm_eps": 0.1}, {"src_mask": CAUSAL * -0.5}),
    ],
)
@torch.no_grad()
def test_encoder_layer(spy, settings, masks):
    layer = randomized(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True, **settings))
    x = torch.randn(2, 3, 8)
    fast = torch.compile(layer, backend="lowering")
    assert_close(fast(x, **masks), layer(x, **masks), equal_nan=True)
    assert len(spy.runs) == 1


@pytest.mark.parametrize(
    "settings",
    [{}, {"need_weights": False}, {"average_attn_weights": False, "attn_mask": CAUSAL}],
)
@torch.no_grad()
def test_multihead_attention(spy, settings):
    attention = randomized(nn.MultiheadAttention(8, 2, batch_first=True))
    x = torch.randn(2, 3, 8)
    fast = torch.compile(attention, backend="lowering")
    assert_close(fast(x, x, x, **settings), attention(x, x, x, **settings))
    assert len(spy.runs) == 1
