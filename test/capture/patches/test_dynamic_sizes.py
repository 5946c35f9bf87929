import torch
import torch.nn.functional as F
from needed import assert_needed
from torch._subclasses import FakeTensorMode
from torch.export import Dim
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import lowering
from lowering.capture import patches
from lowering.capture.patches import dynamic_sizes


def export_with_any_length(model):
    lowering.export(model, (torch.ones(2, 3, 6),), dynamic_shapes=({2: Dim.DYNAMIC(min=4)},))


def test_composite_kernels_is_needed():
    assert_needed(
        dynamic_sizes.composite_kernels,
        lambda: export_with_any_length(lambda x: F.max_pool1d(x, 2)),
    )


def test_fake_kernels_is_needed():
    assert_needed(
        dynamic_sizes.fake_kernels, lambda: export_with_any_length(lambda x: tuple(x.geqrf()))
    )


def test_formats_of_the_example_is_needed():
    def check():
        x = torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        sizes = ({0: Dim.DYNAMIC},)
        program = lowering.export(lambda x: F.avg_pool2d(x, 2), (x,), dynamic_shapes=sizes)
        assert program.example_channels_last == (0,)

    assert_needed(dynamic_sizes.formats_of_the_example, check)


def test_ceil_mode_without_a_branch_is_needed():
    def check():
        mode = FakeTensorMode(shape_env=ShapeEnv())
        x = mode.from_tensor(torch.ones(2, 3, 8, 9), static_shapes=False)
        with patches.applied(), mode:
            width = F.avg_pool2d(x, 2, 2, 1, ceil_mode=True).shape[-1].node.expr
        for size in (8, 9):
            expected = F.avg_pool1d(torch.ones(1, size), 2, 2, 1, ceil_mode=True).shape[-1]
            assert width.subs(x.shape[-1].node.expr, size) == expected

    assert_needed(dynamic_sizes.ceil_mode_without_a_branch, check)
