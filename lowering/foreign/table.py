"""The one table of what a foreign module may hold. docs/stablehlo.md is written from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import sympy
from torch_mlir import ir

from lowering.foreign import elements, values
from lowering.foreign.values import Value
from lowering.stablehlo import kinds, sizes
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.registry import Refusal
from lowering.stablehlo.sizes import Shape, Size

if TYPE_CHECKING:
    from lowering.foreign.translation import Translator

Rule = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)


@dataclass(frozen=True)
class Entry:
    rule: Rule
    computes: bool  # Its operands are loaded and its results stored. Otherwise they are as held.
    on_scalars: bool  # It may be in the body of a reduction or the like.
    note: str


OPS: dict[str, Entry] = {}
# Ops of the specification that are not taken, by the reason and the way out.
REFUSED = {
    "works between devices; export the program for one device": (
        *("all_gather", "all_reduce", "all_to_all", "async_done", "async_start"),
        *("collective_broadcast", "collective_permute", "collective_reduce", "reduce_scatter"),
    ),
    "talks to a host or another device; pass the data as arguments and results": (
        *("infeed", "outfeed", "recv", "send"),
    ),
    "draws from a hidden state; use rng_bit_generator": ("rng",),
}


def translates(
    names: str, *, computes: bool = False, on_scalars: bool = False, note: str = ""
) -> Callable[[_R], _R]:
    """Registers the rule of some ops, or of custom calls named like "@Sharding".

    A rule takes an `Op` and then the operands. It returns a value, or a list for several results.
    """

    def register(rule: _R) -> _R:
        OPS.update(dict.fromkeys(names.split(), Entry(rule, computes, on_scalars, note)))
        return rule

    return register


def key_of(operation: ir.Operation) -> str:
    kind = kinds.of(operation)
    return f"@{operation.attributes['call_target_name'].value}" if kind == "custom_call" else kind


def describe(operation: ir.Operation) -> str:
    key = key_of(operation)
    return f"{operation.name} {key}" if key.startswith("@") else str(operation.name)


@dataclass(frozen=True)
class Op:
    """The foreign op that is being translated."""

    operation: ir.Operation
    translator: "Translator"

    @property
    def kind(self) -> str:
        return kinds.of(self.operation)

    @property
    def builder(self) -> Builder:
        return self.translator.builder

    @property
    def element(self) -> elements.Element:
        """That of its first result."""
        return elements.of(self.operation.results[0])

    def element_of(self, operand: int) -> elements.Element:
        return elements.of(self.operation.operands[operand])

    def __getitem__(self, name: str) -> Any:
        return self.operation.attributes[name]

    def get(self, name: str, default: Any) -> Any:
        """A number or a flag, or a list of them, that may be left out."""
        if name not in self.operation.attributes:
            return default
        if isinstance(attribute := self[name], ir.DenseElementsAttr):
            return np.array(attribute).tolist() if len(attribute) else []
        return attribute.value if hasattr(attribute, "value") else list(attribute)

    def numbers(self, operand: int) -> Any:
        """The entries of an integer operand as sizes, in nested lists."""
        return self.translator.numbers.of(self.operation.operands[operand]).tolist()

    def shape_from(self, operand: int) -> Shape:
        """The result's shape, which that operand holds if the op is a dynamic one."""
        declared = self.operation.results[-1].type.shape
        if operand >= len(self.operation.operands):
            return tuple(declared)
        shape = self.checked(self.numbers(operand))
        for size, extent in zip(shape, declared, strict=True):
            if extent >= 0:
                self.require_equal(size, extent)
        return tuple(size if n < 0 else n for size, n in zip(shape, declared, strict=True))

    def checked(self, shape: Sequence[Size]) -> Shape:
        for size in shape:
            self.require(size >= 0, "a size of its result is negative")
            if isinstance(size, int) or self.builder.facts.depends_on_data(size):
                self.require(size < 2**31, "a size must be below 2**31")
        return sizes.shape_of(shape)

    def require(self, condition: Any, rule: str) -> None:
        """Refuses the module if `condition` is false, and else each call for which it is."""
        if sizes.of(condition) is False:
            raise Refusal(rule)
        self.builder.facts.require(sizes.of(condition), rule)

    def require_equal(self, a: Size, b: Size) -> None:
        if a != b:
            which = f"the sizes {a} and {b}" if sizes.is_static((a, b)) else "two of its sizes"
            self.require(sympy.Eq(a, b), f"{which} must agree")

    def shaped(self, value: Value, shape: Sequence[Size]) -> Value:
        """`value` under another spelling of its sizes, which each call is checked for."""
        if value.shape == (shape := sizes.shape_of(shape)):
            return value
        for a, b in zip(value.shape, shape, strict=True):
            self.require_equal(a, b)
        return values.each(lambda x: x.assume_shape(shape), value)

    def alike(self, *operands: Value) -> list[Value]:
        """With one shape. A scalar stays as it is."""
        shapes = [x.shape for x in operands if x.shape]
        shape = [self.plainest(column) for column in zip(*shapes, strict=True)]
        return [self.shaped(x, shape) if x.shape else x for x in operands]

    def plainest(self, spellings: Sequence[Size]) -> Size:
        from_data = self.builder.facts.depends_on_data
        return min(spellings, key=lambda size: (not isinstance(size, int), from_data(size)))

    def block(self, index: int = 0) -> ir.Block:
        """That of a region, or of the function that a custom call names."""
        if len(self.operation.regions):
            return self.operation.regions[index].blocks[0]
        return self.translator.block_of(self["called_computations"][index].value)

    def body(self, index: int = 0) -> Callable[..., list[Value]]:
        """A region of scalars as a function, which also takes whole tensors of one shape."""
        return lambda *arguments: self.translator.apply(self.block(index), arguments)
