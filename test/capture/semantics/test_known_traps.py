"""Models that other PyTorch compilers get wrong, and that need more than a line of op_cases.py."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from op_cases import ramp
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.high, self.low = nn.Linear(4, 2), nn.Linear(4, 2)

    def forward(self, x):
        return torch.cond(x.amax() > 3, lambda t: self.high(t), lambda t: self.low(t) * 2, (x,))


def halve_until_small(x):
    start = torch.zeros((), dtype=torch.int64), x
    return torch.while_loop(lambda _, v: v.amax() > 1, lambda k, v: (k + 1, v * 0.5), start)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)

    def forward(self, x, unused):
        return x - self.norm(x)


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Residual()

    def forward(self, x):
        return self.block(x, x[0])


class FoldedWeight(nn.Module):
    """Its weight is dequantized for each channel, with no quantize before that."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weight", ramp(3, 4, dtype=torch.int8) - 6)
        self.register_buffer("scales", torch.tensor([0.5, 0.1, 0.02]))

    def forward(self, x):
        ops, how = torch.ops.quantized_decomposed, (0.25, 3, -128, 127, torch.int8)
        x = ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *how), *how)
        weight = ops.dequantize_per_channel(self.weight, self.scales, None, 0, -127, 127, how[-1])
        return F.linear(x, weight)


@torch.library.custom_op("traps::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return (x / limit).tanh() * limit


soft_clip.register_fake(lambda x, limit: torch.empty_like(x))

# Each model, with what it preserves.
TRAPS = {
    "cond_weights": (Branches(), []),
    "while_loop": (halve_until_small, []),
    "unused_result": (lambda x: x.sin().topk(3, dim=0).indices + 1, ["aten.topk"]),
    "nested_composite": (Outer(), [Residual, nn.LayerNorm]),
    "keep_aliasing_op": (lambda x: torch.mul(*x.split([1, 3], dim=1)), ["aten.split_with_sizes"]),
    "pt2e_folded_weight": (FoldedWeight(), []),
    "vmap": (lambda x: torch.vmap(torch.dot)(x, x + 1), []),
    "custom_op": (lambda x: soft_clip(x, 2.0) + 1, []),
}


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", TRAPS)
def test_trap_matches_eager(name):
    model, preserve = TRAPS[name]
    program = lowering.export(
        model, (ramp(6, 4),), preserve=[*lowering.DEFAULT_PRESERVE, *preserve]
    )
    assert len(program.composites) >= len(preserve)
    fast = lowering.compile(program)
    with torch.no_grad():
        for x in (ramp(6, 4), ramp(6, 4) / 30):
            assert_close(fast(x), model(x))


def test_a_specialised_dynamic_composite():
    def model(x):
        return F.gelu(x).sum(1)

    program = lowering.export(model, (ramp(3, 5),), dynamic_shapes=({0: Dim.AUTO},))
    fixed = program.specialize([(7, 5)])
    assert [composite.name for composite in fixed.composites] == ["aten.gelu.default"]
    assert_close(lowering.compile(fixed)(ramp(7, 5)), model(ramp(7, 5)))


def test_an_empty_result_shows_no_old_memory():
    fast = lowering.compile(lambda x: (torch.empty_like(x, dtype=torch.int32), -x), (ramp(4, 3),))
    for _ in range(3):
        empty, _ = fast(ramp(4, 3))
        assert_close(empty, torch.zeros(4, 3, dtype=torch.int32))
        empty.fill_(7)
