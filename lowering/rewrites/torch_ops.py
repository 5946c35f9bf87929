"""What PyTorch knows about the op that a composite or a custom call is named after."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses import FakeTensorMode
from torch.utils import _pytree as pytree
from torch_mlir import ir

from lowering.errors import UnsupportedError
from lowering.program.contract import OPERAND_NAMES, find_op
from lowering.stablehlo import attributes, blocks, sizes
from lowering.stablehlo.printing import to_python


def operand_names(settings: ir.DictAttr) -> list[str]:
    return list(to_python(settings).get(OPERAND_NAMES, ()))


def known_numbers(name: str, names: Sequence[str], operands: Sequence[ir.Value]) -> dict[str, Any]:
    """The constant operands that a static export has as attributes, such as `output_size`."""
    if not isinstance(target := find_op(name), torch._ops.OpOverload):
        return {}
    numbers = {}
    for argument in target._schema.arguments:
        given = [x for key, x in zip(names, operands, strict=True) if key == argument.name]
        constants, kind = [blocks.constant_value(x) for x in given], str(argument.type)
        if given and "Tensor" not in kind and all(x is not None for x in constants):
            values = [np.array(constant).item() for constant in constants]
            numbers[argument.name] = values if "List" in kind else values[0]
    return numbers


def custom_call_types(call: ir.Operation) -> list[ir.Type]:
    """The results' types, from the op's fake implementation."""
    name = call.attributes["call_target_name"].value
    if (target := find_op(name)) is None:
        raise UnsupportedError(
            f"cannot specialize {name} at {call.location}: only the op itself knows the shapes of "
            "its results; import the module that defines it first"
        )
    try:
        with FakeTensorMode():
            results = pytree.tree_leaves(target(**_arguments(call, target)))
    except Exception as error:
        raise UnsupportedError(
            f"cannot specialize {name} at {call.location}: its fake implementation failed "
            f"({type(error).__name__}: {error}); export the model again with static shapes"
        ) from error
    if not all(sizes.is_static(x.shape) for x in results):
        raise UnsupportedError(
            f"cannot specialize {name} at {call.location}: the shape of its result does not follow "
            "from its operands; export the model again with static shapes"
        )
    return [attributes.tensor_type(tuple(x.shape), x.dtype) for x in results]


def _arguments(call: ir.Operation, target: Any) -> dict[str, Any]:
    settings = call.attributes["backend_config"]
    names, operands = operand_names(settings), list(call.operands)
    given = to_python(settings) | known_numbers(str(target), names, operands)
    arguments = {}
    for argument in target._schema.arguments:
        name, value = argument.name, given.get(argument.name)
        if name in names and name not in given:
            tensors = [_like(x) for key, x in zip(names, operands, strict=True) if key == name]
            at = dict(
                zip(given.get(f"{name}_positions", range(len(tensors))), tensors, strict=True)
            )
            value = (
                [at.get(i) for i in range(max(at) + 1)] if "List" in str(argument.type) else at[0]
            )
        elif isinstance(value, str) and "ScalarType" in str(argument.real_type):
            value = getattr(torch, value)
        arguments[name] = value
    return arguments


def _like(value: ir.Value) -> torch.Tensor:
    return torch.empty(value.type.shape, dtype=attributes.dtype_of(value))
