"""Takes f64 out of a float32 model, where a rule has used it to round as eager does."""

from collections.abc import Sequence

import torch
from torch_mlir import ir

from lowering.rewrites.narrowing import emulation, retyping, variances
from lowering.rewrites.narrowing.emulation import Held, Inexact, Method
from lowering.rewrites.narrowing.report import Report
from lowering.rewrites.narrowing.writing import Writer
from lowering.stablehlo import blocks, folding, kinds, printing
from lowering.stablehlo.weights import to_attribute

_LARGEST_TABLE = 2**22  # In elements. The alternative is to refuse the model.
_VARIANCES = ("var", "std", "var_mean", "std_mean")
# The ops whose results without f64 are tested against eager's. Any other op may only move it.
_METHODS = {
    **dict.fromkeys((*_VARIANCES, "cumsum", "log2", "log10", "histc"), Method.PAIRS),
    **dict.fromkeys(("arange", "range", "iota", "linspace", "logspace"), Method.PAIRS),
    **dict.fromkeys(("_fft_c2c", "_fft_r2c", "_fft_c2r", "quantize_per_tensor"), Method.PAIRS),
    **dict.fromkeys(("cumprod", "fft_fftfreq", "fft_rfftfreq"), Method.PLAIN),
    **dict.fromkeys(("dequantize_per_channel", "erfc", "erfinv", "special_erfcx"), Method.PLAIN),
    **dict.fromkeys(("special_log_ndtr", "special_ndtri", "lgamma", "digamma"), Method.PLAIN),
    **dict.fromkeys(("special_i0e", "special_i1e", "special_spherical_bessel_j0"), Method.PLAIN),
}
_ADVICE = "compute in float32, or run this op outside the program"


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
                if op.name == "stablehlo.divide" and not self._parts(op).isdisjoint(_VARIANCES):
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
        self._narrow_function(main, [False] * len(_wide_arguments(self._module)))

    def _parts(self, op: ir.Operation) -> set[str]:
        source = self._report.source_of(op)
        names = (source.op, *source.into) if source else ()
        return {name.split(".")[1] for name in names if "." in name}

    def _method(self, op: ir.Operation) -> Method:
        methods = {_METHODS[name] for name in self._parts(op) if name in _METHODS}
        return max(methods, default=Method.MOVING)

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
                self._report.refuse(op, torch.float64, _ADVICE)

    def _narrow_op(self, op: ir.Operation) -> None:
        if op.name == kinds.COMPOSITE:
            self._narrow_composite(op)
        elif op.name == "stablehlo.while" and _is_touched(op) and "cumsum" in self._parts(op):
            self._narrow_loop(op)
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

    def _leaves_its_node(self, op: ir.Operation) -> bool:
        """Then the model itself has asked for float64. Constants are shared."""
        is_literal = all(blocks.constant_value(x) is not None for x in op.operands)
        users = (x for x in blocks.users(op.result) if x in self._needed and x.results)
        is_apart = any(self._report.source_of(x) != self._report.source_of(op) for x in users)
        return is_apart and not (is_literal or self._held[op.result].is_exact)

    def _narrow_composite(self, op: ir.Operation) -> None:
        name, are_exact = blocks.callee(op), self._give(op)
        if name not in self._bodies:
            self._bodies[name] = are_exact, self._narrow_function(self._functions[name], are_exact)
        assumed, results = self._bodies[name]
        self._take(op.results, results)
        if any(then and not now for then, now in zip(assumed, are_exact, strict=True)):
            raise Inexact

    def _take(self, values: Sequence[ir.Value], are_exact: Sequence[bool]) -> None:
        """Makes f32 of the f64 among a function's arguments or a composite's results."""
        for value, is_exact in zip([*filter(_is_wide, values)], are_exact, strict=True):
            retyping.retype(self._module, [value], "f32")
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
                retyping.retype(self._module, [values[position]], "f32")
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
