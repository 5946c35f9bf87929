"""The table of rules, each of which writes one StableHLO op as LiteRT's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch_mlir import ir

from lowering.integrations.tflite.facts import Facts
from lowering.integrations.tflite.nodes import Shape
from lowering.integrations.tflite.values import Value
from lowering.stablehlo import attributes, blocks, kinds


@dataclass(frozen=True)
class Call:
    """The op that a rule is given, before its operands."""

    op: ir.Operation
    facts: Facts  # Of its result.
    # Translates one of its regions, or a function, for these arguments.
    run: Callable[[ir.Block, Sequence[Value]], list[Value]]
    warn: Callable[[str], None]

    def __getitem__(self, attribute: str) -> Any:
        return self.op.attributes[attribute]

    @property
    def shape(self) -> Shape:
        return tuple(self.op.results[0].type.shape)

    @property
    def dtype(self) -> torch.dtype:
        return attributes.dtype_of(self.op.results[0])

    def region(self, index: int, *arguments: Value) -> list[Value]:
        return self.run(self.op.regions[index].blocks[0], arguments)


Rule = Callable[..., Value | Sequence[Value]]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def combiner_of(op: ir.Operation) -> str | None:
    """The op that a region applies to its two arguments, if that is all that it does."""
    block = op.regions[0].blocks[0]
    ops, end = blocks.split(block)
    is_plain = len(ops) == 1 and set(ops[0].operands) == set(block.arguments)
    return kinds.of(ops[0]) if is_plain and list(end.operands) == list(ops[0].results) else None
