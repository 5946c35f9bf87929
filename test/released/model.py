"""The model in the released files. They pin its line numbers too, so only add to the end."""

import torch
import torch.nn.functional as F
from torch import nn

import lowering


@lowering.composite("released.gate")
def gate(x):
    return x * x.sigmoid()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.linear, self.norm = nn.Embedding(9, 8), nn.Linear(8, 8), nn.LayerNorm(8)
        self.register_buffer("total", torch.ones(8))
        for index, weight in enumerate(self.requires_grad_(False).parameters()):
            weight.copy_(wave(*weight.shape, phase=index))

    def forward(self, ids, seen, grid, *, scale=2):
        rows = self.table(ids)
        rows = self.norm(F.gelu(self.linear(rows)))
        pairs = gate(rows).reshape(-1, 2, 8)
        mixed = F.scaled_dot_product_attention(pairs, pairs, pairs, is_causal=True)
        self.total += rows.sum(0)
        seen.add_(scale)
        corner = grid.as_strided((2, 2), (1, 2))
        sign = torch.cond(grid.sum() > 0, torch.sin, torch.cos, (self.total * 1,))
        return {"mixed": mixed + self.total, "large": ids[ids > 3], "rest": (corner + 1, sign)}


def wave(*shape, phase=0):
    """Values that no release of PyTorch's generator changes."""
    return (torch.arange(torch.Size(shape).numel()) * 0.7 + phase).sin().reshape(shape)


def arguments(length):
    return torch.arange(length) * 5 % 9, torch.zeros(3), wave(3, 4, phase=length).T
