"""Turns the constants that the bindings cannot read into plain ones, by way of their text.

Those are complex ones, and those that refer to a module's resources, as torch-mlir's do.
"""

import re

import numpy as np
from torch_mlir import ir

from lowering.errors import FormatError
from lowering.stablehlo import blocks
from lowering.stablehlo.locations import place

# A resource starts with its alignment.
_BLOB = re.compile(r'^ +(.+): "0x[0-9A-F]{8}([0-9A-F]*)",?$', re.MULTILINE)
_LITERAL = re.compile(r"value = (\w+)<(.*?)> : tensor<")


def make_plain(module: ir.Module, name: str) -> None:
    blobs = None
    for op in list(blocks.nested_operations(module.operation)):
        if op.name != "stablehlo.constant":
            continue
        is_complex = isinstance(op.result.type.element_type, ir.ComplexType)
        if not is_complex and isinstance(op.attributes["value"], ir.DenseElementsAttr):
            continue
        text = op.get_asm(print_generic_op_form=True, use_local_scope=True)
        kind, elements = _LITERAL.findall(text)[0]
        if kind != "dense":
            if blobs is None:
                blobs = dict(_BLOB.findall(str(module).rpartition("\n{-#\n")[2]))
            handle, elements = elements, f'"0x{blobs.get(elements, "")}"'
        try:
            if is_complex:
                _split(op, elements)
            else:
                op.attributes["value"] = ir.Attribute.parse(f"dense<{elements}> : {op.result.type}")
        except ir.MLIRError:
            raise FormatError(
                f"{place(op.location, name)}: the file lacks the elements of the constant "
                f"{handle[:80]}; print the module with nothing elided"
            ) from None


def _split(op: ir.Operation, elements: str) -> None:
    """Into a constant for each part."""
    shape, part = op.result.type.shape, op.result.type.element_type.element_type
    is_splat, type_ = elements.startswith("("), ir.RankedTensorType.get(shape, part)
    nested = elements.replace("(", "[").replace(")", "]")
    pairs = ir.RankedTensorType.get([2] if is_splat else [*shape, 2], part)
    both = np.array(ir.Attribute.parse(f"dense<{nested}> : {pairs}")) if elements else None
    with ir.InsertionPoint(op) as where:
        parts = [
            ir.DenseElementsAttr.get_splat(type_, ir.FloatAttr.get(part, 0))
            if both is None
            else ir.DenseElementsAttr.get(both[..., index].copy().reshape(-1), type=type_)
            for index in (0, 1)
        ]
        operands = [blocks.constant(value, op.location, where) for value in parts]
        joined = ir.Operation.create(
            "stablehlo.complex", [op.result.type], operands, loc=op.location
        )
    blocks.replace(op, joined.results)
