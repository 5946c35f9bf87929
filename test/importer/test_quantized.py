"""PT2E models keep their quantize and dequantize ops, and their int8 weights."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from preserving import checked, checked_exactly, names, ramp
from quantized_models import with_pt2e
from torch import nn
from torch.export import Dim

Q = torch.ops.quantized_decomposed


def test_pt2e_folded_weight():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("w", ramp(3, 4, dtype=torch.int8) - 6)
            self.register_buffer("s", torch.tensor([0.5, 0.1, 0.02]))

        def forward(self, x):
            x = Q.quantize_per_tensor(x, 0.25, 3, -128, 127, torch.int8)
            x = Q.dequantize_per_tensor(x, 0.25, 3, -128, 127, torch.int8)
            w = Q.dequantize_per_channel(self.w, self.s, None, 0, -127, 127, torch.int8)
            return F.linear(x, w)

    program = checked(Model(), (ramp(2, 4) / 8,), compiled=True)
    assert [composite.attributes["dtype"] for composite in program.composites] == ["int8"] * 3
    assert program.weights["w"].dtype == torch.int8


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32])
@pytest.mark.parametrize("real", [torch.float32, torch.float64])
def test_halves_round_to_even_and_the_ends_saturate(dtype, real):
    def model(x, scales, zeros):
        results = []
        for kind, parameters in (
            ("per_tensor", (0.1, 7)),
            ("per_tensor", (scales[1], zeros[1])),
            ("per_channel", (scales, zeros, 1)),
        ):
            steps = getattr(Q, f"quantize_{kind}")(x, *parameters, 0, 100, dtype)
            results += [steps, getattr(Q, f"dequantize_{kind}")(steps, *parameters, 0, 100, dtype)]
        return results

    scales, zeros = torch.tensor([0.5, 0.1, 0.3], dtype=real), torch.tensor([0, 9, 40])
    args = (ramp(40, 3) / 4 - 10, scales, zeros)
    program = checked(model, args, compiled=real == torch.float32)
    assert len(set(names(program))) == 6


def test_a_converted_model_runs_from_int8_weights():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Upsample(scale_factor=2), nn.Conv2d(4, 2, 1)
    x, shapes = torch.randn(2, 3, 6, 6), ({0: Dim.AUTO},)
    model = with_pt2e(nn.Sequential(*layers), (x,), dynamic_shapes=shapes)

    program = checked(model, (x,), (torch.randn(3, 3, 6, 6),), dynamic_shapes=shapes, compiled=True)
    assert set(names(program)) == {
        "quantized_decomposed.quantize_per_tensor.default",
        "quantized_decomposed.dequantize_per_tensor.default",
        "quantized_decomposed.dequantize_per_channel.default",
        "aten.upsample_nearest2d.vec",
    }
    assert [w.dtype for w in program.weights.values() if w.dim() == 4] == [torch.int8] * 2


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("quantizer", "is_dynamic"), [("x86", True), ("xnnpack", False), ("xnnpack", True)]
)
def test_other_quantizers_and_dynamic_scales(quantizer, is_dynamic):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3))
    x, shapes = torch.randn(4, 16), ({0: Dim.AUTO},)
    model = with_pt2e(layers, (x,), quantizer, dynamic_shapes=shapes, is_dynamic=is_dynamic)
    program = checked(model, (x,), (torch.rand(7, 16) * 20,), dynamic_shapes=shapes, compiled=True)
    assert ("quantized_decomposed.choose_qparams.tensor" in names(program)) == is_dynamic


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_chosen_scales_tokens_and_groups_match_to_the_bit(dtype):
    def model(x):
        results = []
        for choose in (Q.choose_qparams.tensor, Q.choose_qparams_symmetric.tensor):
            results += [*choose(x, 0, 255, 2**-12, torch.uint8), *choose(x, -8, 7, 0.1, torch.int8)]
        scales, zeros = Q.choose_qparams_per_token_asymmetric(x, torch.int8)
        for given in ((scales, zeros), (scales.to(dtype), zeros.to(torch.int8))):
            how = (*given, -128, 127, torch.int8)
            steps = Q.quantize_per_token(x, *how)
            results += [*given, steps, Q.dequantize_per_token(steps, *how, dtype)]
        how = (scales.view(-1, 2).float(), zeros.view(-1, 2), -8, 7, torch.int8, 32)
        steps = Q.quantize_per_channel_group(x.view(-1, 64), *how)
        no_zeros = Q.dequantize_per_channel_group(steps, how[0], None, *how[2:], dtype)
        return [*results, steps, no_zeros, Q.dequantize_per_channel_group(steps, *how, dtype)]

    x = torch.randn(16, 32, generator=torch.Generator().manual_seed(0)).to(dtype)
    program = checked_exactly(model, (x,), (x.abs() * 30,), (-x.abs(),), (x * 0,))
    assert len(set(names(program))) == 7
