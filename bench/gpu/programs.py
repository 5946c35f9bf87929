"""Functions with dynamic shapes, loops and branches. They travel as source, as their own eager."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

import lowering


def dynamic_block(x: Tensor, weight: Tensor) -> Tensor:
    heads = F.linear(F.layer_norm(x, [256]), weight / 16).unflatten(2, (3, 4, 64))
    attended = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
    return x + attended.transpose(1, 2).flatten(2)


def dynamic_image(x: Tensor, weight: Tensor) -> Tensor:
    y = F.conv2d(x, weight, padding=1).relu()
    return F.interpolate(y, scale_factor=2.0, mode="bilinear").softmax(1)


def segments(x: Tensor, ends: Tensor) -> Tensor:
    edges = F.pad(ends, (1, 0))

    def chunk(i: Tensor | int) -> Tensor:
        return x[edges[i] : edges[i + 1]].softmax(0)

    if torch.compiler.is_exporting():
        return lowering.loop_for(ends.shape[0], chunk, ())
    # `loop_for` comes with the front end, which needs a newer PyTorch than the check does.
    return torch.cat([chunk(i) for i in range(len(ends))])


def branches(x: Tensor, weight: Tensor) -> Tensor:
    y = torch.cond(x.sum() > 0, lambda x: x @ weight, lambda x: x.cos() * 9, (x,))
    return torch.while_loop(lambda y: y.abs().max() > 1, lambda y: (y / 2,), (y,))[0]


def rearranging(x: Tensor, rows: Tensor) -> Tensor:
    ranked = x.sort(1).values.cumsum(1).index_add(0, rows, x[rows])
    return torch.cat([ranked[x[:, 0] > 0], x.mT.contiguous().view_as(x), x.var(0, keepdim=True)])


def _random(*shapes: tuple[int, ...]) -> tuple[Tensor, ...]:
    return tuple(map(torch.randn, shapes))


# Each has its calls, and the dynamic dimensions of its first argument.
PROGRAMS: dict[Callable[..., Tensor], tuple[Callable[[], list[tuple[Tensor, ...]]], list[int]]] = {
    dynamic_block: (
        lambda: [_random((b, n, 256), (768, 256)) for b, n in ((2, 77), (1, 3), (3, 130))],
        [0, 1],
    ),
    dynamic_image: (
        lambda: [_random((1, 8, h, w), (16, 8, 3, 3)) for h, w in ((33, 20), (5, 64))],
        [2, 3],
    ),
    segments: (
        lambda: [(torch.randn(40, 8), torch.tensor(e)) for e in ([3, 9, 40], [0, 7, 7])],
        [],
    ),
    branches: (
        lambda: [(torch.randn(9, 9) + shift, torch.randn(9, 9)) for shift in (1, -1)],
        [],
    ),
    rearranging: (
        lambda: [(torch.randn(50, 70), torch.randint(50, (20,))) for _ in range(2)],
        [],
    ),
}
