"""One op that is being rewritten for padded operands."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch_mlir import ir

from lowering.rewrites.padding.bounds import Bounds, Integer, Interval
from lowering.rewrites.padding.padded import Length, Padded, Unbounded
from lowering.stablehlo import attributes, blocks
from lowering.stablehlo.attributes import dtype_of
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.tensor import Tensor


@dataclass(frozen=True)
class Step:
    op: ir.Operation
    builder: Builder
    values: Mapping[ir.Value, Padded]
    bounds: Bounds

    def operand(self, position: int) -> Padded:
        return self.values[self.op.operands[position]]

    @property
    def operands(self) -> list[Padded]:
        return [self.values[value] for value in self.op.operands]

    def integers(self, name: str) -> list[int]:
        return list(self.op.attributes[name])

    def entries(self, position: int) -> list[Integer]:
        """The sizes or offsets that an operand lists."""
        return blocks.parts_of(self.op.operands[position])

    def number(self, entry: Integer) -> Length:
        low, high = self.bounds.of(entry)
        return int(low) if low == high else self.values[entry].buffer.to(torch.int64)

    def size(self, entry: Integer, at_most: float = math.inf) -> tuple[Length, int]:
        """A size of the result, and that of the buffer that can hold it."""
        if isinstance(length := self.number(entry), int):
            return length, length
        high = min(self.bounds.of(entry).high, at_most)
        if math.isinf(high):
            raise Unbounded("nothing bounds the size of its result; bound it with torch._check")
        self.bounds.learn(entry, 0, Interval(0, high))
        return length, max(int(high), 0)

    def copy(
        self, operands: Sequence[Tensor], shapes: Sequence[Sequence[int]] | None = None
    ) -> list[Tensor]:
        """The same op on other operands. Its results keep their shapes unless these are given."""
        op = blocks.copy_of(self.op, [x.value for x in operands], self.builder.state.end)
        results = []
        for position, value in enumerate(op.results):
            shape, dtype = tuple(shapes[position] if shapes else value.type.shape), dtype_of(value)
            value.set_type(attributes.tensor_type(shape, dtype))
            results.append(Tensor(self.builder, value, shape, dtype))
        return results
