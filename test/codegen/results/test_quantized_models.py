"""Whole quantized models: what is stored between their kernels, and what a call reads."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import assert_near
from narrow_cases import Q, dequantize, extremes
from quantized_models import with_pt2e
from torch import nn
from torch.export import Dim
from torchao import quantization as ao

import lowering
from lowering.pipeline.stages import Compilation

pytestmark = pytest.mark.cpu_only


def requantize(x):
    """Where the quantizers would leave floats."""
    return dequantize(Q.quantize_per_tensor(x, 0.02, 0, 0, 255, torch.uint8), 0, 0.02)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.residual = nn.Conv2d(3, 17, 3, padding=1), nn.Conv2d(17, 17, 1)
        self.depthwise, self.head = nn.Conv2d(17, 17, 3, groups=17), nn.Conv2d(34, 5, 1)

    def forward(self, x):
        x = self.stem(x).relu()
        x = requantize((self.residual(x) + x).relu())
        y = requantize(F.relu6(self.depthwise(F.pad(F.max_pool2d(x, 2), (0, 2, 1, 1)))))
        return self.head(torch.cat([F.interpolate(y, scale_factor=2.0, mode="bilinear"), x], 1))


def stored_types(program):
    """The element type of each tensor that a call's kernels give."""
    main = Compilation.of(program).text("scheduled").split("func.func @main")[1]
    return re.findall(r"lowering\.call .* -> tensor<(?:[\d?]+x)*(\w+)>", main)


@pytest.mark.one_in(2)
@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize("quantizer", ["x86", "xnnpack"])
def test_activations_stay_bytes(quantizer):
    x = torch.randn(2, 3, 12, 20)
    model = with_pt2e(Network(), (x,), quantizer)
    program = lowering.export(model, (x,))
    # The result is written by the last convolution, and then transposed.
    assert set(stored_types(program)[:-2]) == {"i8"}
    fast = lowering.compile(program)
    assert [k.schedule["dot"] > 1 for k in fast.kernels if "dot" in k.schedule] == [True] * 3
    assert lowering.verify(model, (x,))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_a_dynamic_batch(target):
    x, shapes = torch.randn(2, 3, 8, 8), ({0: Dim.AUTO},)
    model = with_pt2e(Network(), (x,), "xnnpack", dynamic_shapes=shapes)
    fast = lowering.compile(model, (x,), dynamic_shapes=shapes, target=target)
    x = torch.randn(5, 3, 8, 8)
    assert_near([fast(x)], [model(x)], share=0.02)


@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize("zero", [-128, 3, 127])
def test_moving_a_quantize_changes_no_bit(zero):
    def quantize(x, scale=0.25, low=-128):
        return Q.quantize_per_tensor(x, scale, zero, low, 127, torch.int8)

    def model(x, steps):
        return (
            quantize(F.pad(F.relu6(x), (1, 2))),
            quantize(F.pad(x, (1, 2)), low=5),
            quantize(torch.cat([x.clamp(-1.1, 0.9), dequantize(steps, zero)])),
            quantize(dequantize(quantize(x * 3), zero).relu(), low=-5),
            quantize(F.max_pool2d(dequantize(steps, zero), 3, 2, 1)),
            quantize(dequantize(steps, zero), scale=0.3),
            dequantize(F.pad(steps, (1, 1), value=zero), zero),
        )

    x = (torch.arange(2 * 9 * 33).reshape(2, 9, 33) - 300) / 8
    x[0, 0, :4] = torch.tensor([math.inf, -math.inf, 1e30, -1e30])
    x[1, 0, :2] = torch.tensor([0x7FC00000, 0x7FFFFFFF], dtype=torch.int32).view(torch.float32)
    args = x, extremes(2, 9, 33)
    torch.testing.assert_close(lowering.compile(model, args)(*args), model(*args), rtol=0, atol=0)


GROUPS = ao.PerGroup(32)
CONFIGS = {
    "w8": (8, ao.Int8WeightOnlyConfig),
    "w8 in groups": (9, lambda: ao.IntxWeightOnlyConfig(torch.int8, GROUPS)),
    "w4": (5, lambda: ao.IntxWeightOnlyConfig(torch.int4, GROUPS)),
    "a8w8": (8, ao.Int8DynamicActivationInt8WeightConfig),
    "a8w4": (5, lambda: ao.Int8DynamicActivationIntxWeightConfig(torch.int4, GROUPS)),
}


def count_bytes(fast):
    """What is held for a call, and what its kernels read and write."""
    manifest = fast.artifact.manifest
    return sum(manifest.constants), sum(term[0] for site in manifest.sites for term in site.bytes)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", CONFIGS)
def test_no_weight_is_dequantized_whole(name, dtype):
    bits, config = CONFIGS[name]
    model, x = nn.Sequential(nn.Linear(512, 256)).to(dtype).eval(), torch.randn(1, 512).to(dtype)
    ao.quantize_(model, config())
    fast = lowering.compile(model, (x,))
    assert_near([fast(x)], [model(x)], share=1e-5 if dtype == torch.float32 else 2e-2)
    assert max(count_bytes(fast)) < 1.15 * 512 * 256 * bits / 8


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_embedding_dequantizes_only_its_rows(dtype, target):
    model, ids = (
        nn.Sequential(nn.Embedding(1001, 64)).to(dtype).eval(),
        torch.tensor([[1000, 0, 7]]),
    )
    ao.quantize_(model, CONFIGS["w4"][1](), lambda module, _: isinstance(module, nn.Embedding))
    fast = lowering.compile(model, (ids,), target=target)
    assert torch.equal(fast(ids), model(ids))
    assert count_bytes(fast)[0] < 1.15 * 1001 * 64 * 5 / 8
    assert [site.kernel.split("_")[0] for site in fast.artifact.manifest.sites][-1] == "gather"
    assert all("1001" not in site.kernel for site in fast.artifact.manifest.sites)


@pytest.mark.one_in(len(CONFIGS))
@pytest.mark.parametrize("name", CONFIGS)
def test_the_simulated_gpu_agrees(name):
    model, x = nn.Sequential(nn.Linear(64, 24)).eval(), torch.randn(5, 64)
    ao.quantize_(model, CONFIGS[name][1]())
    assert_near([lowering.compile(model, (x,), target="cuda-sim")(x)], [model(x)])
