"""Floats that the back end lacks, such as those of 8 bits and fewer, in integer arithmetic."""

import math
from dataclasses import dataclass
from typing import Literal

import torch

from lowering.stablehlo.tensor import Tensor, elementwise, where

_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@dataclass(frozen=True)
class Format:
    exponent_bits: int
    fraction_bits: int
    bias: int
    # Where NaN is: above infinity as in IEEE 754, in the last code, in place of -0, or nowhere.
    nan: Literal["ieee", "last", "zero", "none"]

    @property
    def is_scale(self) -> bool:
        """Whether it holds only powers of two, without a sign or a zero."""
        return not self.fraction_bits

    @property
    def bits(self) -> int:
        return self.exponent_bits + self.fraction_bits + (not self.is_scale)

    @property
    def sign_bit(self) -> int:
        return 1 << (self.exponent_bits + self.fraction_bits)

    @property
    def largest_code(self) -> int:
        reserved = {"ieee": 1 << self.fraction_bits, "last": 1}.get(self.nan, 0)
        return self.sign_bit - 1 - reserved


FORMATS = {
    "f4E2M1FN": Format(2, 1, 1, "none"),
    "f6E2M3FN": Format(2, 3, 1, "none"),
    "f6E3M2FN": Format(3, 2, 3, "none"),
    "f8E3M4": Format(3, 4, 3, "ieee"),
    "f8E4M3": Format(4, 3, 7, "ieee"),
    "f8E4M3B11FNUZ": Format(4, 3, 11, "zero"),
    "f8E4M3FN": Format(4, 3, 7, "last"),
    "f8E4M3FNUZ": Format(4, 3, 8, "zero"),
    "f8E5M2": Format(5, 2, 15, "ieee"),
    "f8E5M2FNUZ": Format(5, 2, 16, "zero"),
    "f8E8M0FNU": Format(8, 0, 127, "last"),
}


_WIDE = {
    torch.bfloat16: Format(8, 7, 127, "ieee"),
    torch.float16: Format(5, 10, 15, "ieee"),
    torch.float32: Format(8, 23, 127, "ieee"),
    torch.float64: Format(11, 52, 1023, "ieee"),
}


def bits_of(x: Tensor) -> Tensor:
    """A float of 16 bits or more as a signed integer."""
    return x.bitcast(_INTEGERS[x.dtype.itemsize])


def _rounded(bits: Tensor, dropped: int, *, ties_up: bool = False) -> Tensor:
    """Without its lowest bits. A tie goes to the even number."""
    is_odd = 1 if ties_up else elementwise("shift_right_logical", bits, dropped) & 1
    return elementwise("shift_right_logical", bits + is_odd + (2 ** (dropped - 1) - 1), dropped)


def narrowed(x: Tensor, exponent_bits: int, fraction_bits: int) -> Tensor:
    """Rounded to a float of these widths that has no subnormals, and kept in its own type."""
    own, size = _WIDE[x.dtype], bits_of(abs(x))
    if (dropped := own.fraction_bits - fraction_bits) > 0:
        size = elementwise("shift_left", _rounded(size, dropped), dropped)
    if exponent_bits < own.exponent_bits:
        exponent = elementwise("shift_right_logical", size, own.fraction_bits) - own.bias
        most = 2 ** (exponent_bits - 1) - 1
        size = where(exponent > most, own.largest_code + 1, where(exponent <= -most, 0, size))
    result = (size | (bits_of(x) & -own.sign_bit)).bitcast(x.dtype)
    return where(x.ne(x), x if fraction_bits else math.inf, result)


def decode(code: Tensor, form: Format) -> Tensor:
    """The float32 that each uint8 stands for."""
    code = code.to(torch.int32)
    size, fraction = code & (form.sign_bit - 1), form.fraction_bits
    normal = (size + ((127 - form.bias) << fraction)) * (1 << (23 - fraction))
    tiny = size.to(torch.float32) * 2.0 ** (1 - form.bias - fraction)
    x = where(
        size < (1 << fraction),
        2.0**-form.bias if form.is_scale else tiny,
        normal.bitcast(torch.float32),
    )
    x = where(
        code.eq(form.sign_bit) if form.nan == "zero" else size > form.largest_code, math.nan, x
    )
    if form.nan == "ieee":
        x = where(size.eq(form.largest_code + 1), math.inf, x)
    return where((code & form.sign_bit).ne(0), -x, x)


def encode(x: Tensor, form: Format) -> Tensor:
    """The uint8 nearest to a float32 or float64. Too large is infinite, else NaN, else the most."""
    x = x.to(torch.float64) if form.is_scale else x  # Its least value is subnormal in float32.
    own, size = _WIDE[x.dtype], abs(x)
    code = _rounded(bits_of(size), own.fraction_bits - form.fraction_bits, ties_up=form.is_scale)
    code = (code - ((own.bias - form.bias) << form.fraction_bits)).minimum(form.largest_code + 1)
    if form.is_scale:
        return where(x > 0, code.maximum(0), form.largest_code + 1).to(torch.uint8)
    least = 2.0 ** (1 - form.bias)
    steps = where(size < least, size, 0) * (2**form.fraction_bits / least)
    code = where(size < least, steps.apply("round_nearest_even").to(code.dtype), code)
    is_negative = bits_of(x) < 0
    if form.nan == "ieee":
        code = where(x.ne(x), code | 1 << (form.fraction_bits - 1), code)
    elif form.nan == "none":
        code = where(x.ne(x), 0, code.minimum(form.largest_code))
    elif form.nan == "zero":
        is_negative &= code.ne(0)
    return where(is_negative, code | form.sign_bit, code).to(torch.uint8)
