"""Matmuls and convolutions of bytes, nibbles and small floats, with each dot instruction."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from codegen.results.comparing import assert_near, check
from narrow_cases import Convolutions, Halves, Linears, Weight, WeightsAlone, dequantize
from torch import nn
from torch.export import Dim

import lowering
from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.source import Source

pytestmark = [pytest.mark.usefixtures("guarded"), pytest.mark.cpu_only]


def dots(fast):
    return [kernel.schedule["dot"] for kernel in fast.kernels if "dot" in kernel.schedule]


def assert_equal(actual, expected):
    """The scales are powers of 2 and the sums are short, so eager is exact too."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("case", [Linears, Convolutions])
def test_integers_are_exact_at_their_extremes(case, target):
    model = case()
    args = model.example()
    fast = lowering.compile(model, args, target=target)
    assert_equal(fast(*args), model(*args))
    assert min(dots(fast)) > 1


def with_fields(program, **fields):
    """Changes the tiles of all the kernels that allow it."""
    schedules = lowering.Schedules()
    for kernel in lowering.compile(program).kernels:
        if "dot" in kernel.schedule:
            changed = schedules.changed(kernel, **fields)
            with contextlib.suppress(lowering.ArgumentError):
                Compilation(Source(program), Options(schedules=changed)).text("scheduled")
                schedules = changed
    return lowering.compile(program, schedules=schedules, threads=3)


# Where this machine lacks the instruction, plain arithmetic on the same panels stands in.
@pytest.mark.one_in(2)
@pytest.mark.parametrize("case", [Linears, Convolutions])
@pytest.mark.parametrize(("dot", "lanes"), [(2, 4), (4, 16), (8, 4)])
def test_every_dot_gives_the_same_integers(case, dot, lanes):
    model = case()
    args = model.example()
    fields = {"rows": 2, "vectors": 3, "lanes": lanes, "tiles_per_task": 2, "prefetch": 5}
    fast = with_fields(lowering.export(model, args), dot=dot, **fields)
    assert_equal(fast(*args), model(*args))
    assert dots(fast).count(dot) >= 2


@pytest.mark.parametrize("dot", [4, 8])
def test_zero_points_cancel_exactly_in_groups(dot):
    model, x = nn.Module(), torch.full((2, 4096), 37, dtype=torch.int8)
    model.weight = Weight(9, 4096, group=32)
    model.weight.scales.uniform_(0.5, 1)
    model.forward = lambda x: F.linear(dequantize(x, 37), model.weight())
    x[1, 5] += 1
    fast = with_fields(lowering.export(model, (x,)), dot=dot, rows=2, lanes=4)
    assert dots(fast) == [dot]
    assert_equal(fast(x), model(x))


def test_a_dot_that_cannot_take_the_factors_is_refused():
    program = lowering.export(nn.Linear(8, 8), (torch.randn(4, 8),))
    [kernel] = [k for k in lowering.compile(program).kernels if "dot" in k.schedule]
    with pytest.raises(lowering.ArgumentError, match="for these factors, dot must be 1"):
        lowering.compile(program, schedules=lowering.Schedules().changed(kernel, dot=4))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("rows", [1, 13])
def test_weights_alone_are_widened_in_the_tile(rows, target):
    model = WeightsAlone()
    fast = check(model, *model.example(rows), target=target)
    assert all(kernel.name.startswith(("matmul", "pack", "map")) for kernel in fast.kernels)


def test_sixteen_lanes_look_their_nibbles_up():
    model = WeightsAlone()
    args = model.example(1)
    fast = with_fields(lowering.export(model, args), lanes=16, vectors=1, streams=2)
    assert_near(fast(*args), model(*args))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("case", [Linears, WeightsAlone, Halves])
def test_any_number_of_rows(case):
    model, rows = case(), Dim("rows", min=1)
    args = model.example()
    shapes = [{x.shape.index(13): rows} for x in args]
    fast = lowering.compile(model, args, dynamic_shapes=shapes)
    for count in (1, 2, 7, 100):
        args = model.example(count)
        assert_near(fast(*args), model(*args), share=2**-7 if case is Halves else 1e-5)


