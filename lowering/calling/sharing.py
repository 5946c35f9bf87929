"""Which inputs of a model that writes to them may share memory, and which must."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lowering.calling.frameworks import Tensor, address, is_contiguous, strides
from lowering.errors import ArgumentError


@dataclass(frozen=True)
class Sharing:
    """A graph reads each input as it was on entry. Eager would show a write through any alias."""

    # (a, b) where writing to input a changes nothing that is read from input b afterwards is
    # `last_reads[b] <= first_writes[a]`. Both count the ops of the model.
    first_writes: Mapping[int, int]
    last_reads: Sequence[int]
    # Groups of inputs that the graph treats as one memory, each with its `placement`.
    ties: Sequence[tuple[Sequence[int], Any]] = ()

    def check(
        self, tensors: Sequence[Tensor], names: Sequence[str], copied: Mapping[int, np.ndarray]
    ) -> None:
        """`copied` has the caller's own array for each of `tensors` that is a copy."""
        for index in self.first_writes:
            if _repeats_elements(tensors[index]):
                raise ArgumentError(
                    f"argument '{names[index]}': the model writes to it, and several of its "
                    "elements are at one address; pass a clone"
                )
        for group, expected in self.ties:
            if placement([tensors[index] for index in group]) != expected:
                raise ArgumentError(
                    f"arguments {' and '.join(repr(names[index]) for index in group)}: expected "
                    "them to share memory as they did in the example, since the model writes to "
                    "it; compile with separate tensors for this call"
                )
        through_copies = [
            (a, b)
            for a, b in itertools.product(self.first_writes, copied)
            if self._is_seen(a, b) and np.shares_memory(_addresses(tensors[a]), copied[b])
        ]
        for a, b in (*self.conflicts(tensors), *through_copies):
            if not any(a in group and b in group for group, _ in self.ties):
                raise ArgumentError(
                    f"arguments '{names[a]}' and '{names[b]}' share memory, and the model uses "
                    f"'{names[b]}' after it writes to '{names[a]}'; pass a clone, or compile with "
                    "an example that shares memory in the same way"
                )

    def conflicts(self, tensors: Sequence[Tensor]) -> Iterator[tuple[int, int]]:
        """Each (a, b) where a write to a would be seen through b."""
        for pair in neighbours(tensors):
            for a, b in (pair, pair[::-1]):
                if self._is_seen(a, b) and _overlap(tensors[a], tensors[b]):
                    yield a, b

    def _is_seen(self, a: int, b: int) -> bool:
        return a in self.first_writes and (
            b in self.first_writes or self.last_reads[b] > self.first_writes[a]
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "first_writes": [list(item) for item in self.first_writes.items()],
            "last_reads": list(self.last_reads),
            "ties": [[list(group), where] for group, where in self.ties],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Sharing":
        ties = tuple((tuple(group), where) for group, where in data["ties"])
        return cls(dict(data["first_writes"]), tuple(data["last_reads"]), ties)


def placement(tensors: Sequence[Tensor]) -> list[list[int]] | None:
    """Each one's distance in bytes from the lowest, then its strides. None if all are one view."""
    if len({(address(x), x.dtype, x.shape, strides(x)) for x in tensors}) == 1:
        return None
    lowest = min(address(x) for x in tensors)
    return [[address(x) - lowest, *strides(x)] for x in tensors]


def span(tensor: Tensor) -> int:
    """The number of elements from its first to its last."""
    if is_contiguous(tensor):
        return math.prod(tensor.shape)
    return 1 + sum((n - 1) * step for n, step in zip(tensor.shape, strides(tensor), strict=True))


def neighbours(tensors: Sequence[Tensor]) -> Iterator[tuple[int, int]]:
    """The pairs whose spans meet. They may still be interleaved, as two columns are."""
    starts = sorted((address(x), index) for index, x in enumerate(tensors) if all(x.shape))
    open_spans: list[tuple[int, int]] = []
    for start, index in starts:
        open_spans = [(end, other) for end, other in open_spans if end > start]
        yield from ((other, index) for _, other in open_spans)
        open_spans.append((start + span(tensors[index]) * tensors[index].itemsize, index))


def _overlap(a: Tensor, b: Tensor) -> bool:
    return np.shares_memory(_addresses(a), _addresses(b))


def _addresses(tensor: Tensor) -> np.ndarray:
    """An array over the same bytes, whatever the dtype and lazy negation."""

    class Memory:
        __array_interface__ = {  # noqa: RUF012
            "version": 3,
            "data": (address(tensor), True),
            "typestr": f"|V{tensor.itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple(step * tensor.itemsize for step in strides(tensor)),
        }

    return np.asarray(Memory())


def _repeats_elements(tensor: Tensor) -> bool:
    if is_contiguous(tensor):
        return False
    reach = 1
    for step, size in sorted(zip(strides(tensor), tensor.shape, strict=True)):
        if size > 1 and step < reach:
            steps = zip(tensor.shape, strides(tensor), strict=True)
            offsets: Any = sum(np.ix_(*(np.arange(n) * each for n, each in steps)))
            return np.unique(offsets).size < offsets.size
        reach += (size - 1) * step
    return False
