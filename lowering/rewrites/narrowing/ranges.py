"""Bounds on the elements of each value, which show that most integers fit in 32 bits."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Callable

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks, kinds
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.folding import Constants, compact

Range = tuple[float, float]  # Both ends count. NaN does not, since no integer stands for it.

INT32 = (-(2**31), 2**31 - 1)
_ANY = (-math.inf, math.inf)
_SLACK = 2**-7  # More than any float of 16 bits or more rounds by.
_JOINING = ("concatenate", "select", "pad", "dynamic_pad", "dynamic_update_slice", "clamp")
_MONOTONIC: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": lambda a, b: a and b and a * b,
    "negate": operator.neg,
    "maximum": max,
    "minimum": min,
}
_ROUNDING = ("floor", "ceil", "round_nearest_even", "round_nearest_afz")


def fits(bounds: Range) -> bool:
    return INT32[0] <= bounds[0] and bounds[1] <= INT32[1]


class Ranges:
    """An i64 counts as fitting once it has been computed, since it is checked if it may not."""

    def __init__(self, module: ir.Module, constants: Constants) -> None:
        self._constants = constants
        self._callers: dict[str, list[ir.Operation]] = defaultdict(list)
        for op in blocks.nested_operations(module.operation):
            if op.name == kinds.COMPOSITE:
                self._callers[blocks.callee(op)].append(op)
        self._known: dict[ir.Value, Range] = {}

    def of(self, value: ir.Value) -> Range:
        is_new = value not in self._known and isinstance(value.owner, ir.Block)
        if is_new and attributes.dtype_of(value) == torch.int64:
            self._known[value] = self._of_argument(value)
        return self._known.get(value) or _of_type(value)

    def follow(self, op: ir.Operation) -> bool:
        """Takes the ops in order. False if a result of i64 may not fit."""
        kind = kinds.of(op)
        if kind in ("composite", "if", "case", "while") or not op.results:
            return True
        if kind == "sort":
            self._known.update(zip(op.results, map(self.of, op.operands), strict=True))
            return True
        low, high = found = self._bound(kind, op) if len(op.results) == 1 else _ANY
        for result in op.results:
            lowest, highest = _of_type(result)
            if attributes.dtype_of(result).is_floating_point:
                self._known[result] = _loosened(low, -1), _loosened(high, 1)
            elif lowest <= low and high <= highest:
                self._known[result] = found
        return fits(found) or all(attributes.dtype_of(x) != torch.int64 for x in op.results)

    def _bound(self, kind: str, op: ir.Operation) -> Range:
        if kind == "constant":
            return self._of_constant(op.result)
        if kind in ("iota", "dynamic_iota"):
            return 0, _size(op.result, op.attributes["iota_dimension"].value) - 1
        if kind == "get_dimension_size":
            return 0, _size(op.operands[0], op.attributes["dimension"].value)
        given = [self._seen_by(op, x) for x in op.operands]
        if kind in (*kinds.MOVEMENTS, "convert"):
            return _whole(given[0]) if kind == "convert" else given[0]
        if kind in _ROUNDING:
            return _whole(given[0])
        if kind in _JOINING:
            return _join(*(given[1:] if kind == "select" else given[: _count_joined(kind)]))
        if kind in _MONOTONIC:
            ends = [_MONOTONIC[kind](*corner) for corner in itertools.product(*given)]
            return _ANY if any(map(math.isnan, ends)) else (min(ends), max(ends))
        if kind in ("reduce", "reduce_window", "scatter"):
            return self._of_combination(kind, op, given)
        if kind in ("logistic", "tanh", "sine", "cosine", "sign"):
            return -1, 1
        if kind == "abs":
            return 0, max(map(abs, given[0]))
        is_float = attributes.dtype_of(op.result).is_floating_point
        return _ANY if is_float or not given else _of_integers(kind, given)

    def _of_constant(self, value: ir.Value) -> Range:
        known = self._constants.of(value)
        if known is None or not known.numel():
            return _ANY if known is None else (0, 0)
        known = compact(known).double()
        return _ANY if known.isnan().any() else (known.min().item(), known.max().item())

    def _of_combination(self, kind: str, op: ir.Operation, given: list[Range]) -> Range:
        combiner, source = blocks.combiner_of(op), op.operands[0]
        if combiner in ("maximum", "minimum") or (kind == "scatter" and blocks.overwrites(op)):
            is_empty = kind == "reduce" and min(source.type.shape, default=1) <= 0
            return given[0] if kind == "reduce" and not is_empty else _join(given[0], given[-1])
        if combiner != "add" or attributes.dtype_of(source).is_floating_point:
            return _ANY
        if kind == "scatter":
            (start, _, terms), source = given, op.operands[2]
            axes = list(range(source.type.rank))
        else:
            terms, start = given
            axes = list(op.attributes["dimensions"]) if kind == "reduce" else []
        sizes = [_size(source, axis) for axis in axes]
        count = math.prod(op.attributes["window_dimensions"] if kind == "reduce_window" else sizes)
        return start[0] + min(terms[0], 0) * count, start[1] + max(terms[1], 0) * count

    def _seen_by(self, op: ir.Operation, value: ir.Value) -> Range:
        """An index that counts from the end gets the size added only where it is negative."""
        (low, high), users = self.of(value), blocks.users(op.result)
        is_choice = len(users) == 1 and users[0].name == "stablehlo.select"
        is_integer_sum = op.name == "stablehlo.add" and attributes.dtype_of(value) == torch.int64
        if is_integer_sum and is_choice and users[0].operands[1] == op.result:
            high = self._below(value, users[0].operands[0], high)
        return low, max(low, high)

    def _below(self, value: ir.Value, condition: ir.Value, high: float) -> float:
        """The most that an integer can be where `condition` holds."""
        return min([high, *(self.of(b)[1] - 1 for a, b in _less_than(condition) if a == value)])

    def _of_argument(self, value: ir.Value) -> Range:
        owner, position = value.owner.owner.operation, ir.BlockArgument(value).arg_number
        if owner.name == "func.func":
            callers = self._callers[owner.attributes["sym_name"].value]
            return _join(*(self.of(x.operands[position]) for x in callers)) if callers else INT32
        if owner.name != "stablehlo.while" or value.owner != owner.regions[1].blocks[0]:
            return INT32
        tested = blocks.entry_block(owner).arguments[position]
        kind, step = kinds.producer(blocks.split(value.owner)[1].operands[position])
        is_step = kind == "add" and step.operands[0] == value
        grows = is_step and (self._constants.number(step.operands[1]) or -1) > 0
        low = self.of(owner.operands[position])[0] if grows else INT32[0]
        return low, max(low, self._below(tested, blocks.returned(owner)[0], INT32[1]))


def _less_than(condition: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
    kind, op = kinds.producer(condition)
    if kind == "and":
        return [pair for part in op.operands for pair in _less_than(part)]
    if kind != "compare":
        return []
    direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    return [(op.operands[0], op.operands[1])] if direction == "LT" else []


def _of_integers(kind: str, given: list[Range]) -> Range:
    (low, high), (least, most) = given[0], given[-1]
    size = max(-low, high)
    if kind == "divide":
        return (min(low, 0), max(high, 0)) if least >= 0 else (-size, size)
    if kind == "remainder":
        limit = max(-least, most, 1) - 1
        return max(min(low, 0), -limit), min(max(high, 0), limit)
    if kind == "and" and max(low, least) >= 0:
        return 0, min(top for bottom, top in given if bottom >= 0)
    if kind in ("and", "or", "xor", "not"):
        return INT32
    shrinks = kind == "shift_right_arithmetic" or (kind == "shift_right_logical" and low >= 0)
    return (min(low, 0), max(high, 0)) if shrinks else _ANY


def _of_type(value: ir.Value) -> Range:
    dtype = attributes.dtype_of(value)
    if dtype.is_floating_point:
        return _ANY
    if dtype in (torch.bool, torch.int64):
        return (0, 1) if dtype == torch.bool else INT32
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def _size(value: ir.Value, axis: int) -> int:
    return INT32[1] if value.type.is_dynamic_dim(axis) else int(value.type.shape[axis])


def _count_joined(kind: str) -> int | None:
    return None if kind in ("concatenate", "clamp") else 2


def _join(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _loosened(end: float, direction: int) -> float:
    return end if math.isinf(end) else end + direction * abs(end) * _SLACK


def _whole(bounds: Range) -> Range:
    low, high = bounds
    return low if math.isinf(low) else math.floor(low), high if math.isinf(high) else math.ceil(
        high
    )
