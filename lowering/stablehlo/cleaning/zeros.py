"""Tells where the sign of a zero cannot matter. It is all that adding 0.0 changes."""

from torch_mlir import ir

from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.folding import Constants

_DEPTH = 12
_NEVER_NEGATIVE = ("abs", "exponential", "logistic")
_BLIND = (*_NEVER_NEGATIVE, "cosine", "is_finite", "get_dimension_size")
# The sign of a zero operand can change only the sign of a zero result.
_PASSING = (
    *(*kinds.MOVEMENTS, "concatenate", "select", "add", "subtract", "multiply", "negate"),
    *("maximum", "minimum", "dot_general", "convolution", "tanh", "sine", "sqrt"),
)


class Zeros:
    def __init__(self, module: ir.Module, constants: Constants) -> None:
        self._functions, self._constants = blocks.functions_of(module), constants

    def may_skip_clearing(self, x: ir.Value, total: ir.Value) -> bool:
        """Whether `x` can stand for `total`, which is `x + 0.0`."""
        return self._is_never_negative(x, _DEPTH) or self._is_ignored(total, _DEPTH, set())

    def _is_never_negative(self, x: ir.Value, depth: int) -> bool:
        if self._constants.number(x):
            return True
        kind, op = kinds.producer(x)
        if not depth or op is None:
            return False
        if kind in kinds.MOVEMENTS:
            return self._is_never_negative(op.operands[0], depth - 1)
        if kind == "add":  # Only two negative zeros give one.
            return any(self._is_never_negative(operand, depth // 2) for operand in op.operands)
        if kind == "multiply":
            return bool(op.operands[0] == op.operands[1])
        return kind in _NEVER_NEGATIVE or (kind == "convert" and not _is_float(op.operands[0]))

    def _is_ignored(self, x: ir.Value, depth: int, seen: set[ir.Value]) -> bool:
        if x in seen:
            return True
        seen.add(x)
        for use in x.uses:
            op, position = use.owner.operation, use.operand_number
            kind = kinds.of(op)
            if kind in _BLIND or (kind == "compare" and "compare_type" not in op.attributes):
                continue
            if kind == "convert" and not _is_float(op.result):
                continue
            if kind == "composite":
                onward = blocks.entry_block(self._functions[blocks.callee(op)]).arguments[position]
            elif len(op.results) == 1 and _passes_on(kind, op, position):
                onward = op.result
            else:
                return False
            if not depth or not self._is_ignored(onward, depth - 1, seen):
                return False
        return True


def _passes_on(kind: str, op: ir.Operation, position: int) -> bool:
    if kind == "reduce":
        return blocks.combiner_of(op) in _PASSING
    return kind in (*_PASSING, "convert") or (kind == "divide" and position == 0)


def _is_float(x: ir.Value) -> bool:
    return isinstance(x.type.element_type, ir.FloatType)
