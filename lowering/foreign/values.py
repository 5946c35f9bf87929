"""What stands for a foreign value: a real tensor, a pair of them, or a tuple. A token is `()`."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from lowering.stablehlo.numerics.pairs import Complex
from lowering.stablehlo.tensor import Tensor

Value: TypeAlias = Any  # Tensor | Complex | tuple[Value, ...]


def leaves(value: Value) -> list[Tensor]:
    """The real tensors in a value, or in a list of them."""
    if isinstance(value, Tensor):
        return [value]
    parts = (value.real, value.imag) if isinstance(value, Complex) else value
    return [leaf for part in parts for leaf in leaves(part)]


def rebuilt(like: Value, tensors: Iterable[Tensor]) -> Value:
    """The inverse of `leaves`."""
    return _take(like, iter(tensors))


def _take(like: Value, tensors: Iterator[Tensor]) -> Value:
    if isinstance(like, Tensor):
        return next(tensors)
    if isinstance(like, Complex):
        return Complex(next(tensors), next(tensors))
    return type(like)([_take(part, tensors) for part in like])


def each(function: Callable[..., Tensor], *values: Value) -> Value:
    """Applies `function` to the tensors that have the same place in the values."""
    return rebuilt(values[0], [function(*row) for row in zip(*map(leaves, values), strict=True)])
