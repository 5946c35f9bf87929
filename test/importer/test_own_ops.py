"""`torch.ops.lowering.attention` and `rotary`: their meaning, and their composites."""

import math

import pytest
import torch
import torch.nn.functional as F
from preserving import checked
from torch.export import Dim

import lowering
from lowering.capture.own_ops import ATTENTION, ROTARY

SDPA = "aten.scaled_dot_product_attention.default"


def attention_inputs(queries=5, keys=7, dtype=torch.float32):
    torch.manual_seed(0)
    shapes = (2, 4, queries, 8), (2, 2, keys, 8), (1, 2, keys, 3), (4, queries, keys), (4, 1, 1)
    q, k, v, bias, sinks = (torch.randn(shape).to(dtype) for shape in shapes)
    mask = torch.rand(2, 1, queries, keys) > 0.4
    mask[0, 0, 0] = False
    return q, k, v, mask, bias, sinks


def with_everything(q, k, v, mask, bias, sinks, rounds=False):
    return ATTENTION(q, k, v, mask, bias, sinks, True, 0.7, True, 2.5, -3.0, rounds)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_attention_is_its_steps(dtype):
    q, k, v, mask, bias, sinks = given = attention_inputs(dtype=dtype)
    k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
    scores = torch.where(mask, torch.tanh(q @ k.mT * 0.7 / 2.5) * 2.5 + bias, -3.0)
    scores = scores.masked_fill(torch.arange(7) > torch.arange(5)[:, None], -math.inf)
    weights = torch.cat([scores, sinks.expand(2, 4, 5, 1)], -1).softmax(-1, dtype=torch.float32)
    torch.testing.assert_close(
        with_everything(*given, rounds=True), weights[..., :-1].to(dtype) @ v
    )


def test_plain_attention_is_version_1():
    q, k, v, mask, *_ = attention_inputs()
    expected = F.scaled_dot_product_attention(q, k, v, mask, scale=1.0, enable_gqa=True)
    torch.testing.assert_close(ATTENTION(q, k, v, mask, enable_gqa=True), expected)


def test_attention_is_one_composite_at_any_lengths():
    queries, keys = Dim("queries", min=1), Dim("keys", min=1)
    shapes = {2: queries}, {2: keys}, {2: keys}, {2: queries, 3: keys}, {1: queries, 2: keys}, None
    calls = attention_inputs(), attention_inputs(1, 1), attention_inputs(9, 4)
    program = checked(with_everything, *calls, compiled=True, dynamic_shapes=shapes)
    (composite,) = program.composites
    assert (composite.name, composite.version) == (SDPA, 2)
    assert [(op.outcome, op.composite) for op in program.source_ops] == [("preserved", SDPA)]


def turned(x, interleaved):
    if interleaved:
        return torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


@pytest.mark.parametrize(("interleaved", "dtype"), [(False, torch.bfloat16), (True, torch.float32)])
def test_rotary(interleaved, dtype):
    def inputs(length):
        shapes = (2, 3, length, 10), (length, 10), (2, 1, length, 10)
        return tuple(torch.randn(shape).to(dtype) for shape in shapes)

    def model(x, cos, sin):
        return ROTARY(x, cos, sin, interleaved)

    x, cos, sin = inputs(4)
    assert torch.equal(model(x, cos, sin), x * cos + turned(x, interleaved) * sin)
    length = Dim("length", min=1)
    shapes = {2: length}, {0: length}, {2: length}
    program = checked(model, inputs(4), inputs(1), compiled=True, dynamic_shapes=shapes)
    assert [(x.name, x.version) for x in program.composites] == [("lowering.rotary", 1)]


@pytest.mark.parametrize("preserve", [[], [SDPA], ["lowering.rotary"]])
def test_each_is_preserved_by_its_composites_name(preserve):
    def model(x):
        return ATTENTION(ROTARY(x, x, x, False), x, x, softcap=2.0)

    program = checked(model, (torch.randn(2, 3, 4),), preserve=preserve)
    assert [x.name for x in program.composites] == preserve


@pytest.mark.parametrize(
    ("model", "rule"),
    [
        (lambda x: ROTARY(x, x, x, False), "last size must be even"),
        (lambda x: ROTARY(x, x.half(), x, False), "one floating-point dtype"),
        (lambda x: ATTENTION(x, x, x[:1]), "key and value need one length"),
        (lambda x: ATTENTION(x, x, x, bias=x), "must match"),
    ],
)
def test_operands_that_do_not_fit_are_refused(model, rule):
    with pytest.raises(RuntimeError, match=rule):
        model(torch.ones(2, 3))
    with pytest.raises(lowering.ExportError):
        lowering.export(model, (torch.ones(2, 3),))
