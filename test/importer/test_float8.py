"""float8 tensors are stored, moved and converted as in eager, and never computed with."""

import math

import pytest
import torch
import torch.nn.functional as F
from preserving import checked, checked_exactly
from torch import nn
from torchao import quantization as ao

import lowering

DTYPES = [torch.float8_e4m3fn, torch.float8_e5m2]


def every(dtype):
    return torch.arange(256).to(torch.uint8).view(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_conversions(dtype):
    def model(stored, x):
        widened = [stored.to(to) for to in (torch.float32, torch.bfloat16, torch.bool, *DTYPES)]
        narrowed = [y.to(dtype) for y in (x, x.half(), x.double(), x.nan_to_num(0, 0, 0).long())]
        return [y.float() for y in (*widened, *narrowed)]

    values = every(dtype).float().nan_to_num(0, 0, 0).sort().values
    ties = (values[1:] + values[:-1]) / 2
    beyond = torch.tensor([464, 465, 61439, 61440, 1e9, math.inf, math.nan])
    checked_exactly(model, (every(dtype), torch.cat([ties, ties * 1.001, beyond, -beyond])))


@pytest.mark.parametrize("dtype", DTYPES)
def test_moves(dtype):
    def model(stored, ids):
        table = stored.view(16, 16)
        moved = (
            F.embedding(ids, table),
            table.t()[1:9:2],
            table.roll(3, 0),
            table[ids, ids],
            torch.cat([table, table]),
        )
        return [x.float() for x in (*moved, torch.zeros_like(table))], table.t().view(torch.uint8)

    checked_exactly(model, (every(dtype), torch.tensor([3, 0, 15])))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_result(dtype):
    x = torch.linspace(-500, 500, 37)
    torch.testing.assert_close(lowering.compile(lambda x: x.to(dtype), (x,))(x), x.to(dtype))


def test_writes():
    def model(stored, x, ids):
        table = stored.clone().view(16, 16)
        table[ids], table[1], table[:, 2] = x[:2].to(stored.dtype), 1.3, x[0]
        return table.float()

    checked_exactly(model, (every(DTYPES[0]), torch.randn(2, 16) * 300, torch.tensor([3, 0])))


@pytest.mark.parametrize(
    "model", [lambda x: x * x, lambda x: x.abs(), lambda x: x.view(16, 16) @ x.view(16, 16)]
)
def test_arithmetic_is_refused(model):
    with pytest.raises(lowering.UnsupportedError, match=r"float8_e5m2 can be stored.*\.float\(\)"):
        lowering.export(model, (every(torch.float8_e5m2),))


def test_weights_stay_8_bit_through_saving_and_loading(tmp_path):
    torch.manual_seed(0)
    model, x = nn.Linear(32, 16).eval(), torch.randn(3, 32)
    ao.quantize_(model, ao.Float8WeightOnlyConfig())
    program = checked(model, (x,))
    assert "tensor<16x32xf8E4M3FN>" in str(program)
    program.save(tmp_path / "program")
    assert lowering.verify(tmp_path / "program")
    lowering.compile(tmp_path / "program").save(tmp_path / "compiled")
    torch.testing.assert_close(lowering.load(tmp_path / "compiled")(x), model(x))
