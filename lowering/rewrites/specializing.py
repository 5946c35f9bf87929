"""Makes a dynamic module static, composites and their bodies included.

StableHLO's own refinement skips composites and stops at sizes computed in floats. This walks each
function in order, folds the arithmetic on sizes, and gives each op the shape that is then inferred
for it. A size that depends on data stays dynamic.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.program.contract import OPERAND_NAMES
from lowering.rewrites import partly_static, simpler_ops, torch_ops
from lowering.rewrites.partly_static import restore_operands
from lowering.stablehlo import attributes, blocks, folding, kinds, printing, sizes
from lowering.stablehlo.inference.shapes import Shapes
from lowering.stablehlo.weights import to_attribute

_SIZE_OPS = (*kinds.ELEMENTWISE, "clamp", "concatenate", "reshape")
_SIZE_TYPES = ("i1", "i32", "i64", "f32", "f64")


def fix_shapes(
    module: ir.Module, shapes: Sequence[Sequence[Any]], *, has_empty_input: bool
) -> list[tuple[Any, ...]]:
    """Gives `main`'s arguments these shapes. Returns those of its results, None where dynamic."""
    main = blocks.functions_of(module)["main"]
    types = [
        ir.RankedTensorType.get(list(shape), argument.type.element_type)
        for argument, shape in zip(blocks.entry_block(main).arguments, shapes, strict=True)
    ]
    partly_static.remember_types(module)
    _Specializer(module).refine(main, types)
    partly_static.forget_types(module)
    printing.tidy(module)
    if has_empty_input:
        # The importer writes no op on a tensor known to be empty, and some would not be valid.
        simpler_ops.simplify(module)
    to_static_ops = "builtin.module(func.func(stablehlo-canonicalize-dynamism))"
    PassManager.parse(to_static_ops).run(module.operation)
    printing.remove_passed_checks(module)
    return [tuple(n if n >= 0 else None for n in x.type.shape) for x in blocks.returned(main)]


class _Specializer:
    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._functions = blocks.functions_of(module)
        self._bodies_by_use: dict[object, ir.Operation] = {}
        self._bodies_by_text: dict[str, ir.Operation] = {}

    def refine(self, function: ir.Operation, types: Sequence[ir.Type]) -> None:
        self._refine_block(blocks.entry_block(function), types)
        blocks.update_type(function)

    def _refine_block(self, block: ir.Block, types: Sequence[ir.Type] = ()) -> ir.Operation:
        """Returns the block's last op."""
        _set_types(block.arguments, types)
        ops, end = blocks.split(block)
        for op in ops:
            if op.name == kinds.COMPOSITE:
                self._refine_composite(op)
            elif op.name == "stablehlo.if":
                self._refine_branches(op)
            elif op.name == "stablehlo.while":
                self._refine_loop(op)
            elif (value := _fold_sizes(op)) is not None:
                blocks.replace(op, [blocks.constant(value, op.location, ir.InsertionPoint(op))])
            elif not (blocks.is_static(op.operands) and _make_static(op)):
                restore_operands(op)
        return end

    def _refine_branches(self, op: ir.Operation) -> None:
        if (predicate := blocks.constant_value(op.operands[0])) is not None:
            # The other branch need not even be valid at these sizes.
            taken = op.regions[0 if np.array(predicate) else 1]
            self._refine_block(taken.blocks[0])
            blocks.replace(op, blocks.hoist(taken, op))
            return
        ends = [self._refine_block(region.blocks[0]) for region in op.regions]
        varying = _differences(*(end.operands for end in ends))
        for end in ends:
            restore_operands(end, varying)
        _set_types(op.results, [value.type for value in ends[0].operands])

    def _refine_loop(self, op: ir.Operation) -> None:
        """Tries a copy with the types that go in, until the same ones come round again."""
        while True:
            trial = op.clone(ip=ir.InsertionPoint(op)).operation
            types = [operand.type for operand in op.operands]
            _, end = (self._refine_block(region.blocks[0], types) for region in trial.regions)
            varying = _differences(op.operands, end.operands)
            if not any(types[position] != op.results[position].type for position in varying):
                break
            trial.erase()
            restore_operands(op, varying)
        restore_operands(end, varying)
        _set_types(trial.results, types)
        blocks.replace(op, trial.results)

    def _refine_composite(self, op: ir.Operation) -> None:
        if not blocks.is_static(op.operands):
            restore_operands(op)
        generic = blocks.callee(op)
        types = tuple(operand.type for operand in op.operands)
        numbers = tuple(None if x.type.rank else blocks.constant_value(x) for x in op.operands)
        settings = torch_ops.known_numbers(blocks.name_of(op), _operand_names(op), op.operands)
        function_type = self._functions[generic].attributes["function_type"].value
        if not settings and types == tuple(function_type.inputs) and blocks.is_static(op.results):
            return
        dropped = tuple(i for i, name in enumerate(_operand_names(op)) if name in settings)
        use = generic, types, numbers, dropped
        if use not in self._bodies_by_use:
            self._bodies_by_use[use] = self._new_body(*use)
        body = self._bodies_by_use[use]
        op.attributes["decomposition"] = ir.FlatSymbolRefAttr.get(body.attributes["sym_name"].value)
        _set_types(op.results, [value.type for value in blocks.returned(body)])
        if settings:
            _move_to_attributes(op, settings, dropped)

    def _new_body(
        self,
        generic: str,
        types: Sequence[ir.Type],
        numbers: Sequence[ir.Attribute | None],
        dropped: Sequence[int],
    ) -> ir.Operation:
        body = self._functions[generic].clone(ip=ir.InsertionPoint(self._module.body)).operation
        block = blocks.entry_block(body)
        for argument, number in zip(block.arguments, numbers, strict=True):
            if number is not None:
                start = ir.InsertionPoint.at_block_begin(block)
                argument.replace_all_uses_with(blocks.constant(number, argument.location, start))
        for index in reversed(dropped):
            block.erase_argument(index)
        self.refine(body, [type_ for i, type_ in enumerate(types) if i not in dropped])
        printing.remove_dead_ops(body)

        text = body.get_asm(use_local_scope=True)
        if text in self._bodies_by_text:
            body.erase()
        else:
            names = (f"{generic}.static{f'_{n}' if n else ''}" for n in itertools.count())
            name = next(name for name in names if name not in self._functions)
            body.attributes["sym_name"] = ir.StringAttr.get(name)
            self._functions[name] = self._bodies_by_text[text] = body
        return self._bodies_by_text[text]


