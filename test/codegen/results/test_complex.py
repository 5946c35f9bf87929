"""Complex numbers and Fourier transforms, compiled, against eager."""

import math

import pytest
import torch
from interpreter import interpret
from torch import fft
from torch._higher_order_ops import scan
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering.importer.rules import RULES
from lowering.stablehlo.complex_ops import COMPLEX_RULES


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def numbers(*shape, dtype=torch.complex64):
    return torch.randn(shape, dtype=dtype)


def check(model, args, *other_args, **options):
    fast = lowering.compile(model, args, **options)
    for inputs in (args, *other_args):
        assert_close(fast(*inputs), model(*inputs), equal_nan=True)
    return fast


def test_every_complex_rule_can_be_reached():
    assert COMPLEX_RULES.keys() <= RULES.keys()


class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.outer(torch.arange(16.0), 100 ** -torch.linspace(0, 1, 4))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def forward(self, x):
        pairs = torch.view_as_complex(x.reshape(*x.shape[:-1], -1, 2))
        return torch.view_as_real(pairs * self.turns[: x.shape[1]]).flatten(2)


def test_rotary_embedding_with_a_complex_buffer(tmp_path):
    model, x, longer = Rotary().eval(), torch.randn(2, 5, 8), torch.randn(2, 9, 8)
    program = lowering.export(model, (x,), dynamic_shapes=[{1: Dim("length", max=16)}])
    assert "complex<" not in str(program)
    assert_close(interpret(program, longer), model(longer))
    program.save(tmp_path)
    assert_close(lowering.compile(tmp_path)(longer), model(longer))


def test_saving_names_a_dtype_that_safetensors_lacks(tmp_path):
    program = lowering.export(torch.neg, (numbers(2, dtype=torch.complex128),))
    with pytest.raises(lowering.ArgumentError, match="complex128; use complex64"):
        program.save(tmp_path)


def test_arithmetic_on_complex_arguments():
    def model(z, w, x):
        sums = z * w.conj() - 2j * x + z / w, z.sum(0), torch.cat([z, x]).flip(0), z.mH @ w
        functions = z.abs(), z.angle(), z.exp(), z.log(), z.sqrt(), z**3, z**w, z.sgn()
        return sums, functions, z.conj().imag, torch.where(x > 0, z, 1j), z == w

    args = numbers(3, 4), numbers(3, 4), torch.randn(3, 4)
    others = numbers(4, 5).T, numbers(5, 4).conj(), torch.randn(5, 4)
    check(model, args, others, dynamic_shapes=[{0: Dim("rows")}] * 3)


def test_zeros_infinities_and_the_branch_cut():
    parts = torch.tensor([0.0, -0.0, 1.0, -1.0, 1e30, -1e-30, math.inf, math.nan])
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij"))
    check(lambda z: (z.abs(), z.angle(), z.isnan(), torch.view_as_real(z[:6, :6].sqrt())), (z,))


def test_a_complex_product_is_not_passed_off_as_a_real_composite():
    model, z = torch.nn.Linear(4, 3, dtype=torch.complex64).eval(), numbers(2, 4)
    with pytest.warns(UserWarning, match="not preserved.*complex"):
        program = lowering.export(model, (z,), preserve=["linear"])
    assert not program.composites
    assert_close(lowering.compile(program)(z), model(z))


def test_a_region_may_see_one_value_as_complex_and_as_real():
    class Both(torch.nn.Module):
        def forward(self, z, pairs):
            return torch.view_as_complex(pairs * 2) * z, torch.view_as_real(z)

    class Outer(torch.nn.Sequential):
        def forward(self, pairs):
            return self[0](torch.view_as_complex(pairs), pairs)

    check(Outer(Both()).eval(), (torch.randn(3, 2),), preserve=[Both])


def test_branches_loops_and_masks_carry_complex_values():
    def model(z):
        chosen = torch.cond(z.real.sum() > 0, lambda z: z * 1j, lambda z: z + 1, (z,))
        running = scan(lambda total, row: (total * row, total + row), z[0].clone(), z)
        return chosen, running, z[z.real > 0]

    z = numbers(4, 3)
    check(model, (z,), (-z,))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("length", [97, 1200, 409], ids=str)
def test_each_way_to_split_a_length(length):
    def model(x):
        return fft.rfft(x), fft.irfft(x, length), fft.ifft(x * 1j, norm="ortho")

    check(model, (numbers(2, length, dtype=torch.float64),))


@pytest.mark.one_in(2)
def test_a_dynamic_length():
    def model(x):
        return fft.fft(x), fft.irfft(fft.rfft(x), x.shape[1])

    first, *others = [(numbers(2, n, dtype=torch.float64),) for n in (10, 7, 512, 1031)]
    check(model, first, *others, dynamic_shapes=[{1: Dim.DYNAMIC}])


def test_the_real_ends_of_a_spectrum_have_eagers_phase():
    check(lambda x: fft.rfft(x).angle()[:, [0, -1]], (torch.randn(16, 150),))


@pytest.mark.one_in(2)
def test_a_spectrogram_and_its_inverse():
    def model(signal):
        window = torch.hann_window(40, dtype=signal.dtype)
        spectrum = torch.stft(signal, 40, 16, window=window, return_complex=True)
        return spectrum.abs() ** 2, torch.istft(spectrum, 40, 16, window=window)

    check(model, (numbers(2, 200, dtype=torch.float64),))
