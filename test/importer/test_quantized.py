"""PT2E models keep their quantize and dequantize ops, and their int8 weights."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from preserving import checked, names, ramp
from torch import nn
from torch.export import Dim
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

from lowering import DEFAULT_PRESERVE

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
    assert sorted(names(program)) == sorted(op for op in DEFAULT_PRESERVE if "quantize" in op)


def test_a_converted_model_runs_from_int8_weights():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Upsample(scale_factor=2), nn.Conv2d(4, 2, 1)
    x, shapes = torch.randn(2, 3, 6, 6), ({0: Dim.AUTO},)
    graph = torch.export.export(nn.Sequential(*layers).eval(), (x,), dynamic_shapes=shapes).module()
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(graph, quantizer)
    prepared(x)
    model = convert_pt2e(prepared)

    program = checked(model, (x,), (torch.randn(3, 3, 6, 6),), dynamic_shapes=shapes, compiled=True)
    assert set(names(program)) == {
        "quantized_decomposed.quantize_per_tensor.default",
        "quantized_decomposed.dequantize_per_tensor.default",
        "quantized_decomposed.dequantize_per_channel.default",
        "aten.upsample_nearest2d.vec",
    }
    assert [w.dtype for w in program.weights.values() if w.dim() == 4] == [torch.int8] * 2
