"""Every kind of resize against eager: the composite's body, and the compiled kernel."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from interpreter import interpret
from torch.export import Dim

import lowering

# Each example is a compile, too slow to shrink.
SEEDED = settings(
    max_examples=4, derandomize=True, deadline=None, database=None, phases=[Phase.generate]
)
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def variants(rank, dtype):
    """Every mode and flag that eager takes for such an input."""
    found = [{"mode": "nearest"}, {"mode": "nearest-exact"}]
    if dtype != torch.uint8:
        found.append({"mode": "area"})
    if rank == 2:
        found.append({"mode": "lanczos", "antialias": True})
        found += [
            {"mode": mode, "align_corners": corners, "antialias": antialias}
            for mode in ("bilinear", "bicubic")
            for corners in (False, True)
            for antialias in (False, True)
        ]
    elif dtype != torch.uint8:
        found += [{"mode": LINEAR[rank], "align_corners": corners} for corners in (False, True)]
    return found


def image(shape, dtype):
    generator = torch.Generator().manual_seed(0)
    if dtype == torch.uint8:
        return torch.randint(0, 256, shape, dtype=dtype, generator=generator)
    return torch.randn(shape, dtype=dtype, generator=generator)


def assert_matches(actual, expected, hows):
    for got, want, how in zip(actual, expected, hows, strict=True):
        is_exact = want.dtype == torch.uint8 or "nearest" in how["mode"]
        bounds = {"rtol": 0, "atol": 0 if is_exact else 2e-5}
        torch.testing.assert_close(
            got, want, equal_nan=True, msg=lambda text, how=how: f"{how}: {text}", **bounds
        )


def check(x, hows, *, with_body=True):
    def model(x):
        return [F.interpolate(x, **how) for how in hows]

    program = lowering.export(model, (x,))
    assert len(program.composites) == sum(how["mode"] != "area" for how in hows)
    assert_matches(lowering.compile(program)(x), model(x), hows)
    if with_body:
        assert_matches(interpret(program, x), model(x), hows)


@st.composite
def geometries(draw, rank, longest):
    """Input sizes, and the arguments that say how large the output is."""
    sizes = draw(st.lists(st.integers(1, longest), min_size=rank, max_size=rank))
    scales = [max(draw(st.integers(20, 260)) / 100, 1.01 / size) for size in sizes]
    by_size = {"size": [int(size * scale) for size, scale in zip(sizes, scales, strict=True)]}
    recomputed = {"scale_factor": scales, "recompute_scale_factor": True}
    return sizes, draw(st.sampled_from([{"scale_factor": scales}] * 2 + [by_size, recomputed]))


@pytest.mark.one_in(3)
@pytest.mark.parametrize(
    ("rank", "dtype", "longest"),
    [
        (1, torch.float32, 90),
        (2, torch.float32, 11),
        (2, torch.uint8, 11),
        (2, torch.float64, 5),
        (3, torch.float32, 5),
    ],
)
@SEEDED
@given(data=st.data())
def test_every_mode_matches_eager(rank, dtype, longest, data):
    sizes, amount = data.draw(geometries(rank, longest))
    x, hows = image((1, 2, *sizes), dtype), [how | amount for how in variants(rank, dtype)]
    if F.interpolate(x, **amount).shape[-1] == 1:
        hows = [how for how in hows if not how.get("antialias")]  # See the next test.
    check(x, hows)


def test_antialiasing_one_column_filters_it():
    # Here eager repeats the first row by mistake. It is right on the transposed image.
    x, how = image((1, 2, 10, 1), torch.float32), {"mode": "bilinear", "antialias": True}
    fast = lowering.compile(lambda x: F.interpolate(x, size=(3, 1), **how), (x,))
    torch.testing.assert_close(fast(x), F.interpolate(x.mT, size=(1, 3), **how).mT)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_large_images_in_both_memory_formats(dtype, memory_format):
    # Eager picks its kernel by size and format, and they differ on a scale that doubles a size.
    x = image((2, 5, 70, 45), dtype).contiguous(memory_format=memory_format)
    hows = [how | {"scale_factor": (1.01, 2.02)} for how in variants(2, dtype)]
    hows += [how | {"scale_factor": (0.13, 0.7)} for how in variants(2, dtype)]
    check(x, hows, with_body=False)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last_3d])
def test_volumes_in_both_memory_formats(memory_format):
    x = image((1, 4, 3, 5, 4), torch.float32).contiguous(memory_format=memory_format)
    check(x, [how | {"scale_factor": (1.2, 2.1, 1.7)} for how in variants(3, torch.float32)])


def test_a_nan_spreads_as_far_as_in_eager():
    x = image((1, 1, 13, 17), torch.float32)
    x[0, 0, 6, 3] = torch.nan
    check(x, [how | {"size": (7, 23)} for how in variants(2, torch.float32)])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_sizes_known_only_at_run_time(dtype):
    hows = variants(2, dtype)

    def model(x, like):
        by_size = [F.interpolate(x, size=like.shape, **how) for how in hows]
        return by_size + [F.interpolate(x, scale_factor=(1.1, 0.7), **how) for how in hows]

    height, width, rows, columns = (Dim.DYNAMIC,) * 4
    fast = lowering.compile(
        model,
        (image((1, 3, 12, 9), dtype), torch.empty(5, 14)),
        dynamic_shapes=({2: height, 3: width}, (rows, columns)),
    )
    for sizes, like in (((12, 9), (5, 14)), ((7, 31), (7, 4)), ((40, 5), (3, 5))):
        args = (image((1, 3, *sizes), dtype), torch.empty(like))
        assert_matches(fast(*args), model(*args), hows * 2)
