"""Elementary functions of complex numbers, on their principal branches."""

import math

from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.tensor import Tensor, elementwise, where

_TANH_IS_ONE = 40  # From this real part on, in float64.


def equal(a: Complex, b: Complex) -> Tensor:
    return a.real.eq(b.real) & a.imag.eq(b.imag)


def reciprocal(z: Complex) -> Complex:
    return Complex.of(z.real.builder, 1, z.real.dtype) / z


def exp(z: Complex) -> Complex:
    size = z.real.apply("exponential")
    result = Complex.polar(size, z.imag)
    # A zero factor wins over an infinite or undefined one.
    return Complex(
        where(size.eq(0), 0, result.real),
        where(z.imag.eq(0), z.imag, where(size.eq(0), 0, result.imag)),
    )


def exp_minus_one(z: Complex) -> Complex:
    whole, half = exp(z), (z.imag * 0.5).apply("sine")
    near = z.real.apply("exponential_minus_one") * z.imag.apply("cosine") - half * half * 2
    return Complex(where(abs(z.real) < 1, near, whole.real - 1), whole.imag)


def log(z: Complex) -> Complex:
    return Complex(z.magnitude().apply("log"), z.angle())


def log_plus_one(z: Complex) -> Complex:
    whole = log(Complex(z.real + 1, z.imag))
    excess = z.real * (z.real + 2) + z.imag * z.imag  # Of the squared magnitude over 1.
    near = excess.apply("log_plus_one") * 0.5
    return Complex(where(abs(excess) < 0.5, near, whole.real), whole.imag)


def sqrt(z: Complex) -> Complex:
    """Finds the larger part first, since the other would suffer from cancellation."""
    height = abs(z.imag)
    large = (z.magnitude() * 0.5 + abs(z.real) * 0.5).apply("sqrt")
    is_plain = large.ne(0) & height.ne(math.inf)
    small = where(is_plain, height / large * 0.5, large)
    imag = where(z.real < 0, large, small)
    # The sign of a zero chooses the side of the cut.
    is_below = (z.imag < 0) | (1 / z.imag < 0)
    return Complex(where(z.real < 0, small, large), where(is_below, -imag, imag))


def cbrt(z: Complex) -> Complex:
    return Complex.polar(z.magnitude().apply("cbrt"), z.angle() / 3)


def raised(z: Complex, exponent: Complex) -> Complex:
    result = exp(log(z) * exponent)
    is_one = exponent.real.eq(0) & exponent.imag.eq(0)
    return Complex(where(is_one, 1, result.real), where(is_one, 0, result.imag))


def sign(z: Complex) -> Complex:
    size = z.magnitude()
    return z.each(lambda part: where(size.eq(0), part, part / size))


def _sinh_and_cosh(x: Tensor) -> tuple[Tensor, Tensor]:
    less = abs(x).apply("exponential_minus_one")
    size = where(less < math.inf, (less + less / (less + 1)) * 0.5, less)
    return where(x < 0, -size, where(x.eq(0), x, size)), size + (-abs(x)).apply("exponential")


def _times(factor: Tensor, large: Tensor) -> Tensor:
    return where(factor.eq(0), factor, factor * large)


def sin(z: Complex) -> Complex:
    sinh, cosh = _sinh_and_cosh(z.imag)
    return Complex(_times(z.real.apply("sine"), cosh), z.real.apply("cosine") * sinh)


def cos(z: Complex) -> Complex:
    sinh, cosh = _sinh_and_cosh(z.imag)
    return Complex(z.real.apply("cosine") * cosh, -_times(z.real.apply("sine"), sinh))


def tanh(z: Complex) -> Complex:
    sinh, cosh = _sinh_and_cosh(z.real)
    sine, cosine = z.imag.apply("sine"), z.imag.apply("cosine")
    divisor = sinh * sinh + cosine * cosine
    real = where(abs(z.real) > _TANH_IS_ONE, z.real.apply("sign"), sinh * cosh / divisor)
    return Complex(real, sine * cosine / divisor)


def tan(z: Complex) -> Complex:
    swapped = tanh(Complex(z.imag, z.real))
    return Complex(swapped.imag, swapped.real)


def logistic(z: Complex) -> Complex:
    falling = exp(z.each(Tensor.__neg__))
    return reciprocal(Complex(falling.real + 1, falling.imag))


def atan2(y: Complex, x: Complex) -> Complex:
    """-i log((x + iy) / sqrt(x^2 + y^2))"""
    turned = log(Complex(x.real - y.imag, x.imag + y.real) / sqrt(x * x + y * y))
    is_real = x.imag.eq(0) & y.imag.eq(0)
    angle = where(is_real, elementwise("atan2", y.real, x.real), turned.imag)
    return Complex(angle, where(is_real, 0, -turned.real))
