"""Attention over sequences that are packed end to end: `python examples/packed_attention.py`."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import lowering

DYNAMIC_SHAPES = {"tokens": {0: Dim("tokens")}, "ends": {0: Dim("segments")}}


class PackedAttention(nn.Module):
    """Each token attends to those of its own segment. Segment `i` stops before `ends[i]`."""

    def __init__(self, width: int = 32, heads: int = 4, max_tokens: int | None = None) -> None:
        super().__init__()
        self.heads, self.max_tokens = heads, max_tokens
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: torch.Tensor, ends: torch.Tensor) -> torch.Tensor:
        edges = F.pad(ends, (1, 0))
        projected = self.project(tokens).unflatten(1, (3, self.heads, -1))

        def attend(i: torch.Tensor) -> torch.Tensor:
            segment = projected[edges[i] : edges[i + 1]]
            query, key, value = segment.permute(1, 2, 0, 3)
            return F.scaled_dot_product_attention(query, key, value).transpose(0, 1)

        attended = lowering.loop_for(ends.shape[0], attend, (), max_sizes=self.max_tokens)
        return self.merge(attended.flatten(1))


def batch(lengths: list[int], width: int = 32) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.randn(sum(lengths), width), torch.tensor(lengths).cumsum(0)


def main() -> None:
    torch.manual_seed(0)
    model = PackedAttention().eval()
    fast = lowering.compile(model, batch([3, 5, 2]), dynamic_shapes=DYNAMIC_SHAPES)
    for lengths in ([3, 5, 2], [0, 7, 0, 0, 1, 40, 0], [1]):
        inputs = batch(lengths)
        torch.testing.assert_close(fast(*inputs), model(*inputs))
        print(f"segments of {lengths} tokens: as in eager")


if __name__ == "__main__":
    main()
