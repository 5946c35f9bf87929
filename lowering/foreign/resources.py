"""Turns constants that refer to a module's resources, as torch-mlir's do, into plain ones."""

import re

from torch_mlir import ir

from lowering.errors import FormatError
from lowering.stablehlo import blocks
from lowering.stablehlo.locations import place

# The bindings cannot read a resource, so it is taken from the text. It starts with its alignment.
_BLOB = re.compile(r'^ +(.+): "0x[0-9A-F]{8}([0-9A-F]*)",?$', re.MULTILINE)
_HANDLE = re.compile(r"dense_resource<(.*)> : ")


def embed(module: ir.Module, name: str) -> None:
    constants = [
        op
        for op in blocks.nested_operations(module.operation)
        if op.name == "stablehlo.constant"
        and not isinstance(op.attributes["value"], ir.DenseElementsAttr)
    ]
    if not constants:
        return
    blobs = dict(_BLOB.findall(str(module).rpartition("\n{-#\n")[2]))
    for op in constants:
        handle = "".join(_HANDLE.findall(str(op.attributes["value"])))
        literal = f'dense<"0x{blobs.get(handle, "")}"> : {op.result.type}'
        try:
            op.attributes["value"] = ir.Attribute.parse(literal)
        except ir.MLIRError:
            raise FormatError(
                f"{place(op.location, name)}: the file lacks the elements of the constant "
                f"{handle}; print the module with nothing elided"
            ) from None
