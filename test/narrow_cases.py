"""Products of narrow factors, at awkward sizes and with values at the ends of their ranges."""

import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
import torchao.quantization  # noqa: F401  It defines the affine ops.
from torch import nn

Q = torch.ops.quantized_decomposed


def extremes(*shape, low=-128, high=127, dtype=torch.int8):
    """Random, but for a first slice of the least value and a last one of the greatest."""
    values = torch.randint(low, high + 1, shape)
    values[0], values[-1] = low, high
    return values.to(dtype)


def dequantize(x, zero, scale=0.25):
    limits = torch.iinfo(x.dtype)
    return Q.dequantize_per_tensor(x, scale, zero, limits.min, limits.max, x.dtype)


class Weight(nn.Module):
    """Has a scale for each output channel, or for each `group` of its inputs."""

    def __init__(self, *shape, bits=8, group=None, is_symmetric=True):
        super().__init__()
        self.low, self.high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
        self.block = [1, group] if group else [1, *shape[1:]]
        blocks = shape[0], shape[1] // group if group else 1
        zeros = extremes(*blocks, low=self.low, high=self.high).flip(0)
        self.register_buffer("values", extremes(*shape, low=self.low, high=self.high))
        self.register_buffer("scales", 2.0 ** torch.randint(-6, -3, blocks))
        self.register_buffer("zeros", zeros * (not is_symmetric))

    def forward(self):
        return torch.ops.torchao.dequantize_affine(
            self.values, self.block, self.scales, self.zeros, torch.int8, self.low, self.high
        )


class Linears(nn.Module):
    """Bytes of both signs and floats, times weights of every form."""

    def __init__(self):
        super().__init__()
        self.odd = nn.ModuleList(
            [Weight(21, 37), Weight(19, 37, bits=4), Weight(5, 37, is_symmetric=False)]
        )
        self.grouped = nn.ModuleList(
            [
                Weight(35, 48, group=8),
                Weight(35, 48, bits=4, group=16),
                Weight(9, 48, bits=4, group=24, is_symmetric=False),
            ]
        )

    def example(self, rows=13):
        scales, zeros = 2.0 ** torch.randint(-2, 2, (rows, 1)), extremes(rows, 1).flip(0)
        return (
            extremes(rows, 37, low=0, high=255, dtype=torch.uint8),
            extremes(rows, 48),
            scales,
            zeros,
        )

    def forward(self, unsigned, signed, scales, zeros):
        rows = torch.ops.torchao.dequantize_affine(signed, [1, 48], scales, zeros, torch.int8)
        return [
            *(F.linear(dequantize(unsigned, 255), weight()) for weight in self.odd),
            *(F.linear(rows, weight()) for weight in self.grouped),
            torch._int_mm(signed, self.grouped[0].values.t()).float(),
            dequantize(signed, -128).t() @ dequantize(unsigned, 3),
        ]


class WeightsAlone(Linears):
    def example(self, rows=13):
        return torch.randn(rows, 37), torch.randn(rows, 48)

    def forward(self, x, y):
        return [
            *(F.linear(x, weight()) for weight in self.odd),
            *(F.linear(y, weight()) for weight in self.grouped),
        ]


class Convolutions(nn.Module):
    """Their padding must read as the zero point."""

    def __init__(self):
        super().__init__()
        self.stem, self.whole = Weight(19, 3, 5, 5), Weight(11, 16, 3, 3)
        self.grouped, self.depthwise = Weight(6, 8, 2, 3, bits=4), Weight(16, 1, 3, 3)

    def example(self, side=11):
        unsigned = extremes(3, 16, side, 17, low=0, high=255, dtype=torch.uint8)
        return extremes(3, 3, side, 10), unsigned

    def forward(self, signed, unsigned):
        return [
            F.conv2d(dequantize(signed, 127), self.stem(), stride=2, padding=2),
            F.conv2d(dequantize(unsigned, 200), self.whole(), padding=1),
            F.conv2d(dequantize(unsigned, 9), self.grouped(), padding=3, dilation=2, groups=2),
            F.conv2d(dequantize(unsigned, 255), self.depthwise(), padding=1, groups=16),
        ]


class Halves(nn.Module):
    def __init__(self, dtype=torch.bfloat16):
        super().__init__()
        self.dtype = dtype
        self.odd, self.deep = nn.Linear(37, 21), nn.Linear(600, 9)
        self.stem, self.whole = nn.Conv2d(3, 5, 3, padding=1), nn.Conv2d(6, 19, 2, padding=1)
        self.to(dtype).requires_grad_(False)

    def example(self, rows=13):
        shapes = (rows, 37), (rows, 600), (2, 3, rows, 9), (2, 6, rows, 15)
        return tuple(torch.randn(shape).to(self.dtype) for shape in shapes)

    def forward(self, x, y, image, features):
        results = self.odd(x), self.deep(y), self.stem(image), self.whole(features), x.t() @ y
        return [result.float() for result in results]
