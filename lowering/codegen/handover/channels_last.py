"""Spares `main` its transposes, if its example has the channels last in memory."""

import dataclasses

import torch
from torch_mlir import ir

from lowering.calling.signature import Signature
from lowering.program.data import ProgramData
from lowering.stablehlo import blocks

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def choose_layouts(program: ProgramData) -> Signature:
    """An input that the model writes to is row-major. If all inputs are, so are the outputs."""
    inputs = tuple(
        position
        for position, x in enumerate(program.example_inputs or ())
        if x.dim() in _FORMATS
        and x.is_contiguous(memory_format=_FORMATS[x.dim()])
        and not (x.is_contiguous() or x.is_complex() or position in program.signature.written)
    )
    outputs = program.example_channels_last if inputs else ()
    return dataclasses.replace(
        program.signature, channels_last=inputs, channels_last_outputs=outputs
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


def give_channels_last(main: ir.Operation, program: ProgramData) -> None:
    """Each such result has its sizes in the order of its memory."""
    _, end = blocks.split(blocks.entry_block(main))
    for position in program.signature.channels_last_outputs:
        result = end.operands[position]
        with ir.InsertionPoint(end), result.location:
            end.operands[position] = _transpose(result, _order_of(result))
    blocks.update_type(main)


def _order_of(image: ir.Value) -> list[int]:
    return [0, *range(2, image.type.rank), 1]


def _permuted(whole: ir.RankedTensorType, order: list[int]) -> ir.RankedTensorType:
    return ir.RankedTensorType.get([whole.shape[dim] for dim in order], whole.element_type)


def _transpose(x: ir.Value, order: list[int]) -> ir.Value:
    settings = {"permutation": ir.DenseI64ArrayAttr.get(order)}
    moved = _permuted(x.type, order)
    return ir.Operation.create("stablehlo.transpose", [moved], [x], settings).result


def _restore(argument: ir.Value) -> ir.Value:
    whole, index, order = argument.type, ir.IndexType.get(), _order_of(argument)
    sizes = []
    for dim in filter(whole.is_dynamic_dim, order):
        value = {"value": ir.IntegerAttr.get(index, dim)}
        number = ir.Operation.create("arith.constant", [index], attributes=value).result
        sizes.append(ir.Operation.create("tensor.dim", [index], [argument, number]).result)
    held = _permuted(whole, order)
    pixels = ir.Operation.create("lowering.reshape", [held], [argument, *sizes]).result
    return _transpose(pixels, [*map(order.index, range(whole.rank))])
