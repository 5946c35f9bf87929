"""A vendor profile rewrites our composites into those that the vendor's tools match.

A mapping is PyTorch code. Its `VendorOp` gets a body that says what the vendor's op means, so the
rewritten program runs anywhere and can be compared with the model.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch_mlir import ir

import lowering
from lowering.api.backends import Backend
from lowering.api.program import Program
from lowering.backends import uses
from lowering.backends.claiming import Changes
from lowering.backends.interface import Use
from lowering.rewrites import programs
from lowering.stablehlo import attributes, blocks, inlining, kinds

_VERSIONS = (1, 2)


class Declined(Exception):
    """The vendor's op would mean something else. The message says why."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def decline(reason: str) -> Callable[[Use], "VendorOp"]:
    def mapping(_: Use) -> VendorOp:
        raise Declined(reason)

    return mapping


@dataclass(frozen=True)
class VendorOp:
    """`around` takes the op as a function, and our operands by name, and gives our result."""

    name: str
    body: Callable[..., torch.Tensor]
    around: Callable[..., torch.Tensor] = lambda op, **operands: op(*operands.values())
    attributes: Mapping[str, Any] = field(default_factory=dict)
    version: int = 0


class Profile(Backend):
    mappings: ClassVar[Mapping[str, Callable[[Use], VendorOp]]] = {}

    def rewrite(self, program: Program) -> Program:
        changes = Changes(program, self)
        with programs.parsed(program.checked_text) as module:
            written: dict[str, str] = {}
            chosen = []
            for op in list(uses.claimable_ops(module.operation)):
                use = uses.use_of(op)
                is_ours = all(operand.name for operand in use.operands) and use.version in _VERSIONS
                if op.name != kinds.COMPOSITE or use.name not in self.mappings or not is_ours:
                    continue
                chosen.append(op)
                try:
                    shapes = (x.shape for x in (*use.operands, *use.results))
                    require(all(map(all, shapes)), "a size is 0 or dynamic; specialize the program")
                    vendor_op = self.mappings[use.name](use)
                except Declined as reason:
                    changes.decline(op, str(reason))
                    continue
                changes.rename(op, vendor_op.name)
                if repr(use) not in written:
                    written[repr(use)] = _write(module, vendor_op, use)
                op.attributes["decomposition"] = ir.FlatSymbolRefAttr.get(written[repr(use)])
            inlining.inline_each(module, chosen)
            return Program.of(changes.finish(module))


def _write(module: ir.Module, vendor_op: VendorOp, use: Use) -> str:
    """Adds a function that does with the vendor's op what `use` does, and returns its name."""

    @lowering.composite("vendor.op")
    def marked(*operands: torch.Tensor) -> torch.Tensor:
        return vendor_op.body(*operands)

    def replacement(*operands: torch.Tensor) -> torch.Tensor:
        names = (operand.name for operand in use.operands)
        return vendor_op.around(marked, **dict(zip(names, operands, strict=True)))

    example = [torch.empty([size or 0 for size in x.shape], dtype=x.dtype) for x in use.operands]
    exported = ir.Module.parse(str(lowering.export(replacement, example, preserve=[])))
    body, outer = sorted(blocks.functions_of(exported).items(), key=lambda x: x[0] == "main")
    taken = blocks.functions_of(module)
    names = (f"{vendor_op.name}.impl_{number}" for number in itertools.count())
    symbol = next(name for name in names if name not in taken)

    (composite,) = uses.claimable_ops(outer[1])
    settings = {key: _encode(value) for key, value in vendor_op.attributes.items()}
    composite.attributes["name"] = ir.StringAttr.get(vendor_op.name)
    composite.attributes["version"] = attributes.integer(vendor_op.version, 32)
    composite.attributes["composite_attributes"] = ir.DictAttr.get(settings)
    composite.attributes["decomposition"] = ir.FlatSymbolRefAttr.get(symbol)
    for function, name in ((body[1], symbol), (outer[1], f"{symbol}.use")):
        copy = function.clone(ip=ir.InsertionPoint(module.body)).operation
        copy.attributes["sym_name"] = ir.StringAttr.get(name)
        copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
        for argument in blocks.entry_block(copy).arguments:
            argument.set_location(ir.Location.unknown())
        for op in (copy, *blocks.nested_operations(copy)):
            op.location = ir.Location.unknown()
    return f"{symbol}.use"


def _encode(value: Any) -> ir.Attribute:
    """Both vendors read floats as f32."""
    if isinstance(value, float):
        return ir.FloatAttr.get(ir.F32Type.get(), value)
    return attributes.from_python(value)
