"""Infinite, NaN, zero, huge and tiny constants, which no rewrite may treat as ordinary numbers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import lowering

TARGETS = ["cpu", "cuda-sim"]
# Two scales for each channel.
SCALES = [(torch.inf, 1), (-torch.inf, 2), (torch.nan, 1), (0, torch.inf), (0, 1), (1, 1)]
SCALES += [(1e30, 1e-30), (1e-30, 1e-20), (1e20, 1e20), (1e25, 1), (1e-25, 1), (-1e38, 1e-38)]
# Of the input and of the weights.
MAGNITUDES = [(1, 1), (2.0**-80, 2.0**80), (2.0**80, 2.0**-80), (2.0**-40, 1), (2.0**60, 1)]


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        count = len(SCALES)
        self.linear, self.conv = nn.Linear(5, count), nn.Conv2d(5, count, 3, padding=1)
        self.plain, self.norm = nn.Conv2d(5, count, 1, bias=False), nn.BatchNorm2d(count, eps=0)
        self.scales = nn.Parameter(torch.ones(2, count))

    def forward(self, x):
        first, second = self.scales
        across, down = first[:, None, None], second[:, None, None]
        return [
            self.linear(x) * first * second,
            (self.conv(x) * across + 1) * down,
            self.plain(x) * across,
            self.norm(self.plain(x)),
        ]


@pytest.mark.parametrize("target", TARGETS)
@torch.no_grad()
def test_scales_after_products(target):
    ordinary, x = Scaled().eval(), torch.randint(-9, 10, (2, 5, 5, 5)).float()
    fast = lowering.compile(ordinary, (x,), target=target)
    for of_input, of_weights in MAGNITUDES:
        model = copy.deepcopy(ordinary)
        # Small whole numbers times powers of 2 sum exactly, so a sum's sign is beyond doubt.
        for layer in (model.linear, model.conv, model.plain):
            layer.weight.copy_(torch.randint_like(layer.weight, -9, 10) * of_weights)
        for layer in (model.linear, model.conv):
            layer.bias.copy_(torch.randint_like(layer.bias, -9, 10) * of_input * of_weights)
        model.scales.copy_(torch.tensor(SCALES).T)
        model.norm.running_var[:4] = torch.tensor([0, 0, torch.inf, 1e-44])
        model.norm.running_mean[1] = 1
        model.norm.weight[4:] = model.scales[0, :-4]
        fast.update_weights(model.state_dict())
        given = x * of_input
        assert_close(fast(given), model(given), rtol=1e-5, atol=1e-44, equal_nan=True)


@pytest.mark.parametrize("target", TARGETS)
def test_a_large_scale_of_attention_makes_no_query_overflow(target):
    def attend(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, scale=1e10)

    query, key, value = torch.randn(3, 1, 2, 9, 8)
    args = query * 1e29, key * 1e-39, value
    assert attend(*args).isfinite().all()
    assert_close(lowering.compile(attend, args, target=target)(*args), attend(*args))


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_transposed_convolution_needs_finite_weights(value):
    model = nn.Sequential(nn.ConvTranspose1d(2, 3, 3, stride=2))
    model[0].weight.data[0, 1, 2] = value
    with pytest.raises(lowering.UnsupportedError, match=r"conv_transpose1d.*'0\.weight' holds"):
        lowering.export(model, (torch.ones(1, 2, 5),))
