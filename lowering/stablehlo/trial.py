"""Asks StableHLO about one op at a time: its results' values, or their static types."""

from collections.abc import Sequence

import numpy as np
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.stablehlo import blocks
from lowering.stablehlo.bindings import stablehlo

# What sizes are computed with. All are exact, so folding them changes no result.
_SIZE_ARITHMETIC = frozenset(
    f"stablehlo.{name}"
    for name in (
        *("abs", "add", "divide", "maximum", "minimum", "multiply", "negate", "remainder"),
        *("subtract", "power", "sqrt", "ceil", "floor", "round_nearest_even", "convert"),
        *("and", "or", "xor", "not", "compare", "select", "clamp", "concatenate", "reshape"),
    )
)
_SIZE_TYPES = ("i1", "i32", "i64", "f32", "f64")


class Trials:
    """Tries an op in a module of its own, and remembers the answer for equal ops."""

    def __init__(self) -> None:
        self._refine = PassManager.parse("builtin.module(stablehlo-refine-shapes)")
        self._values: dict[object, ir.Attribute] = {}
        self._types: dict[object, list[ir.Type]] = {}

    def value(self, op: ir.Operation) -> ir.Attribute | None:
        """The result of size arithmetic on constants, or None for any other op."""
        if op.name not in _SIZE_ARITHMETIC or not _may_be_sizes(op.result.type):
            return None
        constants = _size_constants(op)
        if any(constant is None for constant in constants):
            return None
        # The interpreter would abort the process.
        divides = op.name in ("stablehlo.divide", "stablehlo.remainder")
        if divides and not np.array(constants[1]).all():
            return None
        key = _key(op, constants)
        if key not in self._values:
            (self._values[key],) = stablehlo.eval_module(_isolate(op, constants), [])
        return self._values[key]

    def types(self, op: ir.Operation) -> list[ir.Type]:
        """The results' types, as static as the operands make them."""
        # Only these ops' types depend on their operands' values.
        constants = _size_constants(op) if "dynamic" in op.name else [None] * len(op.operands)
        key = _key(op, constants)
        if key not in self._types:
            module = _isolate(op, constants)
            self._refine.run(module.operation)
            self._types[key] = [x.type for x in blocks.returned(module.body.operations[0])]
        return self._types[key]


def _may_be_sizes(type_: ir.Type) -> bool:
    return type_.has_static_shape and type_.rank <= 1 and str(type_.element_type) in _SIZE_TYPES


def _size_constants(op: ir.Operation) -> list[ir.Attribute | None]:
    return [blocks.constant_value(x) if _may_be_sizes(x.type) else None for x in op.operands]


def _key(op: ir.Operation, constants: Sequence[ir.Attribute | None]) -> object:
    attributes = tuple((name, op.attributes[name]) for name in op.attributes)
    types = tuple(value.type for value in (*op.operands, *op.results))
    return op.name, attributes, types, tuple(constants)


def _isolate(op: ir.Operation, constants: Sequence[ir.Attribute | None]) -> ir.Module:
    """A module whose `main` returns `op`'s results, and takes its operands but for `constants`."""
    module = ir.Module.create()
    name = {"sym_name": ir.StringAttr.get("main")}
    main = ir.Operation.create(
        "func.func", attributes=name, regions=1, ip=ir.InsertionPoint(module.body)
    )
    block = main.regions[0].blocks.append()
    end = ir.InsertionPoint(block)
    operands = [
        block.add_argument(operand.type, op.location)
        if constant is None
        else blocks.constant(constant, op.location, end)
        for operand, constant in zip(op.operands, constants, strict=True)
    ]
    copy = op.clone(ip=end)
    for index, operand in enumerate(operands):
        copy.operands[index] = operand
    ir.Operation.create("func.return", operands=list(copy.results), ip=end)
    blocks.update_type(main)
    return module
