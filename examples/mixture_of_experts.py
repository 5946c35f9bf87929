"""Sends each token to its best experts: `python examples/mixture_of_experts.py`."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import lowering

DYNAMIC_SHAPES = {"tokens": {0: Dim("tokens")}}


class MixtureOfExperts(nn.Module):
    """An expert computes only on the tokens that chose it, which may be none."""

    def __init__(
        self, width: int = 32, experts: int = 8, choices: int = 2, max_tokens: int | None = None
    ) -> None:
        super().__init__()
        self.choices = choices
        self.max_rows = max_tokens and max_tokens * choices
        self.router = nn.Linear(width, experts)
        self.up = nn.Parameter(torch.randn(experts, width, 2 * width) / width**0.5)
        self.down = nn.Parameter(torch.randn(experts, 2 * width, width) / width**0.5)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        scores, chosen = self.router(tokens).topk(self.choices)
        gates = scores.softmax(1)

        def run_expert(expert: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
            rows, ranks = (chosen == expert).nonzero().unbind(1)
            answers = F.gelu(tokens[rows] @ self.up[expert]) @ self.down[expert]
            return answers * gates[rows, ranks, None], rows

        answers, rows = lowering.loop_for(len(self.up), run_expert, (), max_sizes=self.max_rows)
        return torch.zeros_like(tokens).index_add(0, rows, answers)


def main() -> None:
    torch.manual_seed(0)
    model = MixtureOfExperts().eval()
    fast = lowering.compile(model, (torch.randn(16, 32),), dynamic_shapes=DYNAMIC_SHAPES)
    for count in (16, 1, 301):
        tokens = torch.randn(count, 32)
        torch.testing.assert_close(fast(tokens), model(tokens))
        print(f"{count} tokens: as in eager")


if __name__ == "__main__":
    main()
