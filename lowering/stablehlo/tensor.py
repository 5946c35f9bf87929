"""A StableHLO value with its symbolic shape, and elementwise arithmetic that broadcasts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, sizes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.sizes import Shape, Size

if TYPE_CHECKING:
    from lowering.stablehlo.builder import Builder

ON_BOOLEANS = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16)


def _binary(name: str, *, swap: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda a, b: elementwise(name, b, a) if swap else elementwise(name, a, b)


def _comparison(direction: str) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda a, b: compare(direction, a, b)


@dataclass(frozen=True, eq=False)
class Tensor:
    """Operators take tensors of the same dtype, or numbers. `/` truncates integers."""

    builder: "Builder"
    value: ir.Value
    shape: Shape
    dtype: torch.dtype

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swap=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swap=True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", swap=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lt__, __le__ = _comparison("LT"), _comparison("LE")
    __gt__, __ge__ = _comparison("GT"), _comparison("GE")
    eq, ne = _comparison("EQ"), _comparison("NE")
    maximum, minimum = _binary("maximum"), _binary("minimum")

    def __neg__(self) -> "Tensor":
        return self.apply("negate") if self.dtype.is_signed else 0 - self

    def __abs__(self) -> "Tensor":
        return self.apply("abs") if self.dtype.is_signed else self

    def __invert__(self) -> "Tensor":
        return self.apply("not")

    def __bool__(self) -> bool:
        raise TypeError("a tensor's value is not known while lowering")

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def axes(self, dims: int | Iterable[int] | None) -> list[int]:
        """The sorted axes that a reduction's `dim` means: all of them if it is None or empty."""
        listed = [dims] if isinstance(dims, int) else list(dims or ())
        if not listed or not self.rank:
            return list(range(self.rank))
        return sorted(self.axis(dim) for dim in listed)

    def resized(self, axis: int, size: Size) -> Shape:
        return sizes.shape_of((*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def apply(self, name: str) -> "Tensor":
        return self.builder.emit(name, [self], self.shape, self.dtype)

    def to(self, dtype: torch.dtype) -> "Tensor":
        if dtype == self.dtype:
            return self
        if self.dtype in attributes.FLOAT8 and not dtype.is_floating_point:
            return self.to(torch.float32).to(dtype)
        if dtype in attributes.FLOAT8:
            return self.to(torch.float32)._to_float8(dtype)
        if dtype == torch.bool:
            return self.ne(0)
        # Eager wraps a float that is out of a narrow integer's range.
        wraps = self.dtype.is_floating_point and dtype in _NARROW_INTEGERS
        return self.builder.emit(
            "convert", [self.to(torch.int64) if wraps else self], self.shape, dtype
        )

    def _to_float8(self, dtype: torch.dtype) -> "Tensor":
        """Eager saturates the type that has no infinity. StableHLO leaves that open."""
        most = torch.finfo(dtype).max
        x = self.maximum(-most).minimum(most) if dtype == torch.float8_e4m3fn else self
        return self.builder.emit("convert", [x], self.shape, dtype)

    def bitcast(self, dtype: torch.dtype) -> "Tensor":
        """The same bits as another dtype of the same width."""
        return self.builder.emit("bitcast_convert", [self], self.shape, dtype)

    def reshape(self, shape: Iterable[Size]) -> "Tensor":
        shape = sizes.shape_of(shape)
        if shape == self.shape:
            return self
        self.builder.facts.require_equal(sizes.product(self.shape), sizes.product(shape))
        if sizes.is_static((*shape, *self.shape)):
            return self.builder.emit("reshape", [self], shape, self.dtype)
        operands = [self, self.builder.vector((*shape, 2) if self.dtype.is_complex else shape)]
        return self.builder.emit("dynamic_reshape", operands, shape, self.dtype)

    def assume_shape(self, shape: Shape) -> "Tensor":
        """The same values under another spelling of the same sizes."""
        for mine, theirs in zip(self.shape, shape, strict=True):
            self.builder.facts.require_equal(mine, theirs)
        if all(
            isinstance(a, int) == isinstance(b, int) for a, b in zip(self.shape, shape, strict=True)
        ):
            return Tensor(self.builder, self.value, shape, self.dtype)
        return self.reshape(shape)

    def broadcast(self, shape: Iterable[Size], dims: Iterable[int] | None = None) -> "Tensor":
        """Puts axis `i` at `dims[i]` of `shape`; by default the last axes line up."""
        shape = sizes.shape_of(shape)
        dims = list(range(len(shape) - self.rank, len(shape)) if dims is None else dims)
        # Only a literal 1 expands: two different symbols may be equal at run time.
        expanding = [i for i, dim in enumerate(dims) if self.shape[i] == 1 and shape[dim] != 1]
        source = self.assume_shape(
            tuple(1 if i in expanding else shape[dim] for i, dim in enumerate(dims))
        )
        if source.shape == shape and dims == sorted(dims):
            return source
        placed = {"broadcast_dimensions": attributes.array(dims)}
        if sizes.is_static(shape):
            return self.builder.emit("broadcast_in_dim", [source], shape, self.dtype, **placed)
        return self.builder.emit(
            "dynamic_broadcast_in_dim",
            [source, self.builder.vector(shape)],
            shape,
            self.dtype,
            known_expanding_dimensions=attributes.array(expanding),
            known_nonexpanding_dimensions=attributes.array(
                i for i in range(self.rank) if i not in expanding
            ),
            **placed,
        )

    def transpose(self, order: Iterable[int]) -> "Tensor":
        order = list(order)
        if order == sorted(order):
            return self
        shape = tuple(self.shape[axis] for axis in order)
        permutation = attributes.array(order)
        return self.builder.emit("transpose", [self], shape, self.dtype, permutation=permutation)


def broadcast_shape(shapes: Iterable[Shape]) -> Shape:
    shapes = list(shapes)
    result: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if size != 1 and (result[axis] == 1 or isinstance(size, int)):
                result[axis] = size
    return tuple(result)


def _aligned(operands: Sequence[Any], others: Sequence[Tensor] = ()) -> list[Tensor]:
    """`operands` as tensors of one dtype, with the shape that they and `others` broadcast to."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    builder, dtype = tensors[0].builder, tensors[0].dtype
    assert all(tensor.dtype == dtype for tensor in tensors), "operands differ in dtype"
    shape = broadcast_shape(tensor.shape for tensor in (*tensors, *others))
    return [builder.tensor(operand, dtype).broadcast(shape) for operand in operands]


def elementwise(name: str, *operands: Any) -> Tensor:
    first, *rest = _aligned(operands)
    if first.dtype == torch.bool:
        name = ON_BOOLEANS.get(name, name)
    return first.builder.emit(name, [first, *rest], first.shape, first.dtype)


def compare(direction: str, a: Any, b: Any) -> Tensor:
    a, b = _aligned((a, b))
    if a.dtype == torch.bool and direction not in ("EQ", "NE"):
        a, b = a.to(torch.int8), b.to(torch.int8)
    attribute = stablehlo.ComparisonDirectionAttr.get(direction)
    builder: Builder = a.builder
    return builder.emit("compare", [a, b], a.shape, torch.bool, comparison_direction=attribute)


def where(condition: Tensor, a: Any, b: Any) -> Tensor:
    """At least one of `a` and `b` is a tensor."""
    a, b = _aligned((a, b), [condition])
    return condition.builder.emit("select", [condition.broadcast(a.shape), a, b], a.shape, a.dtype)


def floor_divide(a: Tensor, b: Any) -> Tensor:
    """Integer division with Python's rounding."""
    b = a.builder.tensor(b, a.dtype)
    quotient = a / b
    if not a.dtype.is_signed:
        return quotient
    return where(_rounds_wrongly(elementwise("remainder", a, b), b), quotient - 1, quotient)


def modulo(a: Tensor, b: Any) -> Tensor:
    """The remainder with Python's sign: the divisor's."""
    b = a.builder.tensor(b, a.dtype)
    remainder = elementwise("remainder", a, b)
    if not a.dtype.is_signed:
        return remainder
    return where(_rounds_wrongly(remainder, b), remainder + b, remainder)


def _rounds_wrongly(remainder: Tensor, divisor: Tensor) -> Tensor:
    return remainder.ne(0) & ((remainder < 0) ^ (divisor < 0))
