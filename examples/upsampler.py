"""A small model for the command line: `lowering run examples/upsampler.py:make`."""

import torch
import torch.nn.functional as F
from torch import nn


class Upsampler(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 8, 3, padding=1)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return F.interpolate(F.gelu(self.conv(image)), scale_factor=2.0, mode="bilinear")


def make() -> tuple[nn.Module, tuple[torch.Tensor]]:
    torch.manual_seed(0)
    return Upsampler().eval(), (torch.randn(1, 3, 16, 16),)
