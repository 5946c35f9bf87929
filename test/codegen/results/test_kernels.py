"""The kernels at sizes that span several tiles and tasks and end in every kind of tail."""

import math

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import Each, assert_near, check
from torch import nn
from torch.export import Dim

import lowering

pytestmark = pytest.mark.usefixtures("guarded")


def test_matmuls():
    shapes = [(1, 300, 70), (97, 1, 33), (50, 131, 1), (131, 67, 257), (13, 2100, 48)]
    pairs = [(torch.randn(m, k), torch.randn(k, n)) for m, k, n in shapes]
    check(lambda pairs: [(a @ b).relu() for a, b in pairs], pairs)


def test_a_matmul_whose_every_size_is_dynamic():
    def model(a, b):
        return [a @ b + 1]

    every = [Dim.DYNAMIC] * 3
    example = (torch.randn(2, 7, 5), torch.randn(2, 5, 9))
    fast = lowering.compile(model, example, dynamic_shapes=(every, every))
    for batch, m, k, n in [(1, 1, 1, 1), (3, 6, 4, 16), (2, 301, 67, 43), (5, 2, 3, 130)]:
        args = (torch.randn(batch, m, k), torch.randn(batch, k, n))
        assert_near(fast(*args), model(*args))


def convolutions():
    layers = [
        nn.Conv2d(12, 40, 3, padding=1),
        nn.Conv2d(12, 17, 7, stride=2, padding=3),
        nn.Conv2d(12, 33, 1, stride=2),
        nn.Conv2d(12, 5, 1),
        nn.Conv2d(12, 18, (1, 3), padding=(2, 4), dilation=2, groups=3),
        nn.Conv2d(12, 12, 3, stride=2, padding=1, groups=12),
        nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), nn.Conv2d(12, 8, 3)),
        nn.ConvTranspose2d(12, 9, 4, stride=2, padding=1),
    ]
    return Each(layers).requires_grad_(False)


def test_convolutions():
    check(convolutions(), torch.randn(2, 12, 37, 29))


