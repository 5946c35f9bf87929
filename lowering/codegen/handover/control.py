"""StableHLO's loops and branches, as those of `scf`."""

from collections.abc import Iterable, Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith, tensor

from lowering.codegen.handover.building import converts
from lowering.codegen.handover.patterns import running_total
from lowering.stablehlo import prefixes


def _cast(values: Iterable[ir.Value], types: Iterable[ir.Type]) -> list[ir.Value]:
    """StableHLO lets the types on an edge differ in which sizes they know, and `scf` does not."""
    return [
        value if value.type == type_ else tensor.cast(type_, value)
        for value, type_ in zip(values, types, strict=True)
    ]


def _take_block(old: ir.Region, new: ir.Region, types: Sequence[ir.Type] = ()) -> ir.Operation:
    """Moves a region's block, which now takes `types`. Returns its terminator."""
    block = old.blocks[0]
    block.append_to(new)
    for argument, type_ in zip(block.arguments, types, strict=True):
        if (known := argument.type) != type_:
            argument.set_type(type_)
            with ir.InsertionPoint.at_block_begin(block):
                cast = tensor.cast(known, argument)
            argument.replace_all_uses_except(cast, cast.owner.operation)
    return block.operations[len(block.operations) - 1].operation


def _yield_instead(terminator: ir.Operation, types: Sequence[ir.Type]) -> None:
    with ir.InsertionPoint(terminator):
        ir.Operation.create("scf.yield", operands=_cast(terminator.operands, types))
    terminator.erase()


@converts("while")
def _while(op: ir.Operation) -> ir.Operation:
    if prefixes.RUNNING_TOTAL in op.attributes and len(op.operands) == 2:
        return running_total(op)
    types = list(op.results.types)
    loop = ir.Operation.create("scf.while", types, _cast(op.operands, types), regions=2)
    question = _take_block(op.regions[0], loop.regions[0], types)
    with ir.InsertionPoint(question):
        answer = tensor.extract(question.operands[0], [])
        ir.Operation.create("scf.condition", operands=[answer, *question.block.arguments])
    question.erase()
    _yield_instead(_take_block(op.regions[1], loop.regions[1], types), types)
    return loop


def _choose(
    types: Sequence[ir.Type], condition: ir.Value, first: ir.Region, second: ir.Region | None = None
) -> ir.Operation:
    branch = ir.Operation.create("scf.if", list(types), [condition], regions=2)
    for old, new in zip((first, second), branch.regions, strict=True):
        if old is not None:
            _yield_instead(_take_block(old, new), types)
    return branch


@converts("if")
def _if(op: ir.Operation) -> ir.Operation:
    return _choose(op.results.types, tensor.extract(op.operands[0], []), *op.regions)


@converts("case")
def _case(op: ir.Operation) -> ir.Operation | None:
    """A chain of branches. A number that is out of range takes the last, as in StableHLO."""
    types, regions = op.results.types, list(op.regions)
    if len(regions) < 2:
        return None
    chosen = tensor.extract(op.operands[0], [])

    def choose_from(number: int) -> ir.Operation:
        is_chosen = arith.cmpi(arith.CmpIPredicate.eq, chosen, arith.constant(chosen.type, number))
        if number + 2 == len(regions):
            return _choose(types, is_chosen, *regions[number:])
        branch = _choose(types, is_chosen, regions[number])
        with ir.InsertionPoint(branch.regions[1].blocks.append()):
            ir.Operation.create("scf.yield", operands=list(choose_from(number + 1).results))
        return branch

    return choose_from(0)
