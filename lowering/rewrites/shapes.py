"""Makes a dynamic module static, composites and their bodies included.

StableHLO's own refinement skips composites and stops at sizes computed in floats, so this walks
each function in order and asks it about single ops.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from lowering.capture.contract import OPERAND_NAMES
from lowering.errors import UnsupportedError
from lowering.importer import attributes, printing
from lowering.importer.builder import CHECK_TARGET
from lowering.rewrites import blocks, torch_ops
from lowering.rewrites.trial import Trials


def fix_shapes(module: ir.Module, shapes: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
    """Gives `main`'s arguments these shapes, and returns those of its results."""
    main = blocks.functions_of(module)["main"]
    types = [
        ir.RankedTensorType.get(list(shape), argument.type.element_type)
        for argument, shape in zip(blocks.entry_block(main).arguments, shapes, strict=True)
    ]
    _Specializer(module).refine(main, types)
    printing.tidy(module)
    to_static_ops = "builtin.module(func.func(stablehlo-canonicalize-dynamism))"
    PassManager.parse(to_static_ops).run(module.operation)
    return [tuple(value.type.shape) for value in blocks.returned(main)]


class _Specializer:
    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._functions = blocks.functions_of(module)
        self._trials = Trials()
        self._bodies_by_use: dict[object, ir.Operation] = {}
        self._bodies_by_text: dict[str, ir.Operation] = {}

    def refine(self, function: ir.Operation, types: Sequence[ir.Type]) -> None:
        for argument, type_ in zip(blocks.entry_block(function).arguments, types, strict=True):
            argument.set_type(type_)
        for op in blocks.operations(function):
            if op.name == "stablehlo.composite":
                self._refine_composite(op)
            elif (value := self._value(op)) is not None:
                blocks.replace(op, [blocks.constant(value, op.location, ir.InsertionPoint(op))])
            elif _is_passed_check(op):
                op.erase()
            elif not _is_static(op.results):
                is_custom = op.name == "stablehlo.custom_call"
                _set_types(
                    op, (torch_ops.custom_call_types if is_custom else self._trials.types)(op)
                )
        blocks.update_type(function)

    def _value(self, op: ir.Operation) -> ir.Attribute | None:
        if op.name == "stablehlo.get_dimension_size":
            size = op.operands[0].type.shape[op.attributes["dimension"].value]
            return attributes.splat(size, (), torch.int32)
        return self._trials.value(op)

    def _refine_composite(self, op: ir.Operation) -> None:
        generic = op.attributes["decomposition"].value
        types = tuple(operand.type for operand in op.operands)
        numbers = tuple(None if x.type.rank else blocks.constant_value(x) for x in op.operands)
        settings = torch_ops.known_numbers(
            op.attributes["name"].value, _operand_names(op), op.operands
        )
        function_type = self._functions[generic].attributes["function_type"].value
        if not settings and types == tuple(function_type.inputs) and _is_static(op.results):
            return
        dropped = tuple(i for i, name in enumerate(_operand_names(op)) if name in settings)
        use = generic, types, numbers, dropped
        if use not in self._bodies_by_use:
            self._bodies_by_use[use] = self._new_body(*use)
        body = self._bodies_by_use[use]
        op.attributes["decomposition"] = ir.FlatSymbolRefAttr.get(body.attributes["sym_name"].value)
        _set_types(op, [value.type for value in blocks.returned(body)])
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


def _is_static(values: Sequence[ir.Value]) -> bool:
    return all(value.type.has_static_shape for value in values)


def _set_types(op: ir.Operation, types: Sequence[ir.Type]) -> None:
    for result, type_ in zip(op.results, types, strict=True):
        result.set_type(type_)
    if not _is_static(op.results):
        raise UnsupportedError(
            f"cannot specialize {op.name} at {op.location}: the shape of its result does not "
            "follow from its operands; export the model again with static shapes"
        )


def _is_passed_check(op: ir.Operation) -> bool:
    if op.name != "stablehlo.custom_call":
        return False
    if op.attributes["call_target_name"].value != CHECK_TARGET:
        return False
    condition = blocks.constant_value(op.operands[0])
    return condition is not None and bool(np.array(condition).all())


def _operand_names(composite: ir.Operation) -> list[str]:
    return torch_ops.operand_names(composite.attributes["composite_attributes"])


def _move_to_attributes(op: ir.Operation, settings: dict[str, Any], dropped: Sequence[int]) -> None:
    names = [ir.StringAttr.get(name) for name in _operand_names(op) if name not in settings]
    entries = {
        **{entry.name: entry.attr for entry in op.attributes["composite_attributes"]},
        **{name: attributes.from_python(value) for name, value in settings.items()},
        OPERAND_NAMES: ir.ArrayAttr.get(names),
    }
    kept = {name: op.attributes[name] for name in op.attributes}
    replacement = ir.Operation.create(
        op.name,
        [result.type for result in op.results],
        [operand for index, operand in enumerate(op.operands) if index not in dropped],
        {**kept, "composite_attributes": ir.DictAttr.get(entries)},
        loc=op.location,
        ip=ir.InsertionPoint(op),
    )
    blocks.replace(op, replacement.results)
