"""Takes f64 out of a float32 model, where a rule has used it to round as eager does."""

import itertools
from collections.abc import Sequence

import torch
from torch_mlir import ir

from lowering.rewrites.narrowing import emulation, retyping, variances
from lowering.rewrites.narrowing.emulation import Held, Inexact
from lowering.rewrites.narrowing.methods import VARIANCES, Method, method_for, parts_of
from lowering.rewrites.narrowing.report import Report
from lowering.rewrites.narrowing.writing import Writer
from lowering.stablehlo import blocks, folding, kinds, printing
from lowering.stablehlo.weights import to_attribute

_LARGEST_TABLE = 2**22  # In elements. The alternative is to refuse the model.
_ADVICE = "compute in float32, or run this op outside the program"
_ON_SIZES = "it computes with dynamic sizes, so specialize the program first"


def narrow(module: ir.Module, report: Report) -> None:
    if not any(map(_is_touched, retyping.Needed(module))) and not _wide_arguments(module):
        return
    narrower = _Narrower(module, report)
    narrower.replace_tables_and_variances()
    printing.tidy(module)
    narrower.narrow_main()
    printing.tidy(module)


def _is_wide(value: ir.Value) -> bool:
    return retyping.holds(value, "f64")


def _is_touched(op: ir.Operation) -> bool:
    return any(map(_is_wide, (*op.operands, *op.results)))


def _is_size(value: ir.Value) -> bool:
    kind, op = kinds.producer(value)
    is_on_scalars = kind in kinds.ELEMENTWISE and not value.type.rank
    return kind == "get_dimension_size" or (is_on_scalars and any(map(_is_size, op.operands)))


def _wide_arguments(module: ir.Module) -> list[ir.Value]:
    return [*filter(_is_wide, blocks.entry_block(blocks.functions_of(module)["main"]).arguments)]


