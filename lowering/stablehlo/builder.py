"""Appends StableHLO ops to a block."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, hlo, kinds, sizes
from lowering.stablehlo.runtime_sizes import RuntimeSizes
from lowering.stablehlo.sizes import Facts, Shape, Size
from lowering.stablehlo.tensor import Tensor


@dataclass(frozen=True)
class State:
    """The end of a block, and what is known and has been computed there."""

    end: ir.InsertionPoint
    facts: Facts
    runtime_sizes: RuntimeSizes
    constants: dict[ir.Attribute, Tensor]
    vectors: dict[Shape, Tensor]
    names: dict[Size, sympy.Symbol]


class Builder:
    """Writes one function. Constants and run-time sizes are written once for a block."""

    def __init__(self, block: ir.Block | ir.Operation, facts: Facts, location: ir.Location) -> None:
        """Writes at the end of a block, or before an op."""
        self.location = location
        self.subject = ""  # How messages refer to the op that is being written.
        facts = facts.fork(self._check_sizes)
        facts.subject = lambda: self.subject
        self.state = State(ir.InsertionPoint(block), facts, RuntimeSizes(self), {}, {}, {})
        # How values were made, for `windows.py`.
        self.views: dict[ir.Value, Any] = {}
        self.writes: dict[ir.Value, Any] = {}

    @property
    def facts(self) -> Facts:
        return self.state.facts

    @property
    def runtime_sizes(self) -> RuntimeSizes:
        return self.state.runtime_sizes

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
            name, types, values, attrs, regions=regions, loc=self.location, ip=self.state.end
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

    def inside(self, block: ir.Block) -> contextlib.AbstractContextManager[None]:
        """Writes into a branch or a loop for a while, whichever tensors the ops are applied to."""
        outer = self.state
        facts = outer.facts.fork(self._check_sizes, is_conditional=True)
        caches = dict(outer.constants), dict(outer.vectors), dict(outer.names)
        end = ir.InsertionPoint(block)
        return self.resuming(State(end, facts, outer.runtime_sizes.fork(), *caches))

    def apart(self, block: ir.Block) -> contextlib.AbstractContextManager[None]:
        """The same for the body of a reduction or the like, which has constants of its own."""
        end, outer = ir.InsertionPoint(block), self.state
        return self.resuming(State(end, outer.facts, outer.runtime_sizes.fork(), {}, {}, {}))

    @contextlib.contextmanager
    def resuming(self, state: State) -> Iterator[None]:
        outer, self.state = self.state, state
        try:
            yield
        finally:
            self.state = outer

    def size_from(self, value: Tensor, low: int | None = 0, high: int | None = None) -> Size:
        """A size or an offset held in a 0-d tensor, which the caller knows to be in this range."""
        symbol = self.facts.new_symbol(low, high)
        self.runtime_sizes.add_number(symbol, value.to(torch.int64))
        return symbol

    def float_from(self, value: Tensor) -> sympy.Symbol:
        symbol = self.facts.new_float()
        self.runtime_sizes.add_number(symbol, value.to(torch.float64))
        return symbol

    def named(self, size: Size) -> sympy.Symbol:
        """One symbol for `size`, which keeps the expressions that use it short."""
        if isinstance(size, sympy.Symbol):
            return size
        if size not in self.state.names:
            self.state.names[size] = symbol = self.facts.symbol_for(size)
            self.runtime_sizes.add_number(symbol, self.runtime_sizes.value(size))
        return self.state.names[size]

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
        if entries not in self.state.vectors:
            self.state.vectors[entries] = (
                self.tensor(entries[0], torch.int64).reshape([1])
                if len(entries) == 1
                else hlo.concatenate([self.vector([entry]) for entry in entries], 0)
            )
        return self.state.vectors[entries]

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
                call_target_name=ir.StringAttr.get(kinds.CHECK_TARGET),
                has_side_effect=ir.BoolAttr.get(True),
                backend_config=ir.StringAttr.get(message),
            )

    def _check_sizes(self, condition: Any, rule: str) -> None:
        self.check(self.tensor(condition, torch.bool), f"{self.subject}: {rule}")

    def _constant(self, value: ir.Attribute, shape: Shape, dtype: torch.dtype) -> Tensor:
        if value not in self.state.constants:
            self.state.constants[value] = self.emit("constant", [], shape, dtype, value=value)
        return self.state.constants[value]
