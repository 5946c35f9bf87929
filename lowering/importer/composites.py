"""Writes a preserved op as a `stablehlo.composite` whose body is the op's own rule."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch_mlir import ir

from lowering.importer import attributes, printing
from lowering.importer.functions import Function, apply_rule
from lowering.importer.registry import Call, Refusal, TensorType, UnknownSize
from lowering.importer.tensor import Tensor

VERSION = 1
_NO_MEANING = ("cudnn_enable", "cudnn_enabled", "device", "layout", "memory_format", "pin_memory")

Arguments = dict[str, Any]


def _normalize_resize(call: Call, arguments: Arguments) -> Arguments:
    scales = arguments["scale_factors"]
    return {
        **arguments,
        "output_size": list(call.shape[2:]),
        "scale_factors": scales and [1.0 * scale for scale in scales],
    }


def _normalize_softmax(call: Call, arguments: Arguments) -> Arguments:
    x = arguments["self"].to(call.dtype)
    return {"self": x, "dim": x.axis(arguments["dim"]), "dtype": None}


def _normalize_rms_norm(call: Call, arguments: Arguments) -> Arguments:
    default = torch.finfo(call.math_dtype).eps
    return {**arguments, "eps": default if arguments["eps"] is None else arguments["eps"]}


# These spare a consumer the choices that PyTorch's schemas leave open.
_NORMALIZERS: dict[str, Callable[[Call, Arguments], Arguments]] = {
    "aten.softmax.int": _normalize_softmax,
    "aten.log_softmax.int": _normalize_softmax,
    "aten.rms_norm.default": _normalize_rms_norm,
}


class Composites:
    """The composites of one module."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._names_by_body: dict[str, str] = {}

    def emit(self, call: Call, target: Any, values: list[Any]) -> list[Tensor]:
        arguments = _named_arguments(call, target, values)
        operands, settings = _split(call, arguments)
        body = self._body(call, str(target), arguments, operands)
        for argument in target._schema.arguments:
            if argument.name in settings and "ScalarType" in str(argument.real_type):
                settings[argument.name] = str(call.dtype).removeprefix("torch.")
        settings["operand_names"] = [name for name, _, _ in operands]
        encoded = {name: attributes.from_python(value) for name, value in settings.items()}
        if not operands:
            encoded["operand_names"] = ir.ArrayAttr.get([])
        operation = call.builder.create(
            "stablehlo.composite",
            [tensor for _, _, tensor in operands],
            [attributes.tensor_type(result.shape, result.dtype) for result in call.results],
            name=ir.StringAttr.get(str(target)),
            composite_attributes=ir.DictAttr.get(encoded),
            decomposition=ir.FlatSymbolRefAttr.get(body),
            version=attributes.integer(VERSION, 32),
        )
        return [
            Tensor(call.builder, value, result.shape, result.dtype)
            for value, result in zip(operation.results, call.results, strict=True)
        ]

    def _body(
        self, call: Call, name: str, arguments: Arguments, operands: list[tuple[str, Any, Tensor]]
    ) -> str:
        types = [TensorType(tensor.shape, tensor.dtype) for _, _, tensor in operands]
        function = Function(self._module, f"{name}.new", types, call.builder.facts)
        function.operation.attributes["sym_visibility"] = ir.StringAttr.get("private")
        parameters = []
        for (_, given, _), parameter in zip(operands, function.arguments, strict=True):
            if isinstance(given, Tensor):
                parameters.append(parameter)
            elif isinstance(given, sympy.Basic):
                function.builder.runtime_sizes.add_number(given, parameter)
        inner = dataclasses.replace(call, builder=function.builder, subject=name)
        try:
            results = apply_rule(inner, _rebind(list(arguments.values()), parameters))
        except UnknownSize as error:
            raise Refusal(error.reason, f"leave {name} out of preserve") from error
        function.finish(results)
        printing.remove_dead_ops(function.operation)

        text = function.operation.get_asm(use_local_scope=True)
        if text in self._names_by_body:
            function.operation.erase()
        else:
            count = sum(other.startswith(f"{name}.impl") for other in self._names_by_body.values())
            self._names_by_body[text] = f"{name}.impl{f'_{count}' if count else ''}"
            function.operation.attributes["sym_name"] = ir.StringAttr.get(self._names_by_body[text])
        return self._names_by_body[text]


def _named_arguments(call: Call, target: Any, values: list[Any]) -> Arguments:
    arguments = {}
    for argument, value in zip(target._schema.arguments, values, strict=True):
        is_float = str(argument.type) in ("float", "Optional[float]") and isinstance(value, int)
        arguments[argument.name] = float(value) if is_float else value
    if "scale_factors" in arguments:
        return _normalize_resize(call, arguments)
    normalize = _NORMALIZERS.get(call.name)
    return normalize(call, arguments) if normalize else arguments


def _split(
    call: Call, arguments: Mapping[str, Any]
) -> tuple[list[tuple[str, Any, Tensor]], Arguments]:
    """The operands as (name, argument, tensor), tensors before numbers, and the attributes."""
    tensors, numbers, settings = [], [], {}
    for name, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        if value is None or name in _NO_MEANING:
            continue
        if any(isinstance(item, Tensor) for item in items):
            if any(item is None for item in items):
                raise Refusal(
                    f"a composite cannot express the None in its '{name}'",
                    f"leave {call.name} out of preserve",
                )
            tensors += [(name, item, item) for item in items]
        elif any(isinstance(item, sympy.Basic) for item in items):
            numbers += [(name, item, call.builder.runtime_sizes.value(item)) for item in items]
        else:
            settings[name] = value
    return tensors + numbers, settings


def _rebind(value: Any, parameters: list[Tensor]) -> Any:
    """`value` with its tensors replaced, in order, by the body's own parameters."""
    if isinstance(value, list):
        return [_rebind(item, parameters) for item in value]
    return parameters.pop(0) if isinstance(value, Tensor) else value
