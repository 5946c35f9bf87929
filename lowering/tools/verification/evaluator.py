"""Evaluates StableHLO with eager PyTorch, for tensors too large for the reference interpreter.

It covers the ops that networks are mostly made of, and only where eager means the same.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch_mlir import ir

from lowering.errors import CheckError
from lowering.program.data import ProgramData
from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.attributes import DTYPES
from lowering.stablehlo.bindings import new_context, stablehlo
from lowering.stablehlo.weights import to_tensor
from lowering.tools.verification.interpreter import NotInterpreted, typed_results

Tensor = torch.Tensor

_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{
        name: getattr(torch, name)
        for name in [
            "abs",
            "add",
            "atan2",
            "ceil",
            "floor",
            "log",
            "maximum",
            "minimum",
            "multiply",
            "rsqrt",
            "sqrt",
            "subtract",
            "tan",
            "tanh",
        ]
    },
    **{name: getattr(torch, f"bitwise_{name}") for name in ("and", "not", "or", "xor")},
    "cosine": torch.cos,
    "divide": lambda a, b: torch.div(
        a, b, rounding_mode=None if a.is_floating_point() else "trunc"
    ),
    "exponential": torch.exp,
    "exponential_minus_one": torch.expm1,
    "is_finite": torch.isfinite,
    "log_plus_one": torch.log1p,
    "logistic": torch.sigmoid,
    "negate": torch.neg,
    "optimization_barrier": lambda x: x,
    "power": torch.pow,
    "remainder": torch.fmod,
    "round_nearest_even": torch.round,
    "select": torch.where,
    "sign": lambda x: torch.where((x == 0) | x.isnan(), x, x.sign()),
    "sine": torch.sin,
}
_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": torch.sum,
    "and": torch.all,
    "maximum": torch.amax,
    "minimum": torch.amin,
    "multiply": torch.prod,
    "or": torch.any,
}
_STRUCTURED: dict[str, Callable[..., Tensor]] = {}


def evaluate(program: ProgramData, inputs: Sequence[Tensor]) -> list[Tensor]:
    """`main`'s results. Raises CheckError where compiled code should."""
    given = [tensor.detach().cpu() for tensor in (*program.weights.values(), *inputs)]
    arguments = [torch.view_as_real(x.resolve_conj()) if x.is_complex() else x for x in given]
    with new_context(), ir.Location.unknown(), torch.no_grad():
        module = ir.Module.parse(program.checked_text)
        functions = blocks.functions_of(module)
        results = _run(functions, functions["main"].regions[0], arguments, {})
    return typed_results(program, [result.contiguous() for result in results])


def _run(
    functions: dict[str, ir.Operation],
    region: ir.Region,
    arguments: Sequence[Tensor],
    outer: dict[ir.Value, Tensor],
) -> list[Tensor]:
    values = outer | dict(zip(region.blocks[0].arguments, arguments, strict=True))
    *ops, end = (view.operation for view in region.blocks[0].operations)
    for op in ops:
        results = operands = [values[operand] for operand in op.operands]
        if op.name == "stablehlo.composite":
            body = functions[op.attributes["decomposition"].value]
            results = _run(functions, body.regions[0], operands, {})
        elif op.name == "stablehlo.if":
            results = _run(functions, op.regions[0 if operands[0] else 1], [], values)
        elif op.name == "stablehlo.while":
            while _run(functions, op.regions[0], results, values)[0]:
                results = _run(functions, op.regions[1], results, values)
        elif kinds.is_check(op):
            if not operands[0].all():
                raise CheckError(op.attributes["backend_config"].value)
            continue
        else:
            results = [_apply(op, operands)]
        values.update(zip(op.results, results, strict=True))
    return [values[operand] for operand in end.operands]


