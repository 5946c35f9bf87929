"""Gives a module the form that other consumers read. docs/portable.md says what changes.

Our own passes start from the module as the rules wrote it. They see through index arithmetic, which
they could not once it is a table, and `extract` finds each node's value there.
"""

from collections import ChainMap

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes, blocks, folding, kinds, prefixes
from lowering.stablehlo.cleaning import updates
from lowering.stablehlo.cleaning.identities import Identities
from lowering.stablehlo.weights import to_attribute

LARGEST_CONSTANT = 16 * 1024  # In bytes.


def clean(module: ir.Module) -> None:
    """Leaves the ops that it has made needless for `printing.tidy`."""
    with folding.constants() as constants, ir.Location.unknown(module.context):
        cleaner = _Cleaner(module, constants)
        for function in module.body.operations:
            cleaner.clean(blocks.entry_block(function), ChainMap())


class _Cleaner:
    def __init__(self, module: ir.Module, constants: folding.Constants) -> None:
        self._constants, self._identities = constants, Identities(module, constants)
        self._folded: dict[ir.Value, torch.Tensor] = {}  # Each is written before its first reader.

    def clean(self, block: ir.Block, written: ChainMap[object, ir.Value]) -> None:
        for view in list(block.operations):
            op = view.operation
            kind = kinds.of(op)
            if len(op.results) == 1:
                if self._folds(op.result):
                    continue
                simpler = self._identities.simplify(kind, op)
                if simpler is not None:
                    op.result.replace_all_uses_with(simpler)
                    continue
                if (update := updates.as_update(kind, op, self._constants)) is not None:
                    op.result.replace_all_uses_with(update.result)
                    for operand in update.operands:
                        self._folds(operand)
                    self._write_operands_of(update, written)
                    continue
            self._write_operands_of(op, written)
            if prefixes.RUNNING_TOTAL in op.attributes:
                del op.attributes[prefixes.RUNNING_TOTAL]
            if op.name in kinds.CONTROL_FLOW:
                for region in op.regions:
                    self.clean(region.blocks[0], written.new_child())

    def _folds(self, result: ir.Value) -> bool:
        value = self._constants.of(result)
        if value is None or folding.compact(value).nbytes > LARGEST_CONSTANT:
            return False
        self._folded[result] = value
        return True

    def _write_operands_of(self, op: ir.Operation, written: ChainMap[object, ir.Value]) -> None:
        for position, operand in enumerate(op.operands):
            if operand in self._folded:
                if operand not in written:
                    with ir.InsertionPoint(op), operand.location:
                        written[operand] = _write(self._folded[operand], written)
                op.operands[position] = written[operand]


def _write(value: torch.Tensor, written: ChainMap[object, ir.Value]) -> ir.Value:
    """A literal, or the broadcast of a smaller one."""
    small, shape = folding.compact(value), tuple(value.shape)
    if (small.numel() == 1 or not value.numel()) and value.nbytes <= LARGEST_CONSTANT:
        small = value
    if small.shape == value.shape:
        return _literal(small, written)
    axes = [axis for axis, size in enumerate(small.shape) if size != 1]
    source = _literal(small.reshape([shape[axis] for axis in axes]), written)
    if (key := (source, shape, *axes)) not in written:
        written[key] = ir.Operation.create(
            "stablehlo.broadcast_in_dim",
            [attributes.tensor_type(shape, value.dtype)],
            [source],
            {"broadcast_dimensions": attributes.array(axes)},
        ).result
    return written[key]


def _literal(value: torch.Tensor, written: ChainMap[object, ir.Value]) -> ir.Value:
    if (literal := to_attribute(value)) not in written:
        written[literal] = blocks.constant(literal, ir.Location.current, ir.InsertionPoint.current)
    return written[literal]
