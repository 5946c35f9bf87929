"""Changes the element type of the values that a module's results need."""

from collections.abc import Iterable, Iterator

from torch_mlir import ir

from lowering.stablehlo import blocks, kinds


class Needed:
    """The ops in order, without those that serve only checks. A call or a loop always counts."""

    def __init__(self, module: ir.Module) -> None:
        # An op's hash changes with its operands, and a value's does not.
        self._results: set[ir.Value] = set()
        self._ops: list[ir.Operation] = []
        for op in reversed([x for f in module.body.operations for x in _inner_first(f.operation)]):
            if op in self or any(x in self for r in op.results for x in blocks.users(r)):
                self._results.update(op.results)
                self._ops.append(op)

    def __iter__(self) -> Iterator[ir.Operation]:
        return reversed(self._ops)

    def __contains__(self, op: ir.Operation) -> bool:
        if blocks.is_on_scalars(op):
            return op.parent in self
        is_root = op.name.endswith(".return") or op.name in (kinds.COMPOSITE, *kinds.CONTROL_FLOW)
        return is_root or any(result in self._results for result in op.results)


def _inner_first(parent: ir.Operation) -> Iterable[ir.Operation]:
    for region in parent.regions:
        for view in region.blocks[0].operations:
            yield from _inner_first(view.operation)
            yield view.operation


def holds(value: ir.Value, element: str) -> bool:
    return str(value.type.element_type) == element


def values_of(ops: Iterable[ir.Operation], element: str) -> list[ir.Value]:
    """Those of this element type that the ops define."""
    found = []
    for op in ops:
        arguments = [x for region in op.regions for x in region.blocks[0].arguments]
        found += [x for x in (*arguments, *op.results) if holds(x, element)]
    return found


def retype(values: Iterable[ir.Value], element: str, needed: Needed | None = None) -> None:
    """The ops that are not `needed`, by default all, go on seeing the old type."""
    for value in values:
        old = value.type
        value.set_type(ir.RankedTensorType.get(old.shape, ir.Type.parse(element)))
        for op, position in [(x.owner.operation, x.operand_number) for x in value.uses]:
            if needed is None or op not in needed:
                op.operands[position] = ir.Operation.create(
                    "stablehlo.convert", [old], [value], loc=op.location, ip=ir.InsertionPoint(op)
                ).result