def _apply(op: ir.Operation, operands: list[Tensor]) -> Tensor:
    name = op.name.removeprefix("stablehlo.")
    if name not in _ELEMENTWISE and name not in _STRUCTURED:
        raise NotInterpreted(f"eager cannot stand in for {op.name}")
    try:
        result = (
            _ELEMENTWISE[name](*operands)
            if name in _ELEMENTWISE
            else _STRUCTURED[name](op, *operands)
        )
    except (IndexError, NotImplementedError, RuntimeError) as error:
        raise NotInterpreted(f"eager cannot stand in for this {op.name}: {error}") from error
    return result.to(DTYPES[str(op.result.type.element_type)])


def _evaluates(*names: str) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        _STRUCTURED.update(dict.fromkeys(names, function))
        return function

    return register


def _lists(op: ir.Operation, operands: Sequence[Tensor], *names: str) -> list[list[int]]:
    """What a dynamic op takes as operands, and its static form as attributes."""
    return [x.tolist() for x in operands] or [list(op.attributes[name]) for name in names]


def _shape(op: ir.Operation, operands: Sequence[Tensor]) -> Any:
    return operands[0].tolist() if operands else op.result.type.shape


_STRUCTURED |= {
    "bitcast_convert": lambda op, x: _bitcast(x, op.result.type),
    "concatenate": lambda op, *parts: torch.cat(parts, op.attributes["dimension"].value),
    "constant": lambda op: to_tensor(op.attributes["value"]),
    "convert": lambda op, x: x,
    "get_dimension_size": lambda op, x: torch.tensor(x.shape[op.attributes["dimension"].value]),
    "reverse": lambda op, x: x.flip(list(op.attributes["dimensions"])),
    "transpose": lambda op, x: x.permute(list(op.attributes["permutation"])),
}


def _bitcast(x: Tensor, type_: ir.Type) -> Tensor:
    flat = x.contiguous().flatten().view(DTYPES[str(type_.element_type)])
    return flat.reshape([*x.shape, -1][: type_.rank])


@_evaluates("compare")
def _compare(op: ir.Operation, a: Tensor, b: Tensor) -> Tensor:
    direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    compare: Callable[..., Tensor] = getattr(torch, direction.lower())
    return compare(a, b)


@_evaluates("reshape", "dynamic_reshape")
def _reshape(op: ir.Operation, x: Tensor, *shape: Tensor) -> Tensor:
    return x.reshape(_shape(op, shape))


def _spread(x: Tensor, axes: Sequence[int], shape: Sequence[int]) -> Tensor:
    rest = [axis for axis in range(len(shape)) if axis not in axes]
    x = x.reshape([*x.shape, *[1] * len(rest)])
    return x.permute(np.argsort([*axes, *rest]).tolist()).expand(shape)


