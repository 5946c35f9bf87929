"""`loop_for` as one composite, whose body is a `stablehlo.while` that collects the chunks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lowering.calling.signature import LARGEST_SIZE
from lowering.errors import TOO_LARGE
from lowering.loops import contract
from lowering.stablehlo import control, hlo, sizes
from lowering.stablehlo.registry import Call, Refusal, Subgraph, TensorType, rule
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor

_VERSION = 1


@rule("higher_order::loop_for")
def loop_for(
    op: Call,
    body: Subgraph,
    n_iter: Any,
    *operands: Any,
    dims: Sequence[int],
    max_sizes: Sequence[int] | None = None,
) -> list[Tensor]:
    settings = {"reduction_dim": list(dims)} | ({"max_sizes": list(max_sizes)} if max_sizes else {})
    named = [("n_iter", op.builder.tensor(n_iter, torch.int64)), *(("args", x) for x in operands)]

    def write(inner: Call, count: Tensor, *values: Any) -> list[Tensor]:
        inner.check(count >= 0, contract.NEGATIVE_COUNT)
        outputs = [_Output(inner, k, body.results[k], dim) for k, dim in enumerate(dims)]
        if max_sizes is None:
            collectors = [_unbounded(output, n_iter, count) for output in outputs]
        else:
            collectors = [_Bounded(*pair) for pair in zip(outputs, max_sizes, strict=True)]
        results = _collect(collectors, count, body, values)
        return [x for kind in zip(*results, strict=True) for x in kind]

    results = op.composite(contract.NAME, _VERSION, settings, named, write)
    if max_sizes is None:
        return results
    buffers, lengths = results[: len(dims)], results[len(dims) :]
    return [
        hlo.narrow(buffer, dim, 0, op.builder.size_from(length, 0, bound))
        for buffer, length, dim, bound in zip(buffers, lengths, dims, max_sizes, strict=True)
    ]


@dataclass(frozen=True)
class _Output:
    op: Call
    position: int
    chunk: TensorType
    dim: int

    @property
    def free_axes(self) -> list[int]:
        """Where only an iteration can tell the chunk's size."""
        knows = self.op.builder.facts.knows
        return [axis for axis, size in enumerate(self.chunk.shape) if not knows(size)]

    def zeros(self, length: Size) -> Tensor:
        shape = self.chunk.shape
        resized = sizes.shape_of((*shape[: self.dim], length, *shape[self.dim + 1 :]))
        return self.op.builder.full(resized, 0, self.chunk.dtype)

    def number(self, size: Size) -> Tensor:
        return self.op.builder.tensor(size, torch.int64)


class _Collector:
    """Keeps one output in tensors that the loop carries, starting from `initial`."""

    initial: list[Tensor]
    grows = False  # Whether the first of them gets longer.

    def add(self, i: Tensor, chunk: Tensor, *carried: Tensor) -> list[Tensor]:
        raise NotImplementedError

    def finish(self, *carried: Tensor) -> list[Tensor]:
        return list(carried)


def _collect(
    collectors: Sequence[_Collector], count: Tensor, body: Subgraph, operands: Sequence[Any]
) -> list[list[Tensor]]:
    starts = list(itertools.accumulate((len(one.initial) for one in collectors), initial=0))
    spans = [slice(*edges) for edges in itertools.pairwise(starts)]

    def step(i: Tensor, *carried: Tensor) -> list[Tensor]:
        parts = zip(collectors, body(i, *operands), spans, strict=True)
        return [x for one, chunk, span in parts for x in one.add(i, chunk, *carried[span])]

    initial = [x for one in collectors for x in one.initial]
    growing = {span.start: [0] for one, span in zip(collectors, spans, strict=True) if one.grows}
    final = control.for_loop(count, initial, step, growing)
    return [one.finish(*final[span]) for one, span in zip(collectors, spans, strict=True)]


def _unbounded(output: _Output, n_iter: Any, count: Tensor) -> _Collector:
    if not output.free_axes:
        return _Even(output, n_iter, count)
    return _Growing(output) if output.free_axes == [output.dim] else _Flat(output)


