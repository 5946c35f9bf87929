"""Has `main` read an input where it lies, if its example has the channels last in memory."""

import torch
from torch_mlir import ir

from lowering.program.data import ProgramData
from lowering.stablehlo import blocks

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def choose_inputs(program: ProgramData) -> tuple[int, ...]:
    """Their positions. An input that the model writes to is always row-major."""
    return tuple(
        position
        for position, x in enumerate(program.example_inputs or ())
        if x.dim() in _FORMATS
        and x.is_contiguous(memory_format=_FORMATS[x.dim()])
        and not (x.is_contiguous() or x.is_complex() or position in program.signature.written)
    )


def take_channels_last(main: ir.Operation, program: ProgramData) -> None:
    """Each argument keeps its type, and so the order of its sizes in a call."""
    block = blocks.entry_block(main)
    for position in program.signature.channels_last:
        argument = block.arguments[len(program.weights) + position]
        uses = [(use.owner, use.operand_number) for use in argument.uses]
        with ir.InsertionPoint.at_block_begin(block), argument.location:
            restored = _restore(argument)
        for owner, number in uses:
            owner.operands[number] = restored


def _restore(argument: ir.Value) -> ir.Value:
    whole, index = argument.type, ir.IndexType.get()
    order = [0, *range(2, whole.rank), 1]
    sizes = []
    for dim in filter(whole.is_dynamic_dim, order):
        value = {"value": ir.IntegerAttr.get(index, dim)}
        number = ir.Operation.create("arith.constant", [index], attributes=value).result
        sizes.append(ir.Operation.create("tensor.dim", [index], [argument, number]).result)
    held = ir.RankedTensorType.get([whole.shape[dim] for dim in order], whole.element_type)
    pixels = ir.Operation.create("lowering.reshape", [held], [argument, *sizes]).result
    back = {"permutation": ir.DenseI64ArrayAttr.get([*map(order.index, range(whole.rank))])}
    return ir.Operation.create("stablehlo.transpose", [whole], [pixels], back).result