def test_an_image_of_any_size():
    model, side = Convolutions(), Dim("side", min=1)
    fast = lowering.compile(model, model.example(), dynamic_shapes=({2: side}, {2: side}))
    for size in (1, 2, 30):
        args = model.example(size)
        assert_equal(fast(*args), model(*args))


def test_a_sum_that_would_overflow_an_integer_is_in_floats():
    weight = Weight(2, 70_000)
    x = torch.zeros(2, 70_000, dtype=torch.uint8)
    model = nn.Module()
    model.weight, model.forward = weight, lambda x: [F.linear(dequantize(x, 255), model.weight())]
    assert_near(lowering.compile(model, (x,))(x), model(x), share=1e-4)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_halves_are_summed_in_float32(dtype, target):
    model = Halves(dtype)
    args = model.example()
    actual = lowering.compile(model, args, target=target)(*args)
    exact = model.double()(*(x.double() for x in args))
    torch.testing.assert_close(actual, exact, rtol=torch.finfo(dtype).eps / 2, atol=2e-5)


def test_pairs_of_bfloat16():
    model = Halves()
    args = model.example()
    fast = with_fields(lowering.export(model, args), dot=2)
    assert_near(fast(*args), model(*args), share=2**-7)
    assert set(dots(fast)) == {2}


# Whole numbers make the sums exact. Without AMX, vectors stand in on the same panels.
@pytest.mark.parametrize(("rows", "vectors"), [(16, 1), (32, 2), (48, 3), (3, 2)])
def test_tiles_of_amx(rows, vectors):
    def model(x, weight, image, filters, grouped):
        return (
            x @ weight,
            F.conv2d(image, filters, stride=2, padding=1),
            F.conv2d(image, grouped, padding=2, dilation=2, groups=2),
        )

    def example(height):
        shapes = [(2, height, 70), (2, 70, 53), (1, 64, 9, 7), (35, 64, 3, 3), (6, 32, 3, 1)]
        return [torch.randint(-1, 2, shape).bfloat16() for shape in shapes]

    shapes = ({1: Dim("height")}, None, None, None, None)
    program = lowering.export(model, tuple(example(5)), dynamic_shapes=shapes)
    fast = with_fields(program, algorithm="tiles", dot=32, rows=rows, vectors=vectors, lanes=16)
    assert dots(fast) == [32] * 3
    for height in (0, 1, 2, 33, 100):
        args = example(height)
        # A row's infinity must not reach the padding of the depth, or its neighbours.
        args[0][:, 1:2, 0] = torch.inf
        exact = [result.bfloat16() for result in model(*(x.double() for x in args))]
        torch.testing.assert_close(list(fast(*args)), exact, rtol=0, atol=0, equal_nan=True)


def test_a_half_convolution_takes_winograds_method(target):
    model = nn.Conv2d(40, 72, 3, padding=1).half().requires_grad_(False)
    x = torch.randn(1, 40, 37, 29).half()
    x[0, 0, 5, 5] = torch.inf
    program = lowering.export(model, (x,))
    [kernel] = [k for k in lowering.compile(program, target=target).kernels if "dot" in k.schedule]
    schedules = lowering.Schedules().changed(kernel, algorithm="winograd")
    fast = lowering.compile(program, target=target, schedules=schedules)
    assert_near([fast(x).float()], [model.float()(x.float())], share=2**-10)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_every_float8_value_as_a_weight(dtype, target):
    model = nn.Module()
    model.register_buffer("weight", torch.arange(256).to(torch.uint8).view(dtype).reshape(256, 1))
    model.register_buffer("scale", torch.full((256, 1), 0.5))
    model.forward = lambda x: F.linear(x, model.weight.float() * model.scale)
    x = torch.ones(2, 1)
    fast = lowering.compile(model, (x,), target=target)
    torch.testing.assert_close(fast(x), model(x), rtol=0, atol=0, equal_nan=True)
