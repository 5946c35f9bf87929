"""Tells StableHLO's ops apart."""

from typing import Any

from torch_mlir import ir

COMPOSITE = "stablehlo.composite"
FOURIER = "lowering.fourier"  # A composite that only our passes see.
CONTROL_FLOW = ("stablehlo.if", "stablehlo.case", "stablehlo.while")
CHECK_TARGET = "lowering.assert"
ELEMENTWISE = (
    *("abs", "add", "subtract", "multiply", "divide", "remainder", "negate", "sign", "power"),
    *("maximum", "minimum", "ceil", "floor", "round_nearest_even", "round_nearest_afz"),
    *("sqrt", "rsqrt", "cbrt", "exponential", "exponential_minus_one", "log", "log_plus_one"),
    *("logistic", "sine", "cosine", "tan", "tanh", "atan2", "is_finite", "reduce_precision"),
    *("and", "or", "xor", "not", "popcnt", "count_leading_zeros"),
    *("shift_left", "shift_right_arithmetic", "shift_right_logical"),
    *("compare", "select", "convert", "bitcast_convert"),
)
# Their results hold only elements of their first operand.
MOVEMENTS = (
    *("reshape", "dynamic_reshape", "broadcast_in_dim", "dynamic_broadcast_in_dim", "transpose"),
    *("slice", "dynamic_slice", "real_dynamic_slice", "reverse", "gather", "dynamic_gather"),
    "optimization_barrier",
)
# Marks a scatter whose indices a check has found in bounds. Like the check, it is not printed.
IN_BOUNDS = "lowering.in_bounds"
# The attributes of `pad`, which `dynamic_pad` has as operands.
PADDING = ("edge_padding_low", "edge_padding_high", "interior_padding")
# For each op whose result's shape is computed, where the operands that give it begin.
_FIRST_SIZE_OPERAND = {
    "dynamic_broadcast_in_dim": 1,
    "dynamic_gather": 2,
    "dynamic_iota": 0,
    "dynamic_pad": 2,
    "dynamic_reshape": 1,
    "real_dynamic_slice": 1,
}


def of(op: ir.Operation) -> str:
    """Its name, without the dialect if that is StableHLO."""
    return str(op.name).removeprefix("stablehlo.")


def producer(value: ir.Value) -> tuple[str, Any]:
    """The kind of the op that makes `value`, and the op. For an argument, "" and None."""
    if isinstance(value.owner, ir.Block):
        return "", None
    return of(value.owner.operation), value.owner.operation


def size_operands(op: ir.Operation) -> list[ir.Value]:
    """Its last operands, if their entries decide the shape of its result."""
    return list(op.operands)[_FIRST_SIZE_OPERAND.get(of(op), len(op.operands)) :]


def is_check(op: ir.Operation) -> bool:
    return of(op) == "custom_call" and op.attributes["call_target_name"].value == CHECK_TARGET
