"""Scatters and sorts: the ops that decide from data where an element goes."""

from collections.abc import Sequence

from torch_mlir import ir
from torch_mlir.dialects import arith, tensor

from lowering.codegen.handover import indices
from lowering.codegen.handover.building import converts, create, to_signed
from lowering.stablehlo import blocks
from lowering.stablehlo.attributes import array, integer
from lowering.stablehlo.bindings import stablehlo

# Holds a body while upstream converts it: that crashes on an op whose parent it does not know.
WRAPPER = "scf.execute_region"


def _take_as_scalar_body(old: ir.Operation, new: ir.Operation) -> ir.Operation:
    """The ops in between keep their 0-d tensors, which `resolve-sizes` turns into scalars."""
    block = old.regions[0].blocks[0]
    ops, terminator = blocks.split(block)
    body = new.regions[0].blocks.append(*(one.type.element_type for one in block.arguments))
    with ir.InsertionPoint(body):
        wrapper = ir.Operation.create(
            WRAPPER, [terminator.operands[0].type.element_type], regions=1
        )
        ir.Operation.create("lowering.yield", operands=[wrapper.result])
    with ir.InsertionPoint(wrapper.regions[0].blocks.append()):
        for argument, scalar in zip(block.arguments, body.arguments, strict=True):
            argument.replace_all_uses_with(tensor.from_elements(argument.type, [scalar]))
        result = tensor.extract(terminator.operands[0], [])
        ir.Operation.create("scf.yield", operands=[result])
    for op in ops:
        op.move_before(result.owner.operation)
    return new


def _arrange(value: ir.Value, dims: Sequence[int | None]) -> ir.Value:
    """`value` with its dimensions in this order, and a new one of size 1 for each None."""

    def type_with(order: Sequence[int | None]) -> ir.Type:
        shape = [1 if dim is None else old.shape[dim] for dim in order]
        return ir.RankedTensorType.get(shape, old.element_type)

    old, order = value.type, [dim for dim in dims if dim is not None]
    if order != sorted(order):
        value = ir.Operation.create(
            "stablehlo.transpose", [type_with(order)], [value], {"permutation": array(order)}
        ).result
    if None in dims:
        operands = [value, *indices.dynamic_sizes(value)]
        value = ir.Operation.create("lowering.reshape", [type_with(dims)], operands).result
    return value


def _create_scatter(
    op: ir.Operation, updates: ir.Value, starts: ir.Value, dims: Sequence[int]
) -> ir.Operation:
    target = op.operands[0]
    sizes = [indices.size(target, dim) for dim in blocks.dynamic_axes(op.result)]
    return create("scatter", op, [target, updates, starts, *sizes], regions=1, dims=array(dims))


@converts("scatter")
def _scatter(op: ir.Operation) -> ir.Operation | None:
    numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    if len(op.results) != 1 or numbers.input_batching_dims:
        return None
    target, starts, updates = op.operands
    if op.regions[0].blocks[0].arguments[0].type.element_type != target.type.element_type:
        return None
    in_window = iter(numbers.update_window_dims)
    window = [
        None if dim in numbers.inserted_window_dims else next(in_window)
        for dim in range(target.type.rank)
    ]
    batch = [dim for dim in range(updates.type.rank) if dim not in numbers.update_window_dims]
    vector = numbers.index_vector_dim
    start_dims: list[int | None] = [dim for dim in range(starts.type.rank) if dim != vector]
    start_dims.append(vector if vector < starts.type.rank else None)
    scatter = _create_scatter(
        op,
        _arrange(updates, [*batch, *window]),
        _arrange(to_signed(starts), start_dims),
        numbers.scattered_dims_to_operand_dims,
    )
    is_sorted = "indices_are_sorted" in op.attributes and op.attributes["indices_are_sorted"].value
    if is_sorted and len(batch) == len(numbers.scattered_dims_to_operand_dims) == 1:
        scatter.attributes["ascends"] = integer(0)
    return _take_as_scalar_body(op, scatter)


@converts("dynamic_update_slice")
def _update_slice(op: ir.Operation) -> ir.Operation:
    target, update, *offsets = op.operands
    i64 = ir.IntegerType.get_signless(64)
    starts = indices.clamp_starts(map(to_signed, offsets), target, indices.shape(update))
    vector = tensor.FromElementsOp(
        ir.RankedTensorType.get([len(starts)], i64), [arith.index_cast(i64, one) for one in starts]
    )
    scatter = _create_scatter(op, update, vector.result, range(len(starts)))
    body = scatter.regions[0].blocks.append(*[target.type.element_type] * 2)
    with ir.InsertionPoint(body):
        ir.Operation.create("lowering.yield", operands=[body.arguments[1]])
    return scatter


@converts("sort")
def _sort(op: ir.Operation) -> ir.Operation:
    dimension = op.attributes["dimension"].value if "dimension" in op.attributes else -1
    axis = integer(dimension % op.operands[0].type.rank)
    return _take_as_scalar_body(op, create("sort", op, op.operands, regions=1, axis=axis))
