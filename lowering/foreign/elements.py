"""StableHLO's element types, each held in one that the back end has.

An op that moves elements works on what is held. One that computes `load`s its operands, and
`store`s its result, which also converts it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch_mlir import ir
from torch_mlir.dialects import quant

from lowering.foreign.values import Value
from lowering.stablehlo import attributes
from lowering.stablehlo.numerics import small_floats
from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.tensor import Tensor, elementwise, where
from lowering.stablehlo.weights import to_attribute


def convert(x: Value, dtype: torch.dtype, bits: int | None = None) -> Tensor:
    """As XLA does: a float beyond the range of an integer of `bits` is clamped, and NaN gives 0."""
    real: Tensor = x.real if isinstance(x, Complex) else x
    if dtype in (real.dtype, torch.bool):
        return real.to(dtype)
    result = real.builder.emit("convert", [real], real.shape, dtype)
    if dtype.is_floating_point or not real.dtype.is_floating_point:
        return result
    beyond = 2 ** ((bits or 8 * dtype.itemsize) - dtype.is_signed)
    lowest = -beyond if dtype.is_signed else 0
    real = real.to(torch.float32) if real.dtype.itemsize < 4 else real
    result = where(real >= beyond, beyond - 1, where(real <= lowest, lowest, result))
    return where(real.ne(real), 0, result)


@dataclass(frozen=True)
class Element:
    """A type that is held as it is."""

    dtype: torch.dtype  # In which it is held, and which a caller passes or gets.

    @property
    def bits(self) -> int:
        return 1 if self.dtype == torch.bool else 8 * self.dtype.itemsize

    def load(self, held: Value) -> Value:
        return held

    def store(self, x: Value) -> Value:
        return convert(x, self.dtype)

    def from_bits(self, held: Tensor) -> Tensor:
        """Ignores the bits that the type does not have."""
        return held


class ComplexElement(Element):
    def store(self, x: Value) -> Complex:
        part = self.dtype.to_real()
        if isinstance(x, Complex):
            return x.each(lambda one: one.to(part))
        return Complex.of(x.builder, convert(x, part), part)


@dataclass(frozen=True)
class NarrowInteger(Element):
    """Held by its value in a byte."""

    width: int

    @property
    def bits(self) -> int:
        return self.width

    def store(self, x: Value) -> Tensor:
        return self.from_bits(convert(x, self.dtype, self.width))

    def from_bits(self, held: Tensor) -> Tensor:
        return self.sign_extended(held) if self.dtype.is_signed else self.zero_extended(held)

    def zero_extended(self, x: Tensor) -> Tensor:
        return x & (2**self.width - 1)

    def sign_extended(self, x: Tensor) -> Tensor:
        spare = 8 - self.width
        return elementwise("shift_right_arithmetic", elementwise("shift_left", x, spare), spare)


@dataclass(frozen=True)
class SmallFloat(Element):
    """Held as its bits in a byte, unless the back end stores the type. Computed in float32."""

    form: small_floats.Format

    @property
    def bits(self) -> int:
        return self.form.bits

    def load(self, held: Tensor) -> Tensor:
        is_native = self.dtype.is_floating_point
        return held.to(torch.float32) if is_native else small_floats.decode(held, self.form)

    def store(self, x: Value) -> Tensor:
        is_long = (x.real if isinstance(x, Complex) else x).dtype.itemsize > 2
        is_single = isinstance(x, Tensor) and (x.dtype == torch.float32 or not is_long)
        wide = convert(x, torch.float32 if is_single else torch.float64)
        code = small_floats.encode(wide, self.form)
        return code.bitcast(self.dtype) if self.dtype.is_floating_point else code

    def from_bits(self, held: Tensor) -> Tensor:
        return held if self.bits == 8 else held & (2**self.bits - 1)


@dataclass(frozen=True)
class Quantized(Element):
    storage: Element
    expressed: torch.dtype
    limits: tuple[int, int]
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None

    @property
    def bits(self) -> int:
        return self.storage.bits

    def centered(self, held: Tensor, dtype: torch.dtype) -> Tensor:
        """Less its zero point, in an integer type that is wide enough."""
        wide = held.to(dtype)
        return wide - along(self.zero_points, wide, self.axis) if any(self.zero_points) else wide

    def load(self, held: Tensor) -> Tensor:
        x = self.centered(held, torch.int32 if self.bits < 32 else torch.int64).to(self.expressed)
        return x * along(self.scales, x, self.axis)

    def store(self, x: Value) -> Tensor:
        x, (low, high) = convert(x, self.expressed), self.limits
        steps = x / along(self.scales, x, self.axis)
        steps = (steps + along(self.zero_points, steps, self.axis)).maximum(low).minimum(high)
        stored: Tensor = self.storage.store(steps.apply("round_nearest_even"))
        # A float of few digits may have rounded the limits outwards.
        is_exact = max(-low, high) * torch.finfo(steps.dtype).eps <= 1
        return stored if is_exact else stored.maximum(low).minimum(high)

    def from_bits(self, held: Tensor) -> Tensor:
        return self.storage.from_bits(held)


def along(numbers: Sequence[float], like: Tensor, axis: int | None) -> Tensor:
    """One number for each place on an axis of `like`, or without an axis for all of it."""
    if axis is None:
        return like.builder.tensor(numbers[0], like.dtype)
    value = to_attribute(torch.tensor(numbers, dtype=like.dtype, device="cpu"))
    table = like.builder.emit("constant", [], [len(numbers)], like.dtype, value=value)
    return table.broadcast(like.shape, [axis])


ELEMENTS: dict[str, Element] = {
    **{name: Element(dtype) for name, dtype in attributes.DTYPES.items()},
    **{f"i{bits}": NarrowInteger(torch.int8, bits) for bits in (2, 4)},
    **{f"ui{bits}": NarrowInteger(torch.uint8, bits) for bits in (2, 4)},
    **{
        name: SmallFloat(attributes.DTYPES.get(name, torch.uint8), form)
        for name, form in small_floats.FORMATS.items()
    },
    "complex<f32>": ComplexElement(torch.complex64),
    "complex<f64>": ComplexElement(torch.complex128),
}


def find(type_: ir.Type) -> Element | None:
    """None for an element type that is not supported."""
    is_per_axis = isinstance(type_, quant.UniformQuantizedPerAxisType)
    if not (is_per_axis or isinstance(type_, quant.UniformQuantizedType)):
        return ELEMENTS.get(str(type_))
    storage = ELEMENTS.get(f"{'i' if type_.is_signed else 'ui'}{type_.storage_type_integral_width}")
    expressed = ELEMENTS.get(str(type_.expressed_type))
    is_integer = isinstance(type_.storage_type, ir.IntegerType)
    if storage is None or storage.bits == 1 or not is_integer or type(expressed) is not Element:
        return None
    return Quantized(
        storage.dtype,
        storage,
        expressed.dtype,
        (type_.storage_type_min, type_.storage_type_max),
        tuple(type_.scales) if is_per_axis else (type_.scale,),
        tuple(type_.zero_points) if is_per_axis else (type_.zero_point,),
        type_.quantized_dimension if is_per_axis else None,
    )


def of_type(type_: ir.Type) -> Element:
    """For the type of a tensor that was admitted."""
    element = find(type_.element_type)
    assert element is not None
    return element


def of(value: ir.Value) -> Element:
    return of_type(value.type)


def cast(held: Value, source: ir.Value, target: ir.Value) -> Value:
    """From the element type of one foreign value to that of another."""
    old, new = of(source), of(target)
    return held if old == new else new.store(old.load(held))
