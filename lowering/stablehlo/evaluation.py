"""Computes one StableHLO op with eager PyTorch.

It covers the ops that networks are mostly made of, and only where eager means the same.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks, kinds, prefixes
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.weights import to_tensor

Tensor = torch.Tensor


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return a / b
    if not a.dtype.is_signed:
        return a // b
    # The processor would trap on the lowest integer over -1.
    return torch.where(b == -1, -a, a.div(torch.where(b == -1, 1, b), rounding_mode="trunc"))


def _shift_right(x: Tensor, by: Tensor, *, keeps_sign: bool = True) -> Tensor:
    """Eager shifts a signed integer in one way, and an unsigned one in the other."""
    if keeps_sign != x.dtype.is_signed and (x >> (8 * x.itemsize - 1)).any():
        raise NotImplementedError("it shifts the highest bit")
    return x >> by


_NAMED_ALIKE = (
    *("abs", "add", "subtract", "multiply", "maximum", "minimum", "ceil", "floor"),
    *("sqrt", "rsqrt", "log", "tan", "tanh", "atan2"),
)
_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _NAMED_ALIKE},
    **{name: getattr(torch, f"bitwise_{name}") for name in ("and", "not", "or", "xor")},
    "clamp": lambda low, x, high: x.maximum(low).minimum(high),
    "cosine": torch.cos,
    "divide": _divide,
    "exponential": torch.exp,
    "exponential_minus_one": torch.expm1,
    "is_finite": torch.isfinite,
    "log_plus_one": torch.log1p,
    "logistic": torch.sigmoid,
    "negate": torch.neg,
    "optimization_barrier": lambda x: x,
    "power": torch.pow,
    "remainder": lambda a, b: a.fmod(b) if a.is_floating_point() else a - _divide(a, b) * b,
    "round_nearest_even": torch.round,
    "select": torch.where,
    "shift_left": torch.bitwise_left_shift,
    "shift_right_arithmetic": _shift_right,
    "shift_right_logical": lambda x, by: _shift_right(x, by, keeps_sign=False),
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
_RUNNING: dict[str, Callable[..., Tensor]] = {
    "add": torch.cumsum,
    "maximum": lambda x, axis: x.cummax(axis).values,
    "minimum": lambda x, axis: x.cummin(axis).values,
    "multiply": torch.cumprod,
}
_STRUCTURED: dict[str, Callable[..., Tensor]] = {}


class NotEvaluated(Exception):
    """Eager cannot stand in for the op."""


def compute(op: ir.Operation, operands: Sequence[Tensor]) -> Tensor:
    """The op's one result. The operands of an elementwise op need only broadcast together."""
    name = kinds.of(op)
    if name not in _ELEMENTWISE and name not in _STRUCTURED:
        raise NotEvaluated(f"eager cannot stand in for {op.name}")
    try:
        result = (
            _ELEMENTWISE[name](*operands)
            if name in _ELEMENTWISE
            else _STRUCTURED[name](op, *operands)
        )
        return result.to(attributes.dtype_of(op.result))
    except (LookupError, RuntimeError) as error:
        raise NotEvaluated(f"eager cannot stand in for this {op.name}: {error}") from error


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
    "concatenate": lambda op, *parts: torch.cat(parts, op.attributes["dimension"].value),
    "constant": lambda op: to_tensor(op.attributes["value"]),
    "convert": lambda op, x: x,
    "get_dimension_size": lambda op, x: torch.tensor(x.shape[op.attributes["dimension"].value]),
    "reverse": lambda op, x: x.flip(list(op.attributes["dimensions"])),
    "transpose": lambda op, x: x.permute(list(op.attributes["permutation"])),
}


@_evaluates("bitcast_convert")
def _bitcast(op: ir.Operation, x: Tensor) -> Tensor:
    flat = x.contiguous().flatten().view(attributes.dtype_of(op.result))
    return flat.reshape([*x.shape, -1][: op.result.type.rank])


@_evaluates("compare")
def _compare(op: ir.Operation, a: Tensor, b: Tensor) -> Tensor:
    direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    if "compare_type" in op.attributes and "TOTALORDER" in str(op.attributes["compare_type"]):
        raise NotImplementedError("it orders NaNs and zeros")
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


def _block(x: Tensor, starts: Sequence[Tensor], shape: Sequence[int]) -> tuple[slice, ...]:
    """Moved back inside `x` if it would leave it."""
    firsts = (min(max(int(at), 0), n - m) for at, n, m in zip(starts, x.shape, shape, strict=True))
    return tuple(slice(first, first + size) for first, size in zip(firsts, shape, strict=True))


