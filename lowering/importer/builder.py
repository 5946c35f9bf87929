"""Appends StableHLO ops to a block."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch
from torch_mlir import ir

from lowering.importer import attributes, hlo, sizes
from lowering.importer.runtime_sizes import RuntimeSizes
from lowering.importer.sizes import Facts, Shape, Size
from lowering.importer.tensor import Tensor

CHECK_TARGET = "lowering.assert"


class Builder:
    """Constants and run-time sizes are written once for the block."""

    def __init__(self, block: ir.Block, facts: Facts, location: ir.Location) -> None:
        self.facts = facts
        self.location = location
        self.runtime_sizes = RuntimeSizes(self)
        self._end = ir.InsertionPoint(block)
        self._constants: dict[ir.Attribute, Tensor] = {}
        self._vectors: dict[Shape, Tensor] = {}

    def create(
        self,
        name: str,
        operands: Sequence[Tensor],
        types: Sequence[ir.Type] = (),
        /,
        regions: int = 0,
        **attrs: ir.Attribute,
    ) -> ir.Operation:
        values = [operand.value for operand in operands]
        return ir.Operation.create(
            name, types, values, attrs, regions=regions, loc=self.location, ip=self._end
        )

    def emit(
        self,
        name: str,
        operands: Sequence[Tensor],
        shape: Iterable[Size],
        dtype: torch.dtype,
        /,
        **attrs: Any,
    ) -> Tensor:
        """A StableHLO op with one result."""
        shape = sizes.shape_of(shape)
        types = [attributes.tensor_type(shape, dtype)]
        operation = self.create(f"stablehlo.{name}", operands, types, **attrs)
        return Tensor(self, operation.result, shape, dtype)

    def nested(self, block: ir.Block) -> "Builder":
        return Builder(block, self.facts, self.location)

    def tensor(self, value: Any, dtype: torch.dtype) -> Tensor:
        """A tensor, a number or a symbolic number, as a tensor of `dtype`."""
        value = sizes.of(value)
        if isinstance(value, Tensor):
            return value.to(dtype)
        if isinstance(value, sympy.Basic):
            return self.runtime_sizes.value(value).to(dtype)
        return self._constant(attributes.splat(value, (), dtype), (), dtype)

    def full(self, shape: Shape, value: Any, dtype: torch.dtype) -> Tensor:
        if 0 in shape and sizes.is_static(shape):
            return self._constant(attributes.splat(0, shape, dtype), shape, dtype)
        return self.tensor(value, dtype).broadcast(shape)

    def vector(self, entries: Iterable[Size]) -> Tensor:
        """Sizes as a 1-D i64 tensor."""
        entries = sizes.shape_of(entries)
        if sizes.is_static(entries):
            return self._constant(attributes.dense(entries), (len(entries),), torch.int64)
        if entries not in self._vectors:
            self._vectors[entries] = (
                self.tensor(entries[0], torch.int64).reshape([1])
                if len(entries) == 1
                else hlo.concatenate([self.vector([entry]) for entry in entries], 0)
            )
        return self._vectors[entries]

    def iota(self, size: Size, dtype: torch.dtype = torch.int64) -> Tensor:
        shape = sizes.shape_of([size])
        first = attributes.integer(0)
        if sizes.is_static(shape):
            return self.emit("iota", [], shape, dtype, iota_dimension=first)
        return self.emit("dynamic_iota", [self.vector(shape)], shape, dtype, iota_dimension=first)

    def check(self, ok: Tensor, message: str) -> None:
        if 0 not in ok.shape:
            self.create(
                "stablehlo.custom_call",
                [hlo.reduce("and", ok, range(ok.rank))],
                call_target_name=ir.StringAttr.get(CHECK_TARGET),
                has_side_effect=ir.BoolAttr.get(True),
                backend_config=ir.StringAttr.get(message),
            )

    def _constant(self, value: ir.Attribute, shape: Shape, dtype: torch.dtype) -> Tensor:
        if value not in self._constants:
            self._constants[value] = self.emit("constant", [], shape, dtype, value=value)
        return self._constants[value]
