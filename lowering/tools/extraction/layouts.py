"""Keeps the layout that a value has in the whole model, across the edge of a subprogram.

A subprogram takes and returns tensors in PyTorch's order, but the back end stores what follows a
convolution channels-last. Left alone, the change of layout would fuse into the subprogram's
kernels and make them other kernels than the model's. An edge therefore transposes to the stored
order, passes an optimization barrier, and transposes back.
"""

from collections.abc import Mapping, Sequence

from torch_mlir import ir

from lowering.stablehlo import attributes, blocks, kinds

Order = tuple[int, ...]  # The dimensions, from outermost to innermost in memory.

_BARRIER = "stablehlo.optimization_barrier"
# These store their results in PyTorch's order, whatever they read.
_IN_OWN_ORDER = frozenset(
    f"stablehlo.{name}"
    for name in ("case", "dot_general", "dynamic_update_slice", "if", "scatter", "sort", "while")
)
_WORK_ON_ROWS = ("softmax", "layer_norm", "rms_norm", "attention")


def pin(value: ir.Value, order: Order, where: ir.InsertionPoint) -> ir.Value:
    """`value`, stored in this order on the way."""

    def transpose(x: ir.Value, axes: Sequence[int]) -> ir.Value:
        type_ = ir.RankedTensorType.get([x.type.shape[axis] for axis in axes], x.type.element_type)
        settings = {"permutation": attributes.array(axes)}
        return ir.Operation.create("stablehlo.transpose", [type_], [x], settings, ip=where).result

    stored = transpose(value, order)
    stored = ir.Operation.create(_BARRIER, [stored.type], [stored], ip=where).result
    return transpose(stored, [order.index(axis) for axis in range(len(order))])


def remove_pins(main: ir.Operation) -> dict[ir.Value, Order]:
    """Undoes `pin`, for a subprogram that is cut again."""
    pinned = {}
    for barrier in [op for op in blocks.operations(main) if op.name == _BARRIER]:
        before, after = barrier.operands[0].owner, next(iter(barrier.result.uses)).owner
        value = before.operands[0]
        pinned[value] = tuple(before.attributes["permutation"])
        blocks.replace(after.operation, [value])
        barrier.erase()
        before.erase()
    return pinned


def predict(ops: Sequence[ir.Operation], pinned: Mapping[ir.Value, Order]) -> dict[ir.Value, Order]:
    """The values that `propagate-layouts` will not store in PyTorch's order.

    Asking the back end would take as long as lowering the whole model.
    """
    orders = dict(pinned)
    for op in ops:
        for result in op.results:
            order = _order_of(op, result.type.rank, orders)
            if order and list(order) != sorted(order):
                orders.setdefault(result, order)
    return orders


def _order_of(op: ir.Operation, rank: int, orders: Mapping[ir.Value, Order]) -> Order | None:
    if op.name == "stablehlo.convolution":
        return _channels_last(rank)
    if op.name in _IN_OWN_ORDER or not op.operands:
        return None
    composite = blocks.name_of(op) if op.name == kinds.COMPOSITE else ""
    if any(kind in composite for kind in _WORK_ON_ROWS):
        return None
    source = op.operands[0]
    if op.name == "stablehlo.transpose":
        axes = list(op.attributes["permutation"])
        if source not in orders and axes[-1] == rank - 1:
            return None  # The kernel before it writes its result that way.
        return tuple(axes.index(axis) for axis in orders.get(source, range(rank)))
    if op.name.endswith("reshape"):
        keeps_channels = rank > 2 and source.type.shape[:2] == op.result.type.shape[:2]
        is_channels_last = orders.get(source) == _channels_last(source.type.rank)
        return _channels_last(rank) if keeps_channels and is_channels_last else None
    return next((orders[x] for x in op.operands if x in orders and x.type.rank == rank), None)


def _channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)
