"""The kernels that a backward pass needs, at sizes that take each of their paths."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

CONVOLUTIONS = {
    "parts": (lambda: nn.Conv2d(5, 20, 3, padding=1), (2, 5, 37, 31), "correlate_3x"),
    "stored windows": (
        lambda: nn.Conv2d(6, 256, 3, 2, 1),
        (1, 6, 7, 8),
        "correlate_1x1x1x1x256x54",
    ),
    "pointwise": (lambda: nn.Conv2d(256, 7, 1, 2), (3, 256, 5, 6), "correlate_1x1x1x1x7x256"),
    "groups": (lambda: nn.Conv1d(6, 9, 4, 3, 5, 2, groups=3), (2, 6, 41), "correlate_1x3x4x2x3"),
    "depthwise": (
        lambda: nn.Conv2d(20, 20, 3, 2, 1, groups=20),
        (2, 20, 39, 38),
        "window_gradient",
    ),
    "transposed": (lambda: nn.ConvTranspose3d(4, 3, 3, 2, 1, 1), (2, 4, 3, 4, 5), "correlate"),
}


def gradients_of(layer, x, **settings):
    step, seed = lowering.with_gradients(layer, ["input"]), torch.randn_like(layer(x))
    return step, lowering.compile(step, (x,), {"grad_output": seed}, **settings), seed


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda-sim", marks=pytest.mark.one_in(3))])
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, target):
    torch.manual_seed(0)
    make, shape, kernel = CONVOLUTIONS[name]
    x = torch.randn(shape)
    step, fast, seed = gradients_of(make(), x, target=target)
    assert_close(fast(x, grad_output=seed), step(x, grad_output=seed), atol=3e-4, rtol=1e-4)
    assert target != "cpu" or any(kernel in each.name for each in fast.kernels)


def test_convolution_of_any_size():
    layer, sizes = nn.Conv2d(3, 4, 3, 2, 1), {0: Dim.DYNAMIC, 2: Dim.DYNAMIC}
    shapes = {"input": sizes, "grad_output": sizes}
    step, fast, _ = gradients_of(layer, torch.randn(2, 3, 9, 6), dynamic_shapes=shapes)
    for x in (torch.randn(3, 3, 12, 6), torch.randn(5, 3, 171, 6)):
        seed = torch.randn_like(layer(x))
        assert_close(fast(x, grad_output=seed), step(x, grad_output=seed), atol=3e-4, rtol=1e-4)


def test_winograd_with_a_filter_that_changes():
    x, weight = torch.randn(1, 32, 48, 48), torch.randn(32, 32, 3, 3)
    fast = lowering.compile(torch.conv2d, (x, weight))
    assert "winograd" in [kernel.schedule["algorithm"] for kernel in fast.kernels]
    assert_close(fast(x, weight), torch.conv2d(x, weight), atol=3e-4, rtol=1e-4)
    counts = x.round(), weight.round()
    assert torch.equal(fast(*counts), torch.conv2d(*counts))


def test_a_deep_product():
    a, b = torch.randn(2, 7, 17_000), torch.randn(2, 17_000, 5)
    fast = lowering.compile(torch.matmul, (a, b))
    assert any("matmul_2x9x7x5" in kernel.name for kernel in fast.kernels)
    assert_close(fast(a, b), (a.double() @ b.double()).float(), atol=3e-4, rtol=1e-5)
