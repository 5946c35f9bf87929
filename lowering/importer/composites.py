"""Writes a whole op as a composite whose body is its rule, or as a custom call if it has none."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch import fx
from torch_mlir import ir

from lowering.capture.composites.op_spans import attribute_of
from lowering.importer.bodies import Bodies, Body
from lowering.importer.rules.block_quantization import limits
from lowering.importer.rules.resize import is_channels_last_nearest
from lowering.program import contract
from lowering.program.preserve import composite_of
from lowering.stablehlo import attributes
from lowering.stablehlo.functions import apply_rule
from lowering.stablehlo.registry import Call, Refusal
from lowering.stablehlo.tensor import Tensor

_TYPED_FFI = 4  # The custom call API whose configuration is a dictionary.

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


def _normalize_limits(dtype: str, call: Call, arguments: Arguments) -> Arguments:
    low, high = limits(arguments[dtype], arguments["quant_min"], arguments["quant_max"])
    return {**arguments, "quant_min": low, "quant_max": high}


def _normalize_choice(call: Call, arguments: Arguments) -> Arguments:
    default = torch.finfo(arguments["input"].dtype).smallest_normal
    return {
        **_normalize_limits("target_dtype", call, arguments),
        "eps": default if arguments["eps"] is None else arguments["eps"],
        "scale_dtype": call.results[0].dtype,
        "zero_point_dtype": call.results[1].dtype,
    }


# These spare a consumer the choices that PyTorch's schemas leave open.
_NORMALIZERS: dict[str, Callable[[Call, Arguments], Arguments]] = {
    "aten.softmax.int": _normalize_softmax,
    "aten.log_softmax.int": _normalize_softmax,
    "aten.rms_norm.default": _normalize_rms_norm,
    "torchao.choose_qparams_affine.default": _normalize_choice,
    "torchao.quantize_affine.default": functools.partial(_normalize_limits, "output_dtype"),
    "torchao.dequantize_affine.default": functools.partial(_normalize_limits, "input_dtype"),
}


def write_composite(bodies: Bodies, call: Call, node: fx.Node, values: list[Any]) -> list[Tensor]:
    name, version = composite_of(str(node.target))
    arguments = _named_arguments(call, node.target, values)
    tensors, numbers, settings = _split(node, arguments)
    if is_channels_last_nearest(call):
        settings["channels_last"] = True
    call.builder.subject = call.subject
    body = Body(bodies.module, call.builder)
    body.leave_size_checks_to_caller()
    try:
        parameters = [body.take(key, tensor) for key, tensor in tensors]
        for key, number in numbers:
            body.take_number(key, number)
        inner = dataclasses.replace(call, builder=body.builder, subject=name)
        results = apply_rule(inner, _rebind(list(arguments.values()), parameters))
    except Exception:
        body.operation.erase()
        raise
    return bodies.call(body, results, name, version, settings)


def write_custom_call(call: Call, node: fx.Node, values: list[Any]) -> list[Tensor]:
    target: Any = node.target
    arguments = dict(zip((a.name for a in target._schema.arguments), values, strict=True))
    if not all(call.builder.facts.knows(n) for result in call.results for n in result.shape):
        raise Refusal(
            "the size of its result depends on the data, and it has no body that can be lowered",
            "give it one with lowering.Preserve(op, body=...)",
        )
    tensors, numbers, settings = _split(node, arguments)
    tensors += [(key, call.builder.runtime_sizes.value(number)) for key, number in numbers]
    if tensors:
        settings[contract.OPERAND_NAMES] = [key for key, _ in tensors]
    operation = call.builder.create(
        "stablehlo.custom_call",
        [tensor for _, tensor in tensors],
        [attributes.tensor_type(result.shape, result.dtype) for result in call.results],
        call_target_name=ir.StringAttr.get(str(target)),
        api_version=attributes.integer(_TYPED_FFI, 32),
        backend_config=attributes.from_python(settings),
    )
    return [
        Tensor(call.builder, value, result.shape, result.dtype)
        for value, result in zip(operation.results, call.results, strict=True)
    ]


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
    node: fx.Node, arguments: Mapping[str, Any]
) -> tuple[list[tuple[str, Tensor]], list[tuple[str, Any]], Arguments]:
    """The tensors and the run-time numbers, each under its argument's name, and the attributes."""
    tensors, numbers, settings = [], [], {}
    for name, value in arguments.items():
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, Tensor) for item in items):
            tensors += [(name, item) for item in items if item is not None]
            settings.update(contract.present_positions(name, items))
        elif any(isinstance(item, sympy.Basic) for item in items):
            numbers += [(name, item) for item in items]
        elif value is not None:
            settings.update(attribute_of(node.target, name, value))
    return tensors, numbers, settings


def _rebind(value: Any, parameters: list[Tensor]) -> Any:
    """`value` with its tensors replaced, in order, by the body's own parameters."""
    if isinstance(value, list):
        return [_rebind(item, parameters) for item in value]
    return parameters.pop(0) if isinstance(value, Tensor) else value