def test_convolutions_of_a_dynamic_image():
    model, sizes = convolutions(), {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    fast = lowering.compile(model, (torch.randn(2, 12, 9, 11),), dynamic_shapes=(sizes,))
    for batch, height, width in [(1, 5, 5), (3, 37, 29), (2, 6, 64)]:
        x = torch.randn(batch, 12, height, width)
        assert_near(fast(x), model(x))


def test_padding_is_zero_beside_a_nan():
    x = torch.randn(1, 12, 9, 14)
    x[0, 3, 0, 0] = x[0, 0, 4, 13] = math.nan
    check(Each(convolutions()[:2]), x)


def attend(q, k, v, keep):
    return [
        F.scaled_dot_product_attention(q, k, v, **how).transpose(1, 2).flatten(2)
        for how in ({}, {"is_causal": True}, {"attn_mask": keep, "scale": 0.3})
    ]


def attention_inputs(queries, keys):
    keep = torch.rand(queries, keys) > 0.5
    keep[0] = False
    q, k = torch.randn(2, 3, queries, 20), torch.randn(2, 3, keys, 20)
    return q, k, torch.randn(2, 3, keys, 37), keep


def test_attention():
    check(attend, *attention_inputs(131, 75))


def test_attention_of_dynamic_lengths():
    queries, keys = Dim("queries"), Dim("keys")
    shapes = ({2: queries}, {2: keys}, {2: keys}, (queries, keys))
    fast = lowering.compile(attend, attention_inputs(9, 5), dynamic_shapes=shapes)
    for lengths in [(2, 1), (7, 16), (200, 33), (35, 300)]:
        args = attention_inputs(*lengths)
        assert_near(fast(*args), attend(*args))


def test_rows_keep_nan_and_infinity():
    x = torch.randn(300, 77) * 30
    x[0, 76], x[1, 3], x[2], x[3, :70] = math.nan, math.inf, -math.inf, -math.inf
    check(lambda x: [x.softmax(1), x.log_softmax(1), F.layer_norm(x, [77]), x.relu(), x.amax(1)], x)


def test_long_sums_lose_no_precision():
    def model(x):
        rows = x.view(2, -1)
        return [x.sum(), x.mean(0), rows.sum(1), F.layer_norm(rows, rows.shape[1:])]

    x = torch.rand(300_000, 10) + 20
    assert_near(lowering.compile(model, (x,))(x), [y.float() for y in model(x.double())])


def test_long_products_lose_no_precision():
    def model(x, rows):
        return [x @ x, rows @ rows.T]

    args = (torch.rand(2_000_003), torch.rand(7, 200_001))
    exact = [y.float() for y in model(*(x.double() for x in args))]
    assert_near(lowering.compile(model, args)(*args), exact)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("depth", [768, 1000, 3072, 20_011])
@pytest.mark.cpu_only
def test_a_deep_matmul_rounds_no_more_than_a_shallow_one(depth):
    def error(depth):
        a, b = torch.randn(18, depth), torch.randn(depth, 96)
        exact = a.double() @ b.double()
        return (lowering.compile(torch.matmul, (a, b))(a, b) - exact).norm() / exact.norm()

    assert error(depth) < 1.25 * error(256)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_is_as_exact_as_its_argument(approximate):
    def gelu(x):
        return F.gelu(x, approximate=approximate)

    tiny = torch.logspace(-37, 0, 500)
    special = torch.tensor([math.nan, -math.inf, 1e30, -1e30, 0.0])
    x = torch.cat([torch.linspace(-9, 9, 100_001), tiny, -tiny, special])
    actual, exact = lowering.compile(gelu, (x,))(x), gelu(x.double())
    assert torch.equal(actual.isnan(), exact.isnan())
    assert ((actual - exact).abs() <= 2.5e-7 * x.abs())[~exact.isnan()].all()
    assert not actual[-2:].any()


def test_exp_is_right_from_subnormal_to_infinite(target):
    special = torch.tensor([math.nan, math.inf, -math.inf, 0.0, -1e30, 1e30])
    x = torch.cat([torch.linspace(-110, 95, 100_001), special])
    actual = lowering.compile(torch.exp, (x,), target=target)(x)
    torch.testing.assert_close(actual, x.exp(), rtol=3e-7, atol=1.5e-45, equal_nan=True)


def test_reductions_of_expanded_tensors():
    def model(row, a, b, image, window):
        wide = row.expand(3, 4, 5)
        blurred = F.conv2d(image, window.expand(3, 1, 3, 3), groups=3)
        return [wide.sum(1), wide.sum(2), wide.max(2).values, wide.softmax(1), a @ b, blurred]

    a, b = torch.randn(2, 1, 4, 5).double(), torch.randn(1, 3, 5, 2).double()
    check(model, torch.randn(1, 5), a, b, torch.randn(1, 3, 6, 6), torch.randn(1, 1, 3, 3))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("elements", "rows"), [(2**18, [256]), (2**16, [2]), (210, [6, 10]), (2 * 3**11, [27, 6, 729])]
)
def test_many_reshapes_that_do_not_cancel(elements, rows):
    def model(x):
        for count in rows * 12:
            x = x.view(count, -1).t().reshape(-1)
        return x

    x = torch.arange(elements)
    assert torch.equal(lowering.compile(model, (x,))(x), model(x))


@pytest.mark.one_in(2)
def test_a_long_chain_of_ops():
    def model(x):
        for _ in range(300):
            x = (x * 0.5).flip(0) + 1
        return [x]

    check(model, torch.randn(19))


def test_results_share_no_memory():
    x = torch.randn(4, 6)
    results = lowering.compile(lambda x: (x, x.view(-1), (y := x + 1), y), (x,))(x)
    assert_near(results, [x, x.view(-1), x + 1, x + 1])
    assert len({tensor.data_ptr() for tensor in (x, *results)}) == 5


def test_an_8_bit_weight_is_saved_in_8_bits(tmp_path):
    weight, scale = torch.randint(-127, 128, (256, 512), dtype=torch.int8), torch.rand(256, 1)

    def model(x):
        return [F.linear(x, weight * scale)]

    x = torch.randn(3, 512)
    fast = lowering.compile(lowering.export(model, (x,)))
    assert_near(fast(x), model(x))
    fast.save(tmp_path / "model")
    assert (tmp_path / "model/constants.safetensors").stat().st_size < 1.1 * weight.numel()
