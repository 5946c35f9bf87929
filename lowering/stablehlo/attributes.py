"""MLIR types and attributes for PyTorch's dtypes and Python's values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch_mlir import ir

from lowering.stablehlo.sizes import Shape

FLOAT8 = {torch.float8_e4m3fn: "f8E4M3FN", torch.float8_e5m2: "f8E5M2"}
ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.uint8: "ui8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    **FLOAT8,
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
# StableHLO from elsewhere may hold these too.
_ALL_TYPES = ELEMENT_TYPES | {torch.uint16: "ui16", torch.uint32: "ui32", torch.uint64: "ui64"}
DTYPES = {name: dtype for dtype, name in _ALL_TYPES.items()}


def dtype_of(value: ir.Value | ir.Attribute) -> torch.dtype:
    return DTYPES[str(value.type.element_type)]


def element_type(dtype: torch.dtype) -> ir.Type:
    # Other dtypes are refused. They get a type only so that the search for more faults goes on.
    return ir.Type.parse(_ALL_TYPES.get(dtype, "f32"))


def tensor_type(shape: Shape, dtype: torch.dtype) -> ir.Type:
    if dtype.is_complex:
        return tensor_type((*shape, 2), dtype.to_real())
    unknown = ir.ShapedType.get_dynamic_size()
    dims = [size if isinstance(size, int) else unknown for size in shape]
    return ir.RankedTensorType.get(dims, element_type(dtype))


def splat(value: bool | int | float, shape: Shape, dtype: torch.dtype) -> ir.Attribute:
    assert not dtype.is_complex, "a complex constant is two real ones"
    if dtype == torch.bool:
        element = ir.BoolAttr.get(bool(value))
    elif dtype.is_floating_point:
        if dtype in FLOAT8:  # MLIR would make NaN of what eager saturates.
            value = torch.tensor(float(value), dtype=torch.float32).to(dtype).item()
        element = ir.FloatAttr.get(element_type(dtype), float(value))
    else:
        limits = torch.iinfo(dtype)
        wrapped = (int(value) - limits.min) % 2**limits.bits + limits.min
        if wrapped >= 2**63:  # The bindings take the bits of an int64.
            wrapped -= 2**64
        element = ir.IntegerAttr.get(element_type(dtype), wrapped)
    return ir.DenseElementsAttr.get_splat(tensor_type(shape, dtype), element)


def integer(value: int, bits: int = 64) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(bits), value)


def array(values: Iterable[int]) -> ir.Attribute:
    return ir.DenseI64ArrayAttr.get(list(values))


def steps(op: ir.Operation, name: str, rank: int) -> list[int]:
    """The strides or dilations of an op with a window, which leaves out those that are all 1."""
    return list(op.attributes[name]) if name in op.attributes else [1] * rank


def padding(op: ir.Operation, rank: int) -> list[list[int]]:
    """What an op with a window adds before each axis, and what it adds after."""
    if "padding" in op.attributes and rank:
        return list(np.array(op.attributes["padding"]).T.tolist())
    return [[0] * rank, [0] * rank]


def dense(values: Sequence[Any]) -> ir.Attribute:
    """A tensor of i64, or of f64 if any value is a float."""
    is_float = any(isinstance(value, float) for value in values)
    return ir.DenseElementsAttr.get(np.array(values, np.float64 if is_float else np.int64))


def from_python(value: Any) -> ir.Attribute:
    """A composite's attribute, in a form that portable artifacts can hold."""
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return integer(value)
    if isinstance(value, float):
        return ir.FloatAttr.get(ir.F64Type.get(), value)
    if isinstance(value, str):
        return ir.StringAttr.get(value)
    if isinstance(value, dict):
        return ir.DictAttr.get({key: from_python(item) for key, item in value.items()})
    if all(type(item) in (int, float) for item in value):
        return dense(value)
    return ir.ArrayAttr.get([from_python(item) for item in value])
