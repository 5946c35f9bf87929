"""Layers whose weights torchao has quantized are compiled with the ops around them."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torchao import quantization as ao


@pytest.mark.parametrize(
    "config",
    [
        ao.Int8WeightOnlyConfig(),
        ao.Int8DynamicActivationInt8WeightConfig(),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(16)),
    ],
)
def test_one_partition_serves_each_instance(spy, config):
    for _ in range(2):
        model = nn.Sequential(nn.Embedding(20, 32), nn.Linear(32, 8), nn.ReLU()).eval()
        ao.quantize_(model, config)
        ao.quantize_(model[0], ao.IntxWeightOnlyConfig(), lambda *_: True)
        ids = torch.randint(20, (2, 5))
        with torch.no_grad():
            assert_close(torch.compile(model, backend="lowering")(ids), model(ids))
    assert (len(spy.programs), len(spy.runs)) == (1, 2)
    packed = [w for w in spy.programs[0].weights.values() if w.numel() > 64]
    assert [(w.dtype, w.numel()) for w in packed] == [(torch.int8, 32 * 8)]