def _make_static(op: ir.Operation) -> bool:
    """For an op with static operands. False if it takes its sizes from the data."""
    if blocks.is_static(op.results):
        return True
    if kinds.of(op) == "custom_call":
        _set_types(op.results, torch_ops.custom_call_types(op))
        return True
    if not sizes.is_static(shape := sizes.shape_of(Shapes().result_shape(op))):
        return False
    if any(blocks.constant_value(vector) is None for vector in kinds.size_operands(op)):
        return kinds.of(op) == "real_dynamic_slice" and partly_static.make_static_slice(op, shape)
    for result in op.results:
        result.set_type(ir.RankedTensorType.get(shape, result.type.element_type))
    return True


def _set_types(values: Sequence[ir.Value], types: Sequence[ir.Type]) -> None:
    for value, type_ in zip(values, types, strict=True):
        value.set_type(type_)


def _differences(first: Sequence[ir.Value], second: Sequence[ir.Value]) -> list[int]:
    return [i for i, (a, b) in enumerate(zip(first, second, strict=True)) if a.type != b.type]


def _fold_sizes(op: ir.Operation) -> ir.Attribute | None:
    """The result of size arithmetic on constants, or None for any other op."""
    kind = kinds.of(op)
    is_arithmetic = kind in _SIZE_OPS and all(map(_may_be_sizes, (*op.operands, op.result)))
    is_known = is_arithmetic and all(blocks.constant_value(x) is not None for x in op.operands)
    if not (is_known or kind == "get_dimension_size"):
        return None
    with folding.constants() as constants:
        value = constants.of(op.result)
    return None if value is None else to_attribute(value)


def _may_be_sizes(value: ir.Value) -> bool:
    type_ = value.type
    return type_.has_static_shape and type_.rank <= 1 and str(type_.element_type) in _SIZE_TYPES


def _operand_names(composite: ir.Operation) -> list[str]:
    return torch_ops.operand_names(blocks.settings_of(composite))


def _move_to_attributes(op: ir.Operation, settings: dict[str, Any], dropped: Sequence[int]) -> None:
    names = [ir.StringAttr.get(name) for name in _operand_names(op) if name not in settings]
    entries = {
        **{entry.name: entry.attr for entry in blocks.settings_of(op)},
        **{name: attributes.from_python(value) for name, value in settings.items()},
        OPERAND_NAMES: ir.ArrayAttr.get(names),
    }
    replacement = ir.Operation.create(
        op.name,
        [result.type for result in op.results],
        [operand for index, operand in enumerate(op.operands) if index not in dropped],
        {**op.attributes, "composite_attributes": ir.DictAttr.get(entries)},
        loc=op.location,
        ip=ir.InsertionPoint(op),
    )
    blocks.replace(op, replacement.results)
