"""The kernels that resize one axis, and grid samples, at sizes around their vectors and blocks."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import lowering

pytestmark = pytest.mark.usefixtures("guarded")

FILTERS = [("bicubic", True), ("bilinear", False), ("bicubic", False)]
SPATIAL = {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}


def image(*shape, dtype=torch.uint8, is_last=False):
    x = torch.randint(256, shape, generator=torch.Generator().manual_seed(0)).to(dtype)
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if is_last else x


def assert_matches(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        bound = {torch.uint8: 0, torch.float32: 3e-3, torch.float64: 1e-9}[want.dtype]
        torch.testing.assert_close(got, want, rtol=0, atol=bound, equal_nan=True)


def resize(x, size, mode, antialias):
    return F.interpolate(x, size, mode=mode, antialias=antialias)


def resamples(fast):
    return [kernel for kernel in fast.kernels if kernel.schedule["algorithm"] == "rows"]


@pytest.mark.one_in(2)
@pytest.mark.parametrize("is_last", [False, True])
def test_bytes_of_any_size_equal_eagers(is_last):
    def model(x, like):
        return [resize(x, like.shape, *how) for how in FILTERS]

    example = image(2, 3, 12, 9, is_last=is_last), torch.empty(5, 14)
    fast = lowering.compile(model, example, dynamic_shapes=(SPATIAL, (Dim.DYNAMIC,) * 2))
    assert len(resamples(fast)) >= 4
    # At 224 some weights are ties, and past 2048 eager's floor in f32 shows.
    sizes = itertools.product([(2, 3), (37, 135), (3, 4099)], [(2, 31), (37, 224), (9, 2057)])
    for before, after in sizes:
        args = image(2, 3, *before, is_last=is_last), torch.empty(after)
        assert_matches(fast(*args), model(*args))


@pytest.mark.one_in(3)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
def test_static_sizes_with_any_lanes(dtype):
    def model(x):
        images = resize(x, (7, 270), *FILTERS[0]), resize(x, (5, 21), *FILTERS[1])
        return [each.contiguous() for each in images]

    x = image(1, 3, 35, 200, dtype=dtype, is_last=True)
    if dtype.is_floating_point:
        x[0, 1, 17, 100] = torch.nan
    program = lowering.export(model, (x,))
    fast = lowering.compile(program)
    assert_matches(fast(x), model(x))
    assert all(kernel.name.startswith("resize") for kernel in fast.kernels)
    schedules = lowering.Schedules()
    for kernel, lanes in zip(resamples(fast), itertools.cycle([64, 16, 4])):
        schedules = schedules.changed(kernel, lanes=lanes, rows_per_task=40)
    assert_matches(lowering.compile(program, schedules=schedules)(x), model(x))


@pytest.mark.one_in(12)
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("channels", [3, 11])
def test_grid_samples(channels, padding, target):
    sample = partial(F.grid_sample, padding_mode=padding, align_corners=padding == "border")

    def model(x, grid):
        plane, points = x[:, :, 0], grid[:, 0, ..., :2]
        images = [sample(plane, points, mode) for mode in ("bilinear", "nearest", "bicubic")]
        return [*images, sample(x, grid, "bilinear")]

    x = image(2, channels, 3, 9, 24, dtype=torch.float32)
    x[0, 0, 0, 0, 0] = torch.inf
    grid = torch.rand(2, 2, 3, 37, 3, generator=torch.Generator().manual_seed(0)) * 1.4 - 0.7
    # The first row of points keeps away from the edges, where taps are no neighbours.
    grid[:, :, 1] *= 4
    grid[:, :, 2, :3, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    fast = lowering.compile(model, (x, grid), target=target)
    assert sum(kernel.name.startswith("grid_sample") for kernel in fast.kernels) == 4
    assert_matches(fast(x, grid), model(x, grid))