@_evaluates("dynamic_slice")
def _read_block(op: ir.Operation, x: Tensor, *starts: Tensor) -> Tensor:
    return x[_block(x, starts, op.result.type.shape)]


@_evaluates("dynamic_update_slice")
def _write_block(op: ir.Operation, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    x = x.clone(memory_format=torch.contiguous_format)
    x[_block(x, starts, update.shape)] = update
    return x


def _padded(x: Tensor, value: Any, lows: Any, highs: Any, gaps: Any) -> Tensor:
    spread = x.new_full(
        [max(n + (n - 1) * gap, 0) for n, gap in zip(x.shape, gaps, strict=True)], value
    )
    spread[tuple(slice(None, None, gap + 1) for gap in gaps)] = x
    amounts = [amount for edges in reversed([*zip(lows, highs, strict=True)]) for amount in edges]
    return torch.constant_pad_nd(spread, amounts, value)


@_evaluates("pad", "dynamic_pad")
def _pad(op: ir.Operation, x: Tensor, value: Tensor, *amounts: Tensor) -> Tensor:
    return _padded(x, value.item(), *_lists(op, amounts, *kinds.PADDING))


def _combine(op: ir.Operation, x: Tensor, start: Tensor, axes: Sequence[int]) -> Tensor:
    if (name := blocks.combiner_of(op)) not in _REDUCTIONS:
        raise NotImplementedError("it combines elements in a way of its own")
    reduced = functools.reduce(_REDUCTIONS[name], sorted(axes, reverse=True), x)
    return _ELEMENTWISE[name](reduced, start)


@_evaluates("reduce")
def _reduce(op: ir.Operation, x: Tensor, start: Tensor) -> Tensor:
    return _combine(op, x, start, list(op.attributes["dimensions"]))


def _window_settings(op: ir.Operation, count: int, *dilations: str) -> list[list[int]]:
    """The low and high padding, the strides, the input's dilations less one, and the window's."""
    strides, spread, gaps = (attributes.steps(op, x, count) for x in ("window_strides", *dilations))
    return [*attributes.padding(op, count), strides, [step - 1 for step in spread], gaps]


@_evaluates("reduce_window")
def _pool(op: ir.Operation, x: Tensor, start: Tensor) -> Tensor:
    rank, name = x.dim(), blocks.combiner_of(op)
    if name in _RUNNING and (axis := prefixes.axis_of(op)) is not None:
        return _ELEMENTWISE[name](_RUNNING[name](x, axis), start)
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
    if not is_whole or axes != numbers.collapsed_slice_dims or numbers.operand_batching_dims:
        raise NotImplementedError("it gathers windows")
    vector = numbers.index_vector_dim
    columns = starts.long().unbind(vector) if vector < starts.dim() else [starts.long()]
    clamped = [index.clamp(0, x.shape[axis] - 1) for axis, index in zip(axes, columns, strict=True)]
    picked = x.movedim(axes, list(range(len(axes))))[tuple(clamped)]
    return picked.movedim(list(range(columns[0].dim(), picked.dim())), numbers.offset_dims)


@_evaluates("scatter")
def _scatter(op: ir.Operation, x: Tensor, starts: Tensor, updates: Tensor) -> Tensor:
    """Export scatters as it gathers. Here each element may be written once, unless it is a sum."""
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    axes, vector = numbers.scattered_dims_to_operand_dims, numbers.index_vector_dim
    columns = starts.long().unbind(vector) if vector < starts.dim() else [starts.long()]
    result = x.movedim(axes, list(range(len(axes)))).clone(memory_format=torch.contiguous_format)
    updates = updates.movedim(numbers.update_window_dims, [*range(columns[0].dim(), updates.dim())])
    is_whole = updates.shape[columns[0].dim() :] == result.shape[len(axes) :]
    if not is_whole or axes != numbers.inserted_window_dims or numbers.input_batching_dims:
        raise NotImplementedError("it scatters windows")
    places, is_sum = torch.stack(columns).reshape(len(axes), -1), blocks.combiner_of(op) == "add"
    is_plain = is_sum or (blocks.overwrites(op) and places.unique(dim=1).shape == places.shape)
    if not is_plain or (places < 0).any():
        raise NotImplementedError("it combines or drops updates")
    result.index_put_(tuple(columns), updates, accumulate=is_sum)
    return result.movedim(list(range(len(axes))), axes)
