"""Each way through the Fourier kernel, and each way to split a length for it."""

import pytest
import torch
from torch import fft
from torch.export import Dim

import lowering


def assert_accurate(fast, model, *args):
    """To a few roundings of the largest element, as eager is."""
    exact = model(*(x.to(torch.promote_types(x.dtype, torch.float64)) for x in args))
    for got, want in zip(fast(*args), exact, strict=True):
        bound = 12 * torch.finfo(got.dtype).eps * want.abs().max().item()
        torch.testing.assert_close(got.to(want.dtype), want, rtol=0, atol=bound)


def all_kinds(x, dim=-1):
    spectrum = fft.rfft(x, dim=dim)
    return spectrum, fft.irfft(spectrum, x.shape[dim], dim), fft.ifft(spectrum, dim=dim)


def fourier_kernels(fast):
    return [kernel for kernel in fast.kernels if "fourier" in kernel.name]


def test_each_transform_is_one_kernel(guarded):
    def model(rows, columns):
        return *all_kinds(columns, 1), fft.rfft(rows)

    args = torch.randn(19, 840), torch.randn(2, 32, 11)
    program = lowering.export(model, args)
    assert not program.composites
    fast = lowering.compile(program)
    assert len(fourier_kernels(fast)) == 4
    assert not [kernel for kernel in fast.kernels if "matmul" in kernel.name]
    assert_accurate(fast, model, *args)


@pytest.mark.one_in(6)
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((9, 2), 1), ((9, 45), 1), ((9, 262), 1), ((2, 1200), 1), ((1, 40000), 1), ((600, 3), 0)],
    ids=str,
)
def test_lengths_that_are_tiny_or_odd_or_split(shape, dim, guarded):
    def model(x):
        return all_kinds(x, dim)

    x = torch.randn(shape)
    assert_accurate(lowering.compile(model, (x,)), model, x)


@pytest.mark.one_in(6)
@pytest.mark.parametrize(
    ("lanes", "dtype"), [(1, torch.float32), (16, torch.float32), (8, torch.float64)]
)
def test_other_numbers_of_lanes(lanes, dtype):
    def model(x):
        return fft.rfft2(x), fft.irfft(x, 52, dim=0)

    x = torch.randn(27, 40, dtype=dtype)
    program, schedules = lowering.export(model, (x,)), lowering.Schedules()
    for kernel in fourier_kernels(lowering.compile(program)):
        schedules = schedules.changed(kernel, lanes=lanes)
    assert_accurate(lowering.compile(program, schedules=schedules), model, x)


@pytest.mark.one_in(4)
def test_dynamic_sizes_choose_their_passes_or_a_convolution(guarded):
    def model(x):
        return [fft.rfft(x)]

    shapes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}]
    fast = lowering.compile(model, (torch.randn(3, 10),), dynamic_shapes=shapes)
    for shape in [(2, 2), (9, 3), (17, 960), (8, 2 * 7 * 61), (3, 2 * 67), (2, 70000)]:
        assert_accurate(fast, model, torch.randn(shape))


@pytest.mark.one_in(3)
@pytest.mark.parametrize(("size", "step", "width"), [(48, 16, 48), (50, 21, 33), (64, 2, 64)])
def test_frames_are_transformed_without_a_transpose(size, step, width):
    def model(x):
        window = torch.hann_window(width, dtype=torch.float64).to(x.dtype) + 0.1
        spectra = torch.stft(x, size, step, width, window, return_complex=True)
        return spectra, torch.istft(spectra, size, step, width, window)

    x = torch.randn(2, 403)
    fast = lowering.compile(model, (x,))
    assert "transpose" not in {kernel.schedule["algorithm"] for kernel in fast.kernels}
    assert_accurate(fast, model, x)
