"""Attention with a soft cap, a bias, sinks and rounded scores, on each path of its kernel."""

import math

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import assert_near
from torch.export import Dim

import lowering
from lowering.capture.own_ops import ATTENTION, ROTARY

pytestmark = pytest.mark.usefixtures("guarded")

F32, BF16, F16 = torch.float32, torch.bfloat16, torch.float16
SHARES = {F32: 1e-5, BF16: 1e-2, F16: 2e-3}


def inputs(queries, keys, dtype=F32):
    """Each query sees a window that ends before the last keys. The very first sees nothing."""
    shapes = (2, 6, queries, 13), (2, 2, keys, 13), (2, 2, keys, 21), (6, 1, 1)
    q, k, v, sinks = (torch.randn(shape).to(dtype) for shape in shapes)
    last = torch.arange(queries)[:, None] + torch.randint(keys, (2, 1, 1, 1))
    mask = (torch.arange(keys) <= last) & (torch.arange(keys) > last - 20)
    mask[0, 0, 0] = False
    return q, k, v, mask, sinks


def distances(q, k):
    return torch.arange(k.size(-2)) - torch.arange(q.size(-2))[:, None]


def lowest(mask, dtype):
    return torch.zeros(mask.shape, dtype=dtype).masked_fill(~mask, torch.finfo(dtype).min)


def capped(q, k, v, mask, sinks, **settings):
    return ATTENTION(q, k, v, softcap=1.5, is_causal=True, scale=4.0, **settings)


def alibi_with_sinks(q, k, v, mask, sinks, **settings):
    return ATTENTION(q, k, v, mask, sinks * distances(q, k) / 16, sinks, scale=0.3, **settings)


def finite_mask(q, k, v, mask, sinks, **settings):
    """The masked score also takes the place of a bias of -inf."""
    bias = torch.where(mask, 1.0, -math.inf)
    return ATTENTION(q, k, v, mask, bias, masked_score=-1e4, **settings)


def float_mask(q, k, v, mask, sinks, **settings):
    return ATTENTION(q, k, v, lowest(mask, q.dtype), softcap=30.0, scale=0.3, **settings)


def infinite_mask(q, k, v, mask, sinks, **settings):
    mask = torch.where(mask, 1.0, -math.inf)
    return ATTENTION(q, k, v, mask, k[0, 0, :, 0], sinks.new_full((), -math.inf), **settings)


def buckets(q, k, v, mask, sinks, **settings):
    bucket = (distances(q, k).abs() + 1).log2().long().clamp(max=5)
    bias = F.embedding(bucket, sinks.view(6, 1) * sinks.view(1, 6)).permute(2, 0, 1)
    return ATTENTION(q, k, v, distances(q, k).abs() < 9, bias, is_causal=True, **settings)


def integer_bias(q, k, v, mask, sinks, **settings):
    return ATTENTION(q, k, v, mask[..., :1], distances(q, k) % 3, sinks.view(-1)[:1], **settings)


def version_1(q, k, v, mask, sinks, rounds_scores, **settings):
    return F.scaled_dot_product_attention(q, k, v, lowest(mask, q.dtype), **settings)


MODELS = capped, alibi_with_sinks, finite_mask, float_mask, infinite_mask, buckets, integer_bias
PRECISIONS = (F32, False), (BF16, True), (F16, True), (BF16, False)


def grouped(model, rounds):
    return lambda q, k, v, mask, sinks: [
        model(q, k, v, mask, sinks, enable_gqa=True, rounds_scores=rounds)
    ]


def kernels(fast, name):
    return [x for x in fast.kernels if name in x.name]


@pytest.mark.one_in(15)
@pytest.mark.parametrize(("dtype", "rounds"), PRECISIONS)
@pytest.mark.parametrize("model", [*MODELS, version_1])
def test_any_lengths(model, dtype, rounds):
    model = grouped(model, rounds)
    queries, keys = Dim("queries", min=1), Dim("keys", min=1)
    shapes = {2: queries}, {2: keys}, {2: keys}, {2: queries, 3: keys}, None
    fast = lowering.compile(model, inputs(4, 9, dtype), dynamic_shapes=shapes)
    assert len(kernels(fast, "attention")) == 1
    for lengths in ((1, 1), (1, 37), (2, 300), (5, 16), (17, 7), (70, 130)):
        given = inputs(*lengths, dtype)
        assert_near(fast(*given), model(*given), SHARES[dtype])


@pytest.mark.one_in(31)
@pytest.mark.parametrize(("dtype", "rounds"), PRECISIONS[:3])
@pytest.mark.parametrize("model", MODELS)
def test_packed_keys(model, dtype, rounds, target):
    model, given = grouped(model, rounds), inputs(45, 45, dtype)
    fast = lowering.compile(model, given, target=target)
    assert len(kernels(fast, "attention")) == 1
    assert_near(fast(*given), model(*given), SHARES[dtype])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("queries", [1, 30])
def test_a_row_of_finite_masked_scores_is_the_mean_of_all_values(queries):
    def model(*given):
        return [grouped(x, False)(*given)[0] for x in (finite_mask, float_mask, version_1)]

    given = inputs(queries, 100)
    rows = [result[0, 0, 0] for result in lowering.compile(model, given)(*given)]
    assert_near(rows, [given[2][0, 0].mean(0)] * 3)


@pytest.mark.cpu_only
@pytest.mark.one_in(2)
@pytest.mark.parametrize("model", [alibi_with_sinks, infinite_mask])
def test_no_key_past_the_last_visible_one_is_read(model):
    model = grouped(model, True)
    _, k, v, mask, _ = given = inputs(3, 100, BF16)
    mask[..., 41:] = False
    fast, expected = lowering.compile(model, given), model(*given)
    k[:, :, 41:] = v[:, :, 41:] = math.nan
    assert_near(fast(*given), expected, SHARES[BF16])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [BF16, F16])
def test_the_roundings_of_large_scores_are_kept(dtype):
    def model(q, k, v, rounds=True):
        return [ATTENTION(q, k, v, scale=0.7, softcap=900.0, rounds_scores=rounds)]

    # Whole numbers make the products exact, and close keys make the roundings matter.
    q, k = (torch.randint(n, (3, 40, 16)).to(dtype) for n in (3, 2))
    given = q + 4, k + 9, torch.randn(3, 40, 8).to(dtype)
    assert_near(lowering.compile(model, given)(*given), model(*given), SHARES[dtype])
    with pytest.raises(AssertionError):
        assert_near(model(*given, rounds=False), model(*given), 10 * SHARES[dtype])


@pytest.mark.cpu_only
def test_rotary_takes_no_more_kernels_than_its_steps():
    def model(x, weight, cos, sin, rotate):
        q = (x @ weight).view(1, 9, 4, 8).transpose(1, 2)
        return rotate(q, cos, sin) @ weight[:8]

    def steps(q, cos, sin):
        return q * cos + torch.cat([-q[..., 4:], q[..., :4]], -1) * sin

    def count(rotate, preserve):
        given = tuple(torch.randn(shape) for shape in ((9, 32), (32, 32), (9, 8), (9, 8)))
        program = lowering.export(lambda *x: model(*x, rotate), given, preserve=preserve)
        return len(lowering.compile(program).kernels)

    assert count(lambda *x: ROTARY(*x, False), ["lowering.rotary"]) <= count(steps, [])
