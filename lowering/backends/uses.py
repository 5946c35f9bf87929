"""The composites and custom calls of a module, as claims see them."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from torch_mlir import ir

from lowering.backends.interface import Claim, Operand, Use
from lowering.program.contract import OPERAND_NAMES
from lowering.program.source_ops import CUSTOM_CALL
from lowering.stablehlo import blocks, kinds, locations, printing
from lowering.stablehlo.attributes import dtype_of
from lowering.stablehlo.kinds import COMPOSITE

_Claim = TypeVar("_Claim", bound=Claim)


def claimable_ops(parent: ir.Operation) -> Iterator[ir.Operation]:
    for op in blocks.nested_operations(parent):
        if op.name in (COMPOSITE, CUSTOM_CALL) and not kinds.is_check(op):
            yield op


def settings_of(op: ir.Operation) -> ir.DictAttr:
    return blocks.settings_of(op) if op.name == COMPOSITE else op.attributes["backend_config"]


def use_of(op: ir.Operation) -> Use:
    attributes = printing.to_python(settings_of(op))
    names = attributes.pop(OPERAND_NAMES, None)
    if not isinstance(names, list) or len(names) != len(op.operands):
        names = [""] * len(op.operands)
    is_composite = op.name == COMPOSITE
    return Use(
        op.attributes["name" if is_composite else "call_target_name"].value,
        blocks.version_of(op) if is_composite else 1,
        attributes,
        tuple(map(_operand, names, op.operands)),
        tuple(_operand("", result) for result in op.results),
    )


def find_claim(claims: Iterable[_Claim], use: Use) -> _Claim | None:
    return next((x for x in claims if x.is_for(use.name) and not x.objection(use)), None)


def describe(op: ir.Operation) -> str:
    return use_of(op).name + locations.at(op)


def _operand(name: str, value: ir.Value) -> Operand:
    shape = tuple(size if size >= 0 else None for size in value.type.shape)
    return Operand(name, dtype_of(value), shape)
