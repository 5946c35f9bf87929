"""Subprograms of programs with dynamic sizes."""

import pytest
import sympy
import torch
from extract_models import ResNet, Transformer, assert_close, ids, image, observe, program_of
from torch.export import Dim

import lowering
from lowering.stablehlo.inference.arithmetic import floor_divide, substitute


@pytest.mark.parametrize(
    ("kind", "path", "examples"),
    [
        (ResNet, "blocks.2", [image(1, 21, 64), image(3, 50, 19)]),
        (Transformer, "layers.1", [ids(1, 64), ids(3, 1)]),
    ],
)
def test_a_block_serves_every_size(kind, path, examples):
    fast = lowering.compile(lowering.extract(program_of(kind, dynamic=True), module=path))
    for example in examples:
        ((taken, given),) = observe(kind, path, example)
        assert_close(fast(taken), given)


def test_ranges_come_along():
    subprogram = lowering.extract(program_of(Transformer, dynamic=True), module="layers.0")
    with pytest.raises(lowering.ArgumentError, match="0 to 64, got 65"):
        subprogram.signature.flatten((torch.zeros(1, 65, 32),))


def branch(x):
    return torch.cond(x.sum() > 0, torch.cos, lambda x: x * 3, (x,))


def loop(x):
    return torch.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (torch.tensor(0), x))[
        1
    ]


@pytest.mark.parametrize("control", [branch, loop])
def test_control_flow_takes_its_sizes_from_the_subprogram(control):
    whole = lowering.export(
        lambda x: control(x.sin()), (torch.randn(6, 8),), dynamic_shapes=({0: Dim("rows")},)
    )
    fast = lowering.compile(lowering.extract(whole, inputs=["sin"]))
    for x in (torch.rand(9, 8), -torch.rand(2, 8)):
        assert_close(fast(x), control(x))


def test_arguments_at_two_strides_must_agree():
    subprogram = lowering.extract(
        program_of(ResNet, dynamic=True), inputs=["relu__7", "relu__5"], outputs=["relu__8"]
    )
    fast, example = lowering.compile(subprogram), image(1, 27, 40)
    ((x, y),), ((z, _),) = (
        observe(ResNet, path, example) for path in ("blocks.2", "blocks.2.expand")
    )
    assert_close(fast(z, x), y)
    with pytest.raises(lowering.ArgumentError, match="to agree with"):
        fast(z[:, :, 1:], x)


def test_a_size_that_no_argument_tells_is_missing():
    def model(x):
        return x[::2].exp().sum() / x.shape[0]

    whole = lowering.export(model, (torch.ones(9),), dynamic_shapes=({0: Dim.AUTO},))
    with pytest.raises(lowering.ArgumentError, match="needs 'x', whose sizes it reads"):
        lowering.extract(whole, inputs=["slice_1"])
    fast, x = lowering.compile(lowering.extract(whole, inputs=["slice_1", "x"])), torch.randn(11)
    assert_close(fast(x[::2], x), model(x))


def test_a_size_from_data_becomes_an_arguments():
    whole = lowering.export(lambda x: (x[x > 0] * 2 + 1).cumsum(0), (torch.randn(6),))
    fast = lowering.compile(lowering.extract(whole, inputs=["index"]))
    for length in (0, 1, 40):
        x = torch.randn(length)
        assert_close(fast(x), (x * 2 + 1).cumsum(0))


def test_a_size_that_cannot_be_checked_is_refused():
    def model(x, start, end):
        return x[start.item() : end.item()].exp() + 1

    whole = lowering.export(model, (torch.ones(9), torch.tensor(1), torch.tensor(4)))
    with pytest.raises(lowering.UnsupportedError, match="a call could not be checked"):
        lowering.extract(whole, inputs=["exp", "start", "end"])


def test_division_keeps_its_value():
    n = sympy.Symbol("n", integer=True)
    for scale, shift, first, second in [(1, -3, 2, 2), (2, 1, 4, 3), (6, -7, 4, 2), (4, 5, 2, 1)]:
        size = floor_divide(floor_divide(scale * n + shift, first) + 1, second)
        for value in range(30):
            assert substitute(size, {n: value}) == ((scale * value + shift) // first + 1) // second


def test_a_module_inside_a_branch_on_sizes_is_refused_with_the_way_out():
    class Last(torch.nn.Module):
        def forward(self, x):
            return x.sin() if x.shape[0] > 3 else x.cos()

    model = torch.nn.Sequential(torch.nn.ReLU(), Last()).eval()
    program = lowering.export(model, (torch.ones(5),), dynamic_shapes=True)
    with pytest.raises(lowering.ArgumentError, match="specialize the program, or narrow"):
        lowering.extract(program, module="1")
    part = lowering.extract(program.specialize([(5,)]), module="1")
    assert_close(lowering.compile(part)(torch.ones(5)), torch.ones(5).sin())
