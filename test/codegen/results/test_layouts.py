"""Kernels whose vectors are not neighbours in memory, or whose form depends on the layout."""

import math

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import Each, algorithms, assert_near, check
from torch import nn
from torch.export import Dim

import lowering

pytestmark = pytest.mark.usefixtures("guarded")

IMAGE = ({0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC},)


def check_sizes(model, channels, sizes):
    fast = lowering.compile(model, (torch.randn(2, channels, 9, 11),), dynamic_shapes=IMAGE)
    for batch, height, width in sizes:
        x = torch.randn(batch, channels, height, width)
        assert_near(fast(x), model(x))


def transposes(x):
    return [
        x.permute(0, 2, 3, 1).contiguous(),
        (x.transpose(2, 3) + 1).flatten(2),
        F.pad(x.permute(3, 1, 0, 2), (2, 1)),
    ]


@pytest.mark.cpu_only
def test_transposes(target):
    assert "transpose" in algorithms(check(transposes, torch.randn(2, 19, 150, 71), target=target))


def test_a_softmax_reads_a_stored_transpose():
    assert "transpose" in algorithms(check(lambda x: [x.T.softmax(-1)], torch.randn(70, 40)))


def test_transposes_of_any_size():
    check_sizes(transposes, 19, [(1, 1, 1), (3, 16, 32), (2, 70, 133)])


def test_short_strides_and_flips(target):
    def model(x, counts):
        return [x[:, ::2], x[:, 1::3], x[:, 2::4], x[:, ::5], x.flip(1), counts[:, 1::2].flip(1)]

    args = torch.randn(3, 203), torch.randint(9, (3, 203), dtype=torch.int16)
    actual = lowering.compile(model, args, target=target)(*args)
    assert all(map(torch.equal, actual, model(*args)))


def pads(x):
    rows = x.flatten(0, 1)
    return [
        F.pad(x, (3, 40, 1, 0), value=2.5),
        F.pad(rows[..., ::2], (1, 1)),
        F.pad(x.expand(2, *x.shape), (5, 0)),
        F.pad(x.reshape(x.shape[0], -1), (7, 9)),
        F.pad(x > 0, (2, 1), value=True).float(),
    ]


def test_pads_read_nothing_outside_their_source(target):
    check(pads, torch.randn(2, 3, 5, 37), target=target)


def test_pads_of_any_size():
    check_sizes(pads, 3, [(1, 1, 1), (3, 2, 16), (2, 7, 70)])


def resizes(x):
    steps = [("nearest", 2), ("bilinear", 0.5), ("bicubic", 1.7), ("nearest-exact", 0.3)]
    return [
        *(F.interpolate(x, scale_factor=scale, mode=mode) for mode, scale in steps),
        F.interpolate(x, size=(5, 45), mode="bilinear", align_corners=True),
        F.interpolate(x.transpose(2, 3), size=(3, 22), mode="bilinear"),
    ]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("width", [7, 53])
def test_resizes_along_rows(target, width):
    check(resizes, torch.randn(1, 2, 6, width), target=target)


@pytest.mark.one_in(2)
def test_resizes_along_rows_of_any_length():
    check_sizes(resizes, 2, [(1, 7, 7), (2, 8, 31), (1, 40, 33), (1, 7, 700)])


def transposed_convolutions():
    layers = [
        nn.ConvTranspose2d(6, 20, 4, stride=2, padding=1),
        nn.ConvTranspose2d(6, 5, 3, stride=2, padding=1, output_padding=1),
        nn.ConvTranspose2d(6, 17, 2, stride=2),
        nn.ConvTranspose2d(6, 4, (7, 3), stride=(3, 1), padding=(2, 0), output_padding=(2, 0)),
        nn.ConvTranspose2d(6, 4, (1, 2), stride=3),
        nn.ConvTranspose2d(6, 4, 3, stride=2, dilation=2, groups=2),
        nn.ConvTranspose2d(6, 9, (4, 3), stride=(2, 4), dilation=(3, 6), padding=1, groups=3),
        nn.ConvTranspose2d(6, 6, (4, 3), stride=2, dilation=(1, 3), padding=1, groups=6),
    ]
    return Each(layers).requires_grad_(False)


def test_transposed_convolutions():
    x = torch.randn(2, 6, 9, 14)
    x[0, 0, 4, 4], x[1, 2, 0, 13] = math.inf, math.nan
    check(transposed_convolutions(), x)


def test_transposed_convolutions_of_any_size():
    check_sizes(transposed_convolutions(), 6, [(1, 2, 2), (3, 10, 21)])


