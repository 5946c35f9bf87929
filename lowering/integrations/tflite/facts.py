"""Which floats may be infinite or NaN.

LiteRT's kernels mishandle those in several ways. The ops that put that right would slow a network
down, so they are written only where these facts call for them.
"""

import dataclasses
import enum
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from lowering.integrations.tflite.reach import PRODUCTS


class Range(enum.IntEnum):
    FINITE = 0  # Taken for granted of a matmul's or a convolution's result.
    NAN = 1  # The model may make NaN.
    GIVEN = 2  # NaN or an infinity may come in with the inputs.
    INFINITE = 3  # The model itself makes infinities, as a mask or a division does.


class Sign(enum.IntEnum):
    ANY = 0
    NOT_NEGATIVE = 1
    POSITIVE = 2


@dataclass(frozen=True)
class Facts:
    range: Range = Range.FINITE
    sign: Sign = Sign.ANY
    has_zero: bool = True
    is_quantized_weight: bool = False  # Or computed from one.
    is_activation: bool = False  # Computed from the result of a matmul or a convolution.

    def with_finite_inputs(self) -> "Facts":
        return dataclasses.replace(self, range=Range.FINITE) if self.range == Range.GIVEN else self


GIVEN = Facts(Range.GIVEN)

_KEEP_THE_SIGN = (
    *("broadcast_in_dim", "concatenate", "divide", "dynamic_slice", "gather", "minimum"),
    *("multiply", "pad", "reshape", "reverse", "rsqrt", "select", "slice", "sqrt", "transpose"),
)


def of_constant(data: torch.Tensor) -> Facts:
    if not data.numel():
        return Facts()
    least = data.min() if data.is_floating_point() else data.int().min()
    sign = Sign(int(least >= 0) + int(least > 0))
    return Facts(Range.FINITE if data.isfinite().all() else Range.INFINITE, sign, not data.all())


def of_result(kind: str, operands: Sequence[Facts], is_square: bool = False) -> Facts:
    """From those of the float operands. For a reduction, `kind` is the op that it combines with."""
    if kind in PRODUCTS or not operands:
        return Facts(is_activation=kind in PRODUCTS)
    sign = _sign(kind, [x.sign for x in operands], is_square)
    keeps_zeros = kind in ("broadcast_in_dim", "reshape", "transpose")
    has_zero = operands[0].has_zero if keeps_zeros else sign != Sign.POSITIVE
    worst = max(_made(kind, operands), *(x.range for x in operands))
    return Facts(worst, sign, has_zero, is_activation=any(x.is_activation for x in operands))


def _sign(kind: str, signs: list[Sign], is_square: bool) -> Sign:
    if kind == "exponential":
        return Sign.POSITIVE
    if kind == "abs" or is_square:
        return max(*signs, Sign.NOT_NEGATIVE)
    if kind == "maximum" or (kind == "add" and min(signs) != Sign.ANY):
        return max(signs)
    return min(signs) if kind in _KEEP_THE_SIGN else Sign.ANY


def _made(kind: str, operands: Sequence[Facts]) -> Range:
    """What the op may make of finite operands."""
    pole = {"divide": -1, "log": 0, "log_plus_one": 0, "power": 0, "rsqrt": 0}.get(kind)
    if pole is not None and operands[pole].has_zero:
        return Range.INFINITE
    needs_a_sign = kind in ("log", "log_plus_one", "power", "rsqrt", "sqrt")
    if kind in ("exponential", "remainder") or (needs_a_sign and operands[0].sign == Sign.ANY):
        return Range.NAN
    return Range.FINITE
