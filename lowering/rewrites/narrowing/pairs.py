"""Arithmetic on a float32 and the error that it has gathered, which is about twice as precise.

Each product that must be exact is, so a target may fuse a multiply and an add.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from lowering.stablehlo import hlo, prefixes
from lowering.stablehlo.numerics.exact import product_terms, two_sum
from lowering.stablehlo.tensor import Tensor, elementwise, where

_LOG_2_HEAD = round(math.log(2) * 2**16) / 2**16


@dataclass(frozen=True)
class Pair:
    """`plain` is what float32 alone would give. It decides about infinities and NaNs."""

    plain: Tensor
    error: Tensor | None = None

    def rounded(self) -> Tensor:
        if self.error is None:
            return self.plain
        # A zero keeps its sign.
        counts = (abs(self.error) < math.inf) & self.error.ne(0)
        return where(counts, self.plain + self.error, self.plain)

    def normalized(self) -> "Pair":
        """With an error below the last place."""
        if self.error is None:
            return self
        total = self.rounded()
        return Pair(total, two_sum(self.plain, self.error)[1])

    def map(self, move: Callable[[Tensor], Tensor]) -> "Pair":
        return Pair(move(self.plain), None if self.error is None else move(self.error))

    def error_or_zero(self) -> Tensor:
        plain = self.plain
        return plain.builder.full(plain.shape, 0, plain.dtype) if self.error is None else self.error

    def __neg__(self) -> "Pair":
        return self.map(Tensor.__neg__)

    def __add__(self, other: "Pair") -> "Pair":
        total, error = two_sum(self.plain, other.plain)
        return Pair(total, _sum(error, self.error, other.error))

    def __sub__(self, other: "Pair") -> "Pair":
        return self + -other

    def __mul__(self, other: "Pair") -> "Pair":
        a, b = self.normalized(), other.normalized()
        first, *rest = product_terms(a.plain, b.plain)
        total, error = two_sum(first, rest[0])
        total, more = two_sum(total, rest[1])
        crossed = [x.plain * y.error for x, y in ((a, b), (b, a)) if y.error is not None]
        # The split overflows before the product does.
        is_exact = (abs(total) < math.inf) & total.ne(0)
        return Pair(where(is_exact, total, a.plain * b.plain), _sum(error, more, rest[2], *crossed))

    def __truediv__(self, other: "Pair") -> "Pair":
        a, b = self.normalized(), other.normalized()
        quotient = a.plain / b.plain
        return Pair(quotient, (a - Pair(quotient) * b).rounded() / b.plain)

    def sqrt(self) -> "Pair":
        root = self.rounded().apply("sqrt")
        return Pair(root, (self - Pair(root) * Pair(root)).rounded() / (root * 2))

    def __pow__(self, exponent: "Pair") -> "Pair":
        x, y = self.normalized(), exponent.normalized()
        power = elementwise("power", x.plain, y.plain)
        change = (
            y.error_or_zero() * abs(x.plain).apply("log") + x.error_or_zero() * y.plain / x.plain
        )
        return Pair(power, power * change)

    def log(self) -> "Pair":
        """That of a number near 1, whose error is small, and a multiple of log(2)."""
        x = self.rounded()
        rough = x.apply("log")
        is_finite = abs(rough) < math.inf
        twos = where(is_finite, rough / math.log(2), 0).apply("round_nearest_even")
        half = (twos * 0.5).apply("floor")  # The whole power may be out of range.
        near = x * elementwise("power", 2, -half) * elementwise("power", 2, half - twos)
        # The first part has so few bits that its product is exact.
        whole = Pair(twos * _LOG_2_HEAD, twos * (math.log(2) - _LOG_2_HEAD))
        return whole + Pair(near.apply("log"))


def _sum(first: Tensor, *others: Tensor | None) -> Tensor:
    return sum((x for x in others if x is not None), first)


def running_sum(x: Pair, axis: int) -> Pair:
    """Each step doubles the span that an element covers. The axis is static."""

    def widen(span: int, plain: Tensor, error: Tensor) -> list[Tensor]:
        def shifted(part: Tensor) -> Tensor:
            head = hlo.narrow(part, axis, 0, part.shape[axis] - span)
            return hlo.pad(head, 0, {axis: (span, 0, 0)})

        total = Pair(plain, error).map(shifted) + Pair(plain, error)
        return [total.plain, total.error_or_zero()]

    parts = [x.plain, x.error_or_zero()]
    return Pair(*prefixes.for_powers_of_two(x.plain.shape[axis], parts, widen))
