import math

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import Each, algorithms, assert_near, check
from narrow_cases import Weight, dequantize, extremes
from torch import nn
from torch.export import Dim

import lowering

pytestmark = [pytest.mark.usefixtures("guarded"), pytest.mark.cpu_only]


def force(model, x, dynamic_shapes=None, **fields):
    """Compiles every convolution with Winograd's method."""
    program = lowering.export(model, (x,), dynamic_shapes=dynamic_shapes)
    schedules = lowering.Schedules()
    for kernel in lowering.compile(program).kernels:
        if kernel.name.startswith("conv"):
            schedules = schedules.changed(kernel, algorithm="winograd", **fields)
    fast = lowering.compile(program, schedules=schedules, threads=3)
    assert "tiles" not in algorithms(fast)
    return fast


def layers(channels):
    paddings = {70: 1, 3: 0, 16: (3, 2)}
    return Each(nn.Conv2d(channels, n, 3, padding=pad) for n, pad in paddings.items()).eval()


def test_it_is_the_default_where_it_pays(target):
    model = Each([nn.Sequential(nn.Conv2d(40, 72, 3, padding=1), nn.ReLU())]).requires_grad_(False)
    assert "winograd" in algorithms(check(model, torch.randn(2, 40, 37, 29), target=target))


def test_it_is_not_the_default_where_it_does_not():
    def model(x, pixel, weight):
        return [first(x), wide(pixel), F.conv2d(pixel.repeat(1, 1, 2, 2), weight)]

    first, wide = nn.Conv2d(3, 32, 3).requires_grad_(False), nn.Conv2d(64, 64, 3).eval()
    args = torch.randn(1, 3, 40, 40), torch.randn(1, 64, 3, 3), torch.randn(64, 64, 3, 3)
    assert "winograd" not in algorithms(check(model, *args))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "fields",
    [
        {"patch": 2, "tiles_per_task": 3},
        {"patch": 4, "rows": 3, "vectors": 1, "lanes": 4, "order": [0, 2, 1], "prefetch": 2},
    ],
)
def test_patches_tiles_and_panels_end_anywhere(fields):
    model, x = layers(21), torch.randn(2, 21, 13, 18)
    assert_near(force(model, x, **fields)(x), model(x))


def test_an_image_of_any_size():
    model, sizes = layers(8), {0: Dim.DYNAMIC, 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    fast = force(model, torch.randn(2, 8, 9, 11), (sizes,), patch=4)
    for batch, height, width in [(1, 3, 3), (3, 37, 29), (2, 4, 64)]:
        x = torch.randn(batch, 8, height, width)
        assert_near(fast(x), model(x))


@pytest.mark.parametrize("patch", [2, 4])
def test_nan_and_infinity_reach_only_the_windows_that_hold_them(patch):
    model, x = layers(5), torch.randn(1, 5, 14, 15)
    with torch.no_grad():
        model[0].weight[:9, 1] = 0
        model[1].weight[2, 0, 1, 1] = math.inf
    x[0, 0, 0, 0], x[0, 1, 5, 6], x[0, 2, 13, 14], x[0, 3, 6, 7] = math.nan, *[math.inf] * 3
    x[0, 4, 9, 2] = -math.inf
    assert_near(force(model, x, patch=patch)(x), model(x))


def test_an_overflow_in_the_transforms_is_not_in_the_result():
    model, x = layers(2), torch.full((1, 2, 8, 8), 1e38)
    x[..., ::2] *= -1
    expected = model(x)
    assert all(y.isfinite().all() for y in expected)
    assert_near(force(model, x, patch=4)(x), expected)


@pytest.mark.parametrize("patch", [2, 4])
def test_a_filter_of_whole_numbers_counts_exactly(patch):
    model, mask = layers(24), (torch.rand(1, 24, 13, 14) > 0.3).float()
    for layer in model.requires_grad_(False):
        layer.weight.copy_(torch.randint_like(layer.weight, -2, 4))
        layer.bias.zero_()
    assert all(map(torch.equal, force(model, mask, patch=patch)(mask), model(mask)))


@pytest.mark.parametrize("patch", [2, 4])
def test_an_outlier_does_not_drown_its_neighbours(patch):
    model, x = layers(24), torch.randn(1, 24, 21, 22)
    x[0, 3, 5, 5], x[0, :, 14, 16], x[0, 7, 20, 0] = -1e9, 1e4, 1e6
    for got, want in zip(force(model, x, patch=patch)(x), model(x), strict=True):
        calm = (want.abs().amax(1, keepdim=True) < 10).expand_as(want)
        torch.testing.assert_close(got[calm], want[calm], rtol=0, atol=2e-5)


def test_a_window_of_zeros_gives_zero():
    model, x = Each([nn.Conv2d(24, 20, 3, padding=1, bias=False)]), torch.randn(1, 24, 21, 22)
    x[..., 3:12, 6:17] = 0
    assert torch.equal(force(model, x, patch=4)(x)[0] == 0, model(x)[0] == 0)


def test_the_error_stays_far_below_the_tolerance():
    model, x = Each([nn.Conv2d(256, 64, 3)]), torch.randn(1, 256, 22, 22).relu()
    (actual,) = force(model, x, patch=4)(x)
    assert_near([actual.double()], model.double()(x.double()), share=5e-6)


def test_other_convolutions_refuse_it():
    model = Each([nn.Conv2d(8, 8, 3, stride=2)])
    with pytest.raises(lowering.ArgumentError, match="its algorithm must be tiles"):
        force(model, torch.randn(1, 8, 9, 9))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("patch", [2, 4])
@pytest.mark.parametrize("channels", [3, 114, 231])
def test_bytes_are_exact_at_their_extremes(patch, channels):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = Weight(19, channels, 3, 3)

        def forward(self, x):
            return F.conv2d(dequantize(x, 255), self.weight(), padding=1)

    model, x = Model(), extremes(4, channels, 9, 14, low=0, high=255, dtype=torch.uint8)
    # Stripes and checks drive the transforms to their extremes too.
    x[1] = torch.tensor([255, 0, 0, 255]).repeat(4)[:14] ^ (torch.arange(9)[:, None] // 2 % 2 * 255)
    model.weight.values[1] = torch.tensor([[-128, 127, -128], [127, -128, 127], [-128, 127, -128]])
    exact = F.conv2d(dequantize(x, 255).double(), model.weight().double(), padding=1)
    assert torch.equal(force(model, x, patch=patch)(x), exact.float())
