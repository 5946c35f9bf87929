"""A tensor of data-dependent sizes, kept in the leading corner of a static buffer."""

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowering.stablehlo import hlo
from lowering.stablehlo.tensor import Tensor, where

Length = int | Tensor  # An int only where it is the buffer's own size.


class Unbounded(Exception):
    """Says why a size has no static buffer."""


@dataclass(frozen=True)
class Padded:
    """The elements beyond `lengths` may hold anything, NaN included."""

    buffer: Tensor
    lengths: tuple[Length, ...]

    @staticmethod
    def whole(x: Tensor) -> "Padded":
        return Padded(x, x.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.buffer.shape

    def length(self, axis: int) -> Tensor:
        return self.buffer.builder.tensor(self.lengths[axis], torch.int64)

    def fitted(self, shape: Sequence[int]) -> Tensor:
        """The buffer, cut or extended to `shape`."""
        x = self.buffer
        for axis, size in enumerate(shape):
            x = hlo.narrow(x, axis, 0, min(size, x.shape[axis]))
        return hlo.pad(x, 0, {axis: (0, n - x.shape[axis], 0) for axis, n in enumerate(shape)})

    def along(self, axis: int, buffer: Tensor, length: Length) -> "Padded":
        """Another tensor, which differs from this one in the size of one axis."""
        return Padded(buffer, (*self.lengths[:axis], length, *self.lengths[axis + 1 :]))

    def cut(self, axis: int, length: Length, size: int) -> "Padded":
        return self.along(axis, self.fitted(self.buffer.resized(axis, size)), length)

    def take(self, axis: int, index: Tensor) -> Tensor:
        """Where `index` is out of range, the result is padding."""
        return hlo.take(self.buffer, axis, clamped(index, self.shape[axis]))

    def is_real(self, axes: Iterable[int] | None = None) -> Tensor:
        """False for the padding along `axes`, all by default."""
        x = self.buffer
        axes = range(x.rank) if axes is None else axes
        masks = [hlo.positions(x, axis) < self.length(axis) for axis in axes]
        return functools.reduce(operator.and_, masks, x.builder.full(x.shape, True, torch.bool))

    def filled(self, value: Any, axes: Iterable[int] | None = None) -> Tensor:
        """The buffer with `value` as its padding."""
        axes = range(self.buffer.rank) if axes is None else axes
        padded = [axis for axis in axes if isinstance(self.lengths[axis], Tensor)]
        return where(self.is_real(padded), self.buffer, value) if padded else self.buffer


def clamped(index: Tensor, size: int) -> Tensor:
    return index.to(torch.int64).minimum(size - 1).maximum(0)


def shared(*axes: tuple[Padded, int]) -> tuple[Length, int]:
    """The length and the buffer size of axes that have one size when the program runs."""
    lengths = [x.lengths[axis] for x, axis in axes]
    if exact := [length for length in lengths if isinstance(length, int)]:
        return exact[0], exact[0]
    return lengths[0], min(x.shape[axis] for x, axis in axes)


def aligned(tensors: Sequence[Padded], but: int | None = None) -> list[Padded]:
    """Tensors that have one shape when the program runs, in buffers of one shape."""
    result = list(tensors)
    for axis in range(tensors[0].buffer.rank):
        if axis != but:
            length, size = shared(*((x, axis) for x in tensors))
            result = [x.cut(axis, length, size) for x in result]
    return result
