"""Complex tensors as pairs of real ones.

A complex `Tensor` keeps eager's shape and dtype, while its StableHLO value is what
`torch.view_as_real` gives: a real tensor with a last axis of 2. Regions and loops can therefore
carry it like any other. Rules compute on `Complex`, which has the two parts apart.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from lowering.stablehlo import hlo, kinds
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.sizes import Shape
from lowering.stablehlo.tensor import Tensor, broadcast_shape, elementwise, where


@dataclass(frozen=True, eq=False)
class Complex:
    """Two real tensors of one dtype."""

    real: Tensor
    imag: Tensor
    joined: Tensor | None = None  # Both parts along a last axis, if they were split from that.

    @staticmethod
    def split(pairs: Tensor) -> "Complex":
        real, imag = _unpack(as_complex(pairs))
        return Complex(real, imag, pairs)

    @staticmethod
    def of(builder: Builder, value: Any, dtype: torch.dtype) -> "Complex":
        """Any tensor or number, with parts of the real `dtype`."""
        if is_complex(value):
            parts = _unpack(value) if isinstance(value, Tensor) else (value.real, value.imag)
            return Complex(*(builder.tensor(part, dtype) for part in parts))
        real = builder.tensor(value, dtype)
        return Complex(real, builder.full(real.shape, 0, dtype))

    @staticmethod
    def polar(magnitude: Any, angle: Tensor) -> "Complex":
        return Complex(angle.apply("cosine") * magnitude, angle.apply("sine") * magnitude)

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def each(self, function: Callable[[Tensor], Tensor]) -> "Complex":
        return Complex(function(self.real), function(self.imag))

    def transpose(self, order: list[int]) -> "Complex":
        return self.each(lambda part: part.transpose(order))

    def packed(self, dtype: torch.dtype) -> Tensor:
        """The tensor of this complex `dtype`."""
        whole = self if self.joined is not None else self.each(lambda x: x.to(dtype.to_real()))
        return as_complex(whole.interleaved().to(dtype.to_real()))

    def interleaved(self) -> Tensor:
        """Both parts along a last axis."""
        if self.joined is not None:
            return self.joined
        shape = broadcast_shape([self.real.shape, self.imag.shape])
        parts = (x.broadcast(shape).reshape((*shape, 1)) for x in (self.real, self.imag))
        return hlo.concatenate(list(parts), len(shape))

    def swapped(self) -> "Complex":
        return Complex(self.imag, self.real)

    def __add__(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: "Complex") -> "Complex":
        return self.product(other, Tensor.__mul__)

    def __truediv__(self, other: "Complex") -> "Complex":
        """Smith's method, which does not square the divisor."""
        c, d = other.real, other.imag
        is_flat = abs(c) >= abs(d)
        large, small = where(is_flat, c, d), where(is_flat, d, c)
        is_zero = large.eq(0) & small.eq(0)
        ratio = small / large
        scale = large + small * ratio
        a, b = self.real, self.imag
        return Complex(
            where(is_zero, a * math.inf, where(is_flat, a + b * ratio, a * ratio + b) / scale),
            where(is_zero, b * math.inf, where(is_flat, b - a * ratio, b * ratio - a) / scale),
        )

    def product(self, other: "Complex", multiply: Callable[[Tensor, Tensor], Tensor]) -> "Complex":
        """Extends a product of real tensors, such as a matrix product."""
        return Complex(
            multiply(self.real, other.real) - multiply(self.imag, other.imag),
            multiply(self.real, other.imag) + multiply(self.imag, other.real),
        )

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def magnitude(self) -> Tensor:
        a, b = abs(self.real), abs(self.imag)
        large, small = a.maximum(b), a.minimum(b)
        ratio = where(small.eq(0), 0, small / large)
        finite = large * (1 + ratio * ratio).apply("sqrt")
        return where(a.eq(math.inf) | b.eq(math.inf), math.inf, finite)

    def angle(self) -> Tensor:
        return elementwise("atan2", self.imag, self.real)


def is_complex(value: Any) -> bool:
    return value.dtype.is_complex if isinstance(value, Tensor) else isinstance(value, complex)


def as_complex(x: Tensor) -> Tensor:
    return Tensor(x.builder, x.value, x.shape[:-1], x.dtype.to_complex())


def as_real(x: Tensor) -> Tensor:
    return Tensor(x.builder, x.value, (*x.shape, 2), x.dtype.to_real())


def zeros(builder: Builder, shape: Shape, dtype: torch.dtype) -> Tensor:
    """Of any dtype, complex or not."""
    if dtype.is_complex:
        return as_complex(builder.full((*shape, 2), 0, dtype.to_real()))
    return builder.full(shape, 0, dtype)


def _unpack(x: Tensor) -> list[Tensor]:
    pairs, (kind, maker) = as_real(x), kinds.producer(x.value)
    is_joined = kind == "concatenate" and maker.attributes["dimension"].value == x.rank
    if is_joined and [part.type.shape[-1] for part in maker.operands] == [1, 1]:
        # Between two complex ops the parts need not be interleaved.
        columns = [Tensor(x.builder, part, (*x.shape, 1), pairs.dtype) for part in maker.operands]
    else:
        columns = [hlo.narrow(pairs, x.rank, index, 1) for index in range(2)]
    return [column.reshape(x.shape) for column in columns]