@_evaluates("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast(op: ir.Operation, x: Tensor, *shape: Tensor) -> Tensor:
    return _spread(x, list(op.attributes["broadcast_dimensions"]), _shape(op, shape))


@_evaluates("iota", "dynamic_iota")
def _iota(op: ir.Operation, *given: Tensor) -> Tensor:
    axis, shape = op.attributes["iota_dimension"].value, _shape(op, given)
    return _spread(torch.arange(shape[axis]), [axis], shape)


@_evaluates("slice", "real_dynamic_slice")
def _slice(op: ir.Operation, x: Tensor, *bounds: Tensor) -> Tensor:
    return x[tuple(map(slice, *_lists(op, bounds, "start_indices", "limit_indices", "strides")))]


def _padded(x: Tensor, value: Any, lows: Any, highs: Any, gaps: Any) -> Tensor:
    spread = x.new_full(
        [max(n + (n - 1) * gap, 0) for n, gap in zip(x.shape, gaps, strict=True)], value
    )
    spread[tuple(slice(None, None, gap + 1) for gap in gaps)] = x
    amounts = [amount for edges in reversed([*zip(lows, highs, strict=True)]) for amount in edges]
    return torch.constant_pad_nd(spread, amounts, value)


@_evaluates("pad", "dynamic_pad")
def _pad(op: ir.Operation, x: Tensor, value: Tensor, *amounts: Tensor) -> Tensor:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    return _padded(x, value.item(), *_lists(op, amounts, *names))


def _combine(op: ir.Operation, x: Tensor, start: Tensor, axes: Sequence[int]) -> Tensor:
    first, *rest = blocks.operations(op)
    name = first.name.removeprefix("stablehlo.")
    if len(rest) != 1 or name not in _REDUCTIONS:
        raise NotImplementedError("it combines elements in a way of its own")
    reduced = functools.reduce(_REDUCTIONS[name], sorted(axes, reverse=True), x)
    return _ELEMENTWISE[name](reduced, start)


@_evaluates("reduce")
def _reduce(op: ir.Operation, x: Tensor, start: Tensor) -> Tensor:
    return _combine(op, x, start, list(op.attributes["dimensions"]))


def _window_settings(op: ir.Operation, count: int, *dilations: str) -> list[list[int]]:
    """The low and high padding, the strides, the input's dilations less one, and the window's."""
    has = op.attributes.__contains__
    padding = np.array(op.attributes["padding"]).T.tolist() if has("padding") else [[0] * count] * 2
    strides, spread, gaps = (
        list(op.attributes[name]) if has(name) else [1] * count
        for name in ("window_strides", *dilations)
    )
    return [*padding, strides, [step - 1 for step in spread], gaps]


@_evaluates("reduce_window")
def _pool(op: ir.Operation, x: Tensor, start: Tensor) -> Tensor:
    rank = x.dim()
    lows, highs, strides, spread, gaps = _window_settings(
        op, rank, "base_dilations", "window_dilations"
    )
    x = _padded(x, start.item(), lows, highs, spread)
    for axis, width in enumerate(op.attributes["window_dimensions"]):
        x = x.unfold(axis, (width - 1) * gaps[axis] + 1, strides[axis])[..., :: gaps[axis]]
    return _combine(op, x, start, range(rank, 2 * rank))


@_evaluates("convolution")
def _convolution(op: ir.Operation, x: Tensor, weight: Tensor) -> Tensor:
    """Export writes every convolution in PyTorch's order of dimensions."""
    count = x.dim() - 2
    lows, highs, strides, spread, gaps = _window_settings(op, count, "lhs_dilation", "rhs_dilation")
    x = _padded(x, 0, *([0, 0, *amounts] for amounts in (lows, highs, spread)))
    groups, zeros = op.attributes["feature_group_count"].value, [0] * count
    return torch.convolution(x, weight, None, strides, zeros, gaps, False, zeros, groups)


@_evaluates("dot_general")
def _dot(op: ir.Operation, a: Tensor, b: Tensor) -> Tensor:
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    batch, summed = numbers.lhs_batching_dimensions, numbers.lhs_contracting_dimensions
    paired = [*numbers.rhs_batching_dimensions, *numbers.rhs_contracting_dimensions]
    shared = dict(zip(paired, [*batch, *summed], strict=True))
    left, right = list(range(a.dim())), [shared.get(i, a.dim() + i) for i in range(b.dim())]
    free = [label for label in (*left, *right) if label not in shared.values()]
    return torch.einsum(a, left, b, right, [*batch, *free])


@_evaluates("gather", "dynamic_gather")
def _gather(op: ir.Operation, x: Tensor, starts: Tensor, *window: Tensor) -> Tensor:
    """Export gathers single positions of some axes, and the whole of the others."""
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    axes, (lengths,) = numbers.start_index_map, _lists(op, window, "slice_sizes")
    is_whole = lengths == [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if not is_whole or axes != numbers.collapsed_slice_dims:
        raise NotImplementedError("it gathers windows")
    vector = numbers.index_vector_dim
    columns = starts.long().unbind(vector) if vector < starts.dim() else [starts.long()]
    clamped = [index.clamp(0, x.shape[axis] - 1) for axis, index in zip(axes, columns, strict=True)]
    picked = x.movedim(axes, list(range(len(axes))))[tuple(clamped)]
    return picked.movedim(list(range(columns[0].dim(), picked.dim())), numbers.offset_dims)
