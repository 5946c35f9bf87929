"""Computes in i32 what the model does in i64, and checks each result that may not fit."""

import sys

import torch
from torch_mlir import ir

from lowering.rewrites.narrowing import ranges, retyping
from lowering.rewrites.narrowing.report import Report
from lowering.rewrites.narrowing.writing import Writer
from lowering.stablehlo import attributes, blocks, evaluation, folding, kinds, printing
from lowering.stablehlo.weights import to_attribute, to_tensor

OVERFLOW = "its result does not fit in int32"
_SEEING_THE_WIDTH = ("bitcast_convert", "popcnt", "count_leading_zeros", "custom_call")
_USE_INT32 = "compute in int32"


def narrow(module: ir.Module, report: Report) -> None:
    _remove_large_constants(module, report)
    needed = retyping.Needed(module)
    with folding.constants() as constants:
        known = ranges.Ranges(module, constants)
        for op in needed:
            if blocks.is_on_scalars(op):
                continue
            if _sees_the_width(op, known):
                report.refuse(op, torch.int64, _USE_INT32)
            elif not known.follow(op):
                _check(op, report)
    for op in needed:
        if op.name == "stablehlo.constant" and retyping.holds(op.result, "i64"):
            op.attributes["value"] = to_attribute(to_tensor(op.attributes["value"]).int())
    owners = [*needed, *blocks.functions_of(module).values()]
    retyping.retype(retyping.values_of(owners, "i64"), "i32", needed)
    for function in blocks.functions_of(module).values():
        blocks.update_type(function)


def _sees_the_width(op: ir.Operation, known: ranges.Ranges) -> bool:
    kind = kinds.of(op)
    if kind not in (*_SEEING_THE_WIDTH, "shift_right_logical"):
        return False
    is_wide = any(retyping.holds(x, "i64") for x in (*op.operands, *op.results))
    return is_wide and (kind in _SEEING_THE_WIDTH or known.of(op.operands[0])[0] < 0)


def _check(op: ir.Operation, report: Report) -> None:
    """On a copy of the op, which stays wide because only the check needs it."""
    report.note_unproven(op)
    writer = Writer(op)
    for result in blocks.copy_of(op, (), ir.InsertionPoint(op)).results:
        if retyping.holds(result, "i64"):
            x, (low, high) = writer.tensor(result), ranges.INT32
            message = f"{OVERFLOW}, and the target '{report.target}' lacks int64"
            writer.builder.check((x >= low) & (x <= high), f"{report.subject(op)}: {message}")


def _do_without(op: ir.Operation, position: int, wide: torch.Tensor) -> bool:
    """Takes a constant that does not fit from an op whose other operands do, if that is exact."""
    kind, clamped = kinds.of(op), wide.clamp(*ranges.INT32)
    extreme = blocks.combiner_of(op) if kind in ("reduce", "reduce_window") else kind
    if kind == "compare" and (clamped != wide).all():
        # Every int32 compares with it as 0 does.
        operands = [wide if i == position else wide.new_zeros(()) for i in range(2)]
        op.result.replace_all_uses_with(_like(op, evaluation.compute(op, operands), op.result))
    elif kind == "convert" and attributes.dtype_of(op.result) != torch.int64:
        op.result.replace_all_uses_with(_like(op, evaluation.compute(op, [wide]), op.result))
    elif extreme in ("minimum", "maximum") and (kind == extreme or position == 1):
        never_wins = clamped <= wide if extreme == "minimum" else clamped >= wide
        if not never_wins.all():
            return False
        op.operands[position] = _like(op, clamped, op.operands[position])
    else:
        return False
    return True


def _like(before: ir.Operation, values: torch.Tensor, like: ir.Value) -> ir.Value:
    """`values` has the rank of `like`, or none."""
    writer, literal = Writer(before), to_attribute(values)
    constant = blocks.constant(literal, before.location, ir.InsertionPoint(before))
    shape = writer.tensor(before.operands[0]).shape if like.type.rank else ()
    return writer.tensor(constant).broadcast(shape).value


def _constant(value: ir.Value, constants: folding.Constants) -> torch.Tensor | None:
    """A literal, or its broadcast."""
    kind, op = kinds.producer(value)
    if kind == "dynamic_broadcast_in_dim" and isinstance(number := constants.number(value), int):
        return torch.tensor(number, device="cpu")
    is_literal = kind == "constant" or (
        kind == "broadcast_in_dim" and blocks.constant_value(op.operands[0]) is not None
    )
    known = constants.of(value) if is_literal else None
    return None if known is None else folding.compact(known)


def _remove_large_constants(module: ir.Module, report: Report) -> None:
    with folding.constants(sys.maxsize) as constants:
        for op in retyping.Needed(module):
            if len(op.results) == 1 and _constant(op.result, constants) is not None:
                continue
            large = {}
            for position, x in enumerate(op.operands):
                wide = _constant(x, constants) if retyping.holds(x, "i64") else None
                if wide is not None and (lost := wide[wide != wide.int()]).numel():
                    large[position] = wide, int(lost[0])
            for position, (wide, number) in large.items():
                if len(large) > 1 or not _do_without(op, position, wide):
                    culprit = op.operands[position] if op.name.endswith(".return") else op
                    report.refuse(culprit, torch.int64, f"{number} does not fit in int32")
    printing.tidy(module)