class _Even(_Collector):
    """Chunks of one shape fill a buffer that has its final size from the start."""

    def __init__(self, output: _Output, n_iter: Any, count: Tensor) -> None:
        self._dim, self._size = output.dim, output.chunk.shape[output.dim]
        builder = output.op.builder
        if not isinstance(n_iter, int):
            fits = count <= output.number(LARGEST_SIZE) / output.number(self._size).maximum(1)
            output.op.check(fits, TOO_LARGE)
        if isinstance(n_iter, Tensor) or not builder.facts.holds(n_iter >= 0):
            n_iter = builder.size_from(count)
        self.initial = [output.zeros(n_iter * self._size)]

    def add(self, i: Tensor, chunk: Tensor, *carried: Tensor) -> list[Tensor]:
        if 0 in carried[0].shape:
            return list(carried)
        return [hlo.dynamic_update_slice(carried[0], chunk, {self._dim: i * self._size})]


class _Bounded(_Collector):
    """A buffer of the size that the user gave, and how much of it is filled."""

    def __init__(self, output: _Output, bound: int) -> None:
        if others := [axis for axis in output.free_axes if axis != output.dim]:
            raise Refusal(
                f"max_sizes bounds dimension {output.dim} of output {output.position}, but "
                f"dimension {others[0]} depends on an iteration's data too",
                "compute that size outside body_fn, or leave max_sizes out",
            )
        self._output, self._bound = output, bound
        self.initial = [output.zeros(bound), output.number(0)]

    def add(self, i: Tensor, chunk: Tensor, *carried: Tensor) -> list[Tensor]:
        (buffer, filled), output = carried, self._output
        size = chunk.shape[output.dim]
        overflow = contract.overflow(output.position, output.dim, self._bound)
        # The total's check implies this one, which tells `portable` how long a chunk can be.
        output.op.check(output.number(size) <= self._bound, overflow)
        total = filled + size
        output.op.check(total <= self._bound, overflow)
        if isinstance(size, int) and size > self._bound:
            return [buffer, total]
        return [hlo.dynamic_update_slice(buffer, chunk, {output.dim: filled}), total]


class _Growing(_Collector):
    """Concatenates along the first axis, where a back end can append in place."""

    grows = True

    def __init__(self, output: _Output) -> None:
        self._dim = output.dim
        self.initial = [_moved(output.zeros(0), self._dim, 0)]

    def add(self, i: Tensor, chunk: Tensor, *carried: Tensor) -> list[Tensor]:
        return [hlo.concatenate([carried[0], _moved(chunk, self._dim, 0)], 0)]

    def finish(self, *carried: Tensor) -> list[Tensor]:
        return [_moved(carried[0], 0, self._dim)]


class _Flat(_Collector):
    """Appends bare elements, since the first iteration decides the other sizes.

    The loop also carries the length so far, and those sizes.
    """

    grows = True

    def __init__(self, output: _Output) -> None:
        self._output = output
        self._axes = [output.dim, *(axis for axis in output.free_axes if axis != output.dim)]
        elements = output.op.builder.full((0,), 0, output.chunk.dtype)
        self.initial = [elements, *(output.number(0) for _ in self._axes)]

    def add(self, i: Tensor, chunk: Tensor, *carried: Tensor) -> list[Tensor]:
        (elements, length, *earlier), output = carried, self._output
        own, *widths = (output.number(chunk.shape[axis]) for axis in self._axes)
        for axis, width, expected in zip(self._axes[1:], widths, earlier, strict=True):
            disagreement = contract.disagreement(output.position, output.dim, axis)
            output.op.check(i.eq(0) | width.eq(expected), disagreement)
        added = _moved(chunk, output.dim, 0).reshape([sizes.product(chunk.shape)])
        return [hlo.concatenate([elements, added], 0), length + own, *widths]

    def finish(self, *carried: Tensor) -> list[Tensor]:
        (elements, *numbers), output = carried, self._output
        found = dict(zip(self._axes, map(output.op.builder.size_from, numbers), strict=True))
        shape = [found.get(axis, size) for axis, size in enumerate(output.chunk.shape)]
        rows: Shape = (shape.pop(output.dim), *shape)
        return [_moved(elements.reshape(rows), 0, output.dim)]


def _moved(x: Tensor, source: int, destination: int) -> Tensor:
    order = [axis for axis in range(x.rank) if axis != source]
    order.insert(destination, source)
    return x.transpose(order)
