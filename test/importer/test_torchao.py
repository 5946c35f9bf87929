"""torchao's ops are composites that give eager's bits, and its quantized models compile."""

import re
import subprocess
import sys

import pytest
import torch
from preserving import checked, checked_exactly, names
from torch import nn
from torch.export import Dim
from torchao import quantization as ao
from torchao.kernel import intmm
from torchao.quantization import MappingType, PerAxis, PerGroup

import lowering

DEQUANTIZE = "torchao.dequantize_affine.default"


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def round_trip(x, mapping, block, dtype, *limits, **options):
    scale, zero = ao.choose_qparams_affine(x, mapping, block, dtype, *limits, **options)
    steps = ao.quantize_affine(x, block, scale, zero, dtype, *limits)
    back = ao.dequantize_affine(steps, block, scale, zero, dtype, *limits, output_dtype=x.dtype)
    return scale, zero, steps, back, ao.dequantize_affine(steps, block, scale, None, dtype, *limits)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_ops_match_to_the_bit(dtype):
    def model(x):
        no_clipping = MappingType.SYMMETRIC_NO_CLIPPING_ERR
        return [
            round_trip(x, MappingType.ASYMMETRIC, (1, 1, 32), torch.int8, keepdim=True),
            round_trip(x, MappingType.ASYMMETRIC, (2, 3, 8), torch.uint4, eps=0.01),
            round_trip(x, MappingType.SYMMETRIC, x.shape, torch.uint8, scale_dtype=torch.float32),
            round_trip(x, no_clipping, (4, 1, 16), torch.int8, -8, 7, zero_point_dtype=torch.int8),
        ]

    x = randn(4, 6, 32, dtype=dtype)
    program = checked_exactly(model, (x,), (x.abs() * 30,), ((x * 8).round() / 4,), (x * 0,))
    assert len(set(names(program))) == 3


def test_attributes_leave_nothing_to_defaults():
    program = lowering.export(
        lambda x: round_trip(x, MappingType.SYMMETRIC, (1, 4), torch.uint4)[3], (randn(2, 8),)
    )
    choose, quantize, dequantize = (dict(x.attributes) for x in program.composites)
    assert (choose["scale_dtype"], choose["eps"]) == ("float32", torch.finfo().tiny)
    assert (quantize["quant_min"], quantize["quant_max"]) == (0, 15)
    assert list(dequantize["block_size"]) == [1, 4]
    assert (dequantize["quant_max"], dequantize["output_dtype"]) == (15, "float32")


def test_dynamic_sizes_need_no_branch():
    def model(x):
        blocks = (1, 8), x.shape, (x.shape[0], 4)
        return [round_trip(x, MappingType.ASYMMETRIC, b, torch.int8, keepdim=True) for b in blocks]

    calls, shapes = [(randn(n, 8),) for n in (3, 1, 8)], ({0: Dim("rows", min=1)},)
    assert "stablehlo.if" not in str(checked_exactly(model, *calls, dynamic_shapes=shapes))


def test_a_size_that_would_change_the_rank_of_the_scales_is_refused():
    def model(x):
        return ao.choose_qparams_affine(x, MappingType.SYMMETRIC, x.shape, torch.int8)

    fast = lowering.compile(model, (randn(3, 8),), dynamic_shapes=({0: Dim("rows", min=1)},))
    with pytest.raises(lowering.ArgumentError, match="keep their rank"):
        fast(randn(1, 8))


ASYMMETRIC = {"mapping_type": MappingType.ASYMMETRIC}
CONFIGS = {
    "w8": ao.Int8WeightOnlyConfig(),
    "w8_groups": ao.Int8WeightOnlyConfig(granularity=PerGroup(16)),
    "w4_groups": ao.IntxWeightOnlyConfig(torch.int4, PerGroup(16), **ASYMMETRIC),
    "a8w8": ao.Int8DynamicActivationInt8WeightConfig(),
    "a8w4": ao.Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(16)),
}


class Transposed(nn.Linear):
    """PyTorch's own `linear` multiplies such an input by a broadcast weight."""

    def forward(self, x):
        return super().forward(x.transpose(0, 1))


def quantized_linear(config, dtype):
    torch.manual_seed(0)
    model = Transposed(32, 8, dtype=dtype).eval().requires_grad_(False)
    ao.quantize_(model, CONFIGS[config])
    return model


@pytest.mark.one_in(2)
@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_linear_layer_is_one_product_with_an_8_bit_matrix(config, dtype):
    is_half = dtype == torch.bfloat16
    calls = [(randn(2, n, 32, dtype=dtype),) for n in ((5, 1) if is_half else (5,))]
    program = checked(
        quantized_linear(config, dtype),
        *calls,
        dynamic_shapes=({1: Dim("length", min=1)},) if is_half else None,
        compiled=True,
        tolerance=0.02 if is_half else None,
    )
    (product,) = re.findall(r"stablehlo\.dot_general.*", str(program))
    assert "batching" not in product
    assert [w.dtype for w in program.weights.values() if w.shape == (8, 32)] == [torch.int8]


@pytest.mark.parametrize("has_vnni", [False, True])
def test_the_integer_product_of_any_cpu(monkeypatch, has_vnni):
    monkeypatch.setattr(intmm, "_cpu_is_amx_tile_supported", lambda: False)
    monkeypatch.setattr(intmm, "_cpu_is_vnni_supported", lambda: has_vnni)
    program = checked(quantized_linear("a8w8", torch.float32), (randn(2, 3, 32),), compiled=True)
    assert ("xui8>" in str(program)) == has_vnni


@pytest.mark.parametrize(
    "config",
    [
        ao.IntxWeightOnlyConfig(torch.int8, PerAxis(0), **ASYMMETRIC),
        ao.IntxWeightOnlyConfig(torch.int4, PerGroup(4)),
    ],
)
def test_embeddings_and_convolutions(config):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(20, 8), nn.Conv2d(8, 4, 1)).eval()
    ao.quantize_(model, config, lambda layer, _: hasattr(layer, "weight"))
    program = checked(model, (torch.randint(20, (2, 8, 3)),), compiled=True)
    assert names(program) == [DEQUANTIZE] * 2


def test_a_program_that_the_user_exported():
    model, x = quantized_linear("a8w4", torch.float32), randn(2, 5, 32)
    program = checked(model, (x,), exported=torch.export.export(model, (x,)))
    assert names(program).count(DEQUANTIZE) == 2
    assert "batching" not in str(program)


def test_torchao_is_not_imported():
    code = "import sys, lowering.api.program; assert 'torchao' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
