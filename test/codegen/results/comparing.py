"""Compares compiled code with eager, to a share of the largest output."""

import torch
from torch import nn

import lowering


def assert_near(actual, expected, share=1e-5):
    for got, want in zip(actual, expected, strict=True):
        bound = share * want[want.isfinite()].abs().max().item()
        torch.testing.assert_close(got, want, rtol=0, atol=bound, equal_nan=True)


def check(model, *args, **options):
    fast = lowering.compile(model, args, **options)
    assert_near(fast(*args), model(*args))
    return fast


def algorithms(fast):
    return {kernel.schedule["algorithm"] for kernel in fast.kernels}


class Each(nn.ModuleList):
    def forward(self, x):
        return [layer(x) for layer in self]