class _Narrower:
    """Writes f32 ops beside the f64 ones, which stay only if a check needs them."""

    def __init__(self, module: ir.Module, report: Report) -> None:
        self._module, self._report = module, report
        self._functions = blocks.functions_of(module)
        self._held: dict[ir.Value, Held] = {}
        self._needed = retyping.Needed(module)
        # For each body that is done, which of its f64 arguments and results are exact.
        self._bodies: dict[str, tuple[list[bool], list[bool]]] = {}

    def replace_tables_and_variances(self) -> None:
        with folding.constants(_LARGEST_TABLE) as constants:
            for op in filter(_is_touched, retyping.Needed(self._module)):
                if op.name == "stablehlo.divide" and not self._parts(op).isdisjoint(VARIANCES):
                    variances.rewrite(op)
                is_exit = len(op.results) == 1 and not _is_wide(op.result)
                is_table = is_exit and self._method(op) is Method.MOVING
                if is_table and (table := constants.of(op.result)) is not None:
                    literal = blocks.constant(
                        to_attribute(table), op.location, ir.InsertionPoint(op)
                    )
                    op.result.replace_all_uses_with(literal)

    def narrow_main(self) -> None:
        self._needed = retyping.Needed(self._module)
        main = self._functions["main"]
        for result in filter(_is_wide, blocks.returned(main)):
            self._report.refuse(result, torch.float64, _ADVICE)
        self._narrow_function(main, ())

    def _parts(self, op: ir.Operation) -> set[str]:
        return parts_of(self._report.source_of(op))

    def _method(self, op: ir.Operation) -> Method:
        return method_for(self._report.source_of(op))

    def _narrow_function(self, function: ir.Operation, are_exact: Sequence[bool]) -> list[bool]:
        block = blocks.entry_block(function)
        self._take(block.arguments, are_exact)
        self._narrow_block(block)
        results = self._give(block.operations[-1].operation)
        blocks.update_type(function)
        return results

    def _narrow_block(self, block: ir.Block) -> None:
        for op in filter(self._needed.__contains__, blocks.split(block)[0]):
            try:
                self._narrow_op(op)
            except Inexact:
                is_on_sizes = any(map(_is_size, op.operands))
                self._report.refuse(op, torch.float64, _ON_SIZES if is_on_sizes else _ADVICE)

    def _narrow_op(self, op: ir.Operation) -> None:
        if op.name == kinds.COMPOSITE:
            self._narrow_composite(op)
        elif op.name == "stablehlo.while" and _is_touched(op) and "cumsum" in self._parts(op):
            self._narrow_loop(op)
        elif op.regions and _is_touched(op) and self._method(op) is Method.PLAIN:
            self._narrow_in_place(op)
        elif op.name in kinds.CONTROL_FLOW:
            for region in op.regions:
                self._narrow_block(region.blocks[0])
            if _is_touched(op):
                raise Inexact
        elif _is_touched(op):
            operands = [self._held.get(x) if _is_wide(x) else Held(x) for x in op.operands]
            if None in operands:  # What makes it was refused.
                return
            result = emulation.emulate(op, [x for x in operands if x], self._method(op))
            if not _is_wide(op.result):
                op.result.replace_all_uses_with(result.plain)
                return
            self._held[op.result] = result
            if self._method(op) is not Method.MOVING and self._leaves_its_node(op):
                raise Inexact

    def _narrow_in_place(self, op: ir.Operation) -> None:
        if any(self._is_apart(op, x) for x in filter(_is_wide, op.results)):
            raise Inexact
        self._give(op)
        for block in (region.blocks[0] for region in op.regions):
            if op.name in kinds.CONTROL_FLOW:
                self._take(block.arguments)
                self._narrow_block(block)
                self._give(block.operations[-1].operation)
            else:
                inner = retyping.values_of(blocks.nested_operations(op), "f64")
                retyping.retype([*filter(_is_wide, block.arguments), *inner], "f32", self._needed)
        self._take(op.results)

    def _leaves_its_node(self, op: ir.Operation) -> bool:
        """Then the model itself has asked for float64. Constants are shared."""
        is_literal = all(blocks.constant_value(x) is not None for x in op.operands)
        return self._is_apart(op, op.result) and not (is_literal or self._held[op.result].is_exact)

    def _is_apart(self, op: ir.Operation, result: ir.Value) -> bool:
        users = (x for x in blocks.users(result) if x in self._needed and x.results)
        return any(self._report.source_of(x) != self._report.source_of(op) for x in users)

    def _narrow_composite(self, op: ir.Operation) -> None:
        name, are_exact = blocks.callee(op), self._give(op)
        if name not in self._bodies:
            self._bodies[name] = are_exact, self._narrow_function(self._functions[name], are_exact)
        assumed, results = self._bodies[name]
        self._take(op.results, results)
        if any(then and not now for then, now in zip(assumed, are_exact, strict=True)):
            raise Inexact

    def _take(self, values: Sequence[ir.Value], are_exact: Sequence[bool] = ()) -> None:
        """Makes f32 of the f64 among a function's arguments or a composite's results."""
        for value, is_exact in itertools.zip_longest([*filter(_is_wide, values)], are_exact):
            retyping.retype([value], "f32")
            for widening in blocks.users(value):
                self._held[widening.result] = Held(value, is_rounded=not is_exact)

    def _give(self, op: ir.Operation) -> list[bool]:
        """Makes f32 of its f64 operands, and says which lose nothing."""
        are_exact = []
        for position, operand in enumerate(op.operands):
            if _is_wide(operand):
                held, writer = self._held.get(operand), Writer(op)
                narrow = (
                    held.pair(writer).rounded()
                    if held
                    else writer.tensor(operand).to(torch.float32)
                )
                op.operands[position] = narrow.value
                are_exact.append(held is None or held.is_exact)
        return are_exact

    def _narrow_loop(self, op: ir.Operation) -> None:
        """A new loop takes over its regions, and carries each error after the other values."""
        wide = [position for position, x in enumerate(op.operands) if _is_wide(x)]

        def split(user: ir.Operation) -> list[ir.Value]:
            values = list(user.operands)
            for position in wide:
                if values[position] not in self._held:
                    raise Inexact
                pair = self._held[values[position]].pair(Writer(user))
                values[position] = pair.plain.value
                values.append(pair.error_or_zero().value)
            return values

        def join(values: Sequence[ir.Value], errors: Sequence[ir.Value]) -> None:
            for position, error in zip(wide, errors, strict=True):
                retyping.retype([values[position]], "f32")
                for widening in blocks.users(values[position]):
                    self._held[widening.result] = Held(values[position], error)

        operands, count = split(op), len(op.operands)
        extra, where = [x.type for x in operands[count:]], ir.InsertionPoint(op)
        types = [*(x.type for x in op.results), *extra]
        loop = ir.Operation.create(op.name, types, operands, regions=2, loc=op.location, ip=where)
        for old, new in zip(op.regions, loop.regions, strict=True):
            old.blocks[0].append_to(new)
            block = new.blocks[0]
            join(list(block.arguments), [block.add_argument(x, op.location) for x in extra])
            self._narrow_block(block)
        end = loop.regions[1].blocks[0].operations[-1].operation
        ir.Operation.create(end.name, [], split(end), loc=end.location, ip=ir.InsertionPoint(end))
        end.erase()
        blocks.replace(op, list(loop.results)[:count])
        join(list(loop.results), list(loop.results)[count:])