def test_transposed_convolutions_in_one_and_three_dimensions():
    line, volume = nn.ConvTranspose1d(3, 8, 16, 8, 4), nn.ConvTranspose3d(2, 3, 3, 2, 1)
    check(lambda a, b: [line(a), volume(b)], torch.randn(2, 3, 11), torch.randn(1, 2, 3, 4, 5))


def depthwise():
    layers = [
        nn.Conv2d(45, 45, 3, padding=1, groups=45),
        nn.Conv2d(45, 45, 5, stride=2, padding=2, groups=45),
        nn.Conv2d(45, 45, (3, 9), padding=(2, 8), dilation=2, groups=45),
    ]
    return Each(layers).requires_grad_(False)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("width", [5, 23])
@pytest.mark.cpu_only
def test_depthwise_convolutions_take_several_pixels_at_once(target, width):
    fast = check(depthwise(), torch.randn(2, 45, 6, width), target=target)
    assert all(k.schedule["rows"] > 1 for k in fast.kernels if k.name.startswith("window_conv"))


def norms_after_a_convolution():
    norms = Each([nn.GroupNorm(4, 20), nn.GroupNorm(1, 20), nn.InstanceNorm2d(20, affine=True)])
    model = nn.Sequential(nn.Conv2d(3, 20, 1), norms).requires_grad_(False)
    for weight in norms.parameters():
        weight.normal_()
    return model


def test_group_norms_keep_channels_last():
    fast = check(norms_after_a_convolution(), torch.randn(2, 3, 9, 35))
    assert "rows" not in algorithms(fast)


def test_group_norms_of_any_size():
    check_sizes(norms_after_a_convolution(), 3, [(2, 2, 3), (3, 40, 17)])


def test_a_large_mean_does_not_swamp_a_group():
    def model(x):
        return [F.group_norm(x.transpose(1, 2), 2)]

    x = torch.randn(1, 3000, 32) + 100
    exact = [y.float() for y in model(x.double())]
    assert_near(lowering.compile(model, (x,))(x), exact)


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64, torch.float64])
def test_transposes_of_wide_elements(dtype, target):
    x = (torch.randn(2, 19, 70, 37) * 1e6).to(dtype)
    fast = lowering.compile(transposes, (x,), target=target)
    assert all(map(torch.equal, fast(x), transposes(x)))
    assert "transpose" in algorithms(fast)


def stacks(x):
    pairs = torch.stack([x, x + 1], -1)
    return [
        pairs,
        torch.stack([x, x * 2, x * 3], -1).double(),
        torch.cat([pairs * 2, x[..., None], pairs[..., :1]], -1),
        torch.stack([(x * 9).to(torch.int8)] * 2, -1).float(),
    ]


def test_short_last_dimensions_are_interleaved(target):
    check(stacks, torch.randn(2, 3, 5, 43), target=target)
    check(stacks, torch.randn(2, 3, 19, 1), target=target)


def test_interleaving_takes_any_size():
    check_sizes(stacks, 3, [(1, 1, 1), (2, 3, 7), (1, 2, 70)])


def test_columns_of_any_width_are_reduced():
    def model(x):
        return [x.sum(0), x.flatten(0, 2).amax(0), (x * x).flatten(0, 2).mean(0)]

    check_sizes(model, 3, [(1, 1, 1), (300, 7, 3), (17, 2, 65), (5, 1, 200)])


def rolls(x):
    return [x.roll((3, -20), (2, 3)), x.roll(x.shape[2] // 2, 3), x.roll(5)]


def test_rolls_of_any_size():
    check_sizes(rolls, 3, [(1, 1, 1), (2, 3, 20), (1, 7, 33)])


def positions_of_maxima(x):
    windows = [(2, 2, 0, 1, True), (3, 2, 1, 1, True), (3, 1, 1, 2, False), (6, 3, 2, 1, False)]
    return [F.max_pool2d(x, *window, return_indices=True)[1] for window in windows]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_pools_choose_among_ties_as_eager_does(layout):
    def draw(*shape):
        values = torch.tensor([-math.inf] * 9 + [-0.0, 0.0, 0.0, 1.0, math.nan])
        return values[torch.randint(len(values), shape)].contiguous(memory_format=layout)

    sizes = ({2: Dim.DYNAMIC(min=5), 3: Dim.DYNAMIC(min=5)},)
    fast = lowering.compile(positions_of_maxima, (draw(2, 19, 9, 11),), dynamic_shapes=sizes)
    for x in draw(2, 19, 5, 6), draw(2, 19, 12, 37):
        assert all(map(torch.equal, fast(x), positions_of_maxima(x)))
