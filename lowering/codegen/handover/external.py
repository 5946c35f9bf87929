"""Composites and custom calls that a C kernel serves, as the calls of runtime/lowering_kernel.h."""

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir

from lowering.backends import uses
from lowering.backends.claiming import refuse_custom_calls
from lowering.backends.native import CKernel, NativeBackend
from lowering.codegen.handover import indices
from lowering.codegen.handover.building import create_grouped
from lowering.errors import UnsupportedError
from lowering.machine.c_types import C_TYPES, as_seen_from_c
from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.attributes import dtype_of


def call_kernels(module: ir.Module, backend: NativeBackend) -> None:
    refuse_custom_calls(module, backend.kernels, backend)
    for op in list(uses.claimable_ops(module.operation)):
        if kernel := uses.find_claim(backend.kernels, uses.use_of(op)):
            with ir.InsertionPoint.after(op), op.location:
                _call(op, kernel)


def _call(op: ir.Operation, kernel: CKernel) -> None:
    """A composite stays, for its checks and its results' sizes. The rest of it is then dead."""
    subject = uses.describe(op)
    _check_results(op, subject)
    readers = [[(use.owner, use.operand_number) for use in x.uses] for x in op.results]
    settings = uses.settings_of(op)
    attributes = [
        _as_tensor(settings[x], subject) if x in settings else None for x in kernel.attributes
    ]
    tensors = [*op.operands, *attributes]
    layout = indices.constants([len(op.operands), len(attributes), len(op.results)])
    for tensor in (*tensors, *op.results):
        layout += _describe(tensor)
    call = create_grouped(
        "external",
        op,
        [[*layout, *(x for x in tensors if x is not None)], indices.dynamic_sizes(op.results[0])],
        symbol=ir.StringAttr.get(kernel.symbol),
        failure=ir.StringAttr.get(f"{subject}: the kernel {kernel.symbol} reported a failure"),
    )
    for result, places in zip(call.results, readers, strict=True):
        for reader, position in places:
            reader.operands[position] = result
    if op.name != kinds.COMPOSITE:
        op.erase()


def _check_results(op: ir.Operation, subject: str) -> None:
    if not blocks.is_static(op.results):
        if op.name != kinds.COMPOSITE:
            raise UnsupportedError(
                f"{subject} has no body to give the dynamic sizes of its results; specialize the "
                "program, or add lowering.Preserve(op, body=...) to preserve"
            )
        if len(op.results) > 1:
            raise UnsupportedError(
                f"{subject} has several results and a dynamic size, which a C kernel cannot "
                "serve; specialize the program, or leave this use out of the claim"
            )


def _describe(tensor: ir.Value | None) -> Sequence[ir.Value]:
    if tensor is None:
        return indices.constants([0, 0])
    code = list(C_TYPES).index(as_seen_from_c(dtype_of(tensor))) + 1
    return [*indices.constants([code, tensor.type.rank]), *indices.shape(tensor)]


def _as_tensor(attribute: ir.Attribute, subject: str) -> ir.Value:
    if isinstance(attribute, ir.StringAttr):
        attribute = ir.DenseElementsAttr.get(np.frombuffer(attribute.value_bytes + b"\0", np.int8))
    elif isinstance(attribute, ir.BoolAttr | ir.IntegerAttr | ir.FloatAttr):
        attribute = ir.DenseElementsAttr.get(np.array(attribute.value))
    elif not isinstance(attribute, ir.DenseElementsAttr):
        raise UnsupportedError(
            f"{subject} has the attribute {attribute}, and a C kernel takes only numbers, lists of "
            "numbers and strings"
        )
    return blocks.constant(attribute, ir.Location.current, ir.InsertionPoint.current)
