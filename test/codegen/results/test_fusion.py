"""What is computed in which kernel, and in which order."""

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import assert_near, check
from torch import nn
from torch.export import Dim

import lowering

pytestmark = pytest.mark.usefixtures("guarded")


def names(fast):
    return [kernel.name.rpartition("_")[0] for kernel in fast.kernels if kernel.function == "main"]


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.fuse = nn.Conv2d(64 + 5 + 96, 24, 1)

    def forward(self, small, large, tiny):
        small = F.interpolate(small, scale_factor=2, mode="bilinear")
        tiny = F.interpolate(tiny, scale_factor=4, mode="bicubic")
        return [self.fuse(torch.cat([small, large, tiny], 1)).relu()]


def pyramid(batch, height, width):
    levels = (64, 2), (5, 4), (96, 1)
    return tuple(torch.randn(batch, c, height * k, width * k) for c, k in levels)


def test_each_image_is_convolved_at_its_own_size():
    convolutions = [x for x in names(check(Pyramid().eval(), *pyramid(1, 3, 5))) if "conv" in x]
    assert sorted(convolutions) == [f"conv1x1_1x{x}x24" for x in ("12x20", "3x5", "6x10")]


def test_a_deferred_resize_takes_any_size_and_spreads_nan_as_eager_does():
    model, (batch, height, width) = Pyramid().eval(), map(Dim, ("batch", "height", "width"))
    sizes = [{0: batch, 2: k * height, 3: k * width} for k in (2, 4)]
    sizes.append({0: batch, 2: height, 3: width})
    fast = lowering.compile(model, pyramid(2, 3, 5), dynamic_shapes=sizes)
    assert sum("conv" in name for name in names(fast)) > 1
    images = pyramid(3, 7, 6)
    images[0][1, 9, 4, 4] = images[2][0, 0, 0, 5] = torch.nan
    assert_near(fast(*images), model(*images))


def test_a_weight_is_rearranged_in_advance():
    model = nn.ConvTranspose2d(16, 16, 4, 2, 1, groups=16).eval()
    fast = check(model, torch.randn(1, 16, 6, 6))
    ahead = [k.name for k in fast.artifact.manifest.kernels if k.function == "prepare"]
    assert any(name.startswith("map_2x2x1x1x2x2x16") for name in ahead)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.blur = nn.Conv2d(8, 16, 1), nn.Conv2d(16, 16, 3, padding=1, groups=16)

    def forward(self, x, rows):
        y = F.gelu(self.blur(self.mix(x).relu())).flatten(2)
        added = torch.zeros(9, y.shape[0], y.shape[2]).index_add(0, rows, y[:, :3].transpose(0, 1))
        ranked = (y * 2).max(1)
        return [(y + 1).softmax(-1) * y, added, ranked[0], torch.cat([y.sin(), y], 1).cumsum(1) + 1]


@pytest.mark.parametrize("field", ["fuse_inputs", "fuse_epilogue"])
def test_any_kernel_can_be_taken_apart(field, tmp_path):
    model, rows = Everything().eval(), torch.tensor([4, 0, 4])
    sizes = {0: Dim.DYNAMIC, 3: Dim.DYNAMIC}, None
    program = lowering.export(model, (torch.randn(2, 8, 5, 6), rows), dynamic_shapes=sizes)
    whole, schedules = lowering.compile(program), lowering.Schedules()
    for kernel in whole.kernels:
        if field in kernel.schedule:
            schedules = schedules.changed(kernel, **{field: 0})
    apart, x = lowering.compile(program, schedules=schedules), torch.randn(3, 8, 5, 19)
    assert_near(apart(x, rows), model(x, rows))
    assert sum(name.startswith(field.removeprefix("fuse_")) for name in names(apart)) > 2
    lowering.Schedules(apart.kernels).save(tmp_path / "all.json")
    assert names(lowering.compile(program, schedules=tmp_path / "all.json")) == names(apart)


def test_only_what_is_fused_can_be_taken_apart():
    program = lowering.export(lambda x: x.softmax(-1), (torch.randn(4, 8),))
    (kernel,) = lowering.compile(program).kernels
    with pytest.raises(lowering.ArgumentError, match="fuse_epilogue"):
        lowering.compile(program, schedules=lowering.Schedules().changed(kernel, fuse_epilogue=0))


def few_rows(x, matrix, other):
    return [x @ matrix, x[0] @ matrix, x @ other.T, other @ x[1], x[:, None, :9] @ matrix[:9]]


@pytest.mark.cpu_only
def test_few_rows_read_a_changing_matrix_in_place(target):
    fast = check(few_rows, *map(torch.randn, [(3, 301), (301, 77), (19, 301)]), target=target)
    assert not [name for name in names(fast) if name.startswith("pack")]


def test_few_rows_take_any_depth():
    depth, width = Dim("depth", min=9), Dim("width")
    example = tuple(map(torch.randn, [(3, 301), (301, 77), (19, 301)]))
    sizes = {1: depth}, {0: depth, 1: width}, {1: depth}
    fast = lowering.compile(few_rows, example, dynamic_shapes=sizes)
    for k, n in (9, 1), (16, 40), (1100, 131):
        args = tuple(map(torch.randn, [(3, k), (k, n), (19, k)]))
        assert_near(fast(*args), few_rows(*args))
