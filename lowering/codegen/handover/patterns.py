"""The StableHLO ops that upstream leaves alone or lowers badly, and what each becomes."""

import functools

import torch
from torch_mlir import ir
from torch_mlir.dialects import arith, math, tensor

from lowering.calling.signature import LARGEST_SIZE
from lowering.codegen.handover import indices
from lowering.codegen.handover.building import (
    convert_to,
    converts,
    create,
    create_grouped,
    is_unsigned,
    to_signed,
)
from lowering.stablehlo import attributes, blocks, hlo, kinds, prefixes
from lowering.stablehlo.attributes import array, integer
from lowering.stablehlo.bindings import stablehlo
from lowering.stablehlo.weights import spec_of, to_attribute

# For floats, signed integers and unsigned integers.
_COMBINERS = {
    "stablehlo.add": ("arith.addf", "arith.addi", "arith.addi"),
    "stablehlo.multiply": ("arith.mulf", "arith.muli", "arith.muli"),
    "stablehlo.or": ("", "arith.ori", "arith.ori"),
    "stablehlo.and": ("", "arith.andi", "arith.andi"),
    "stablehlo.maximum": ("arith.maximumf", "arith.maxsi", "arith.maxui"),
    "stablehlo.minimum": ("arith.minimumf", "arith.minsi", "arith.minui"),
}


def _steps(op: ir.Operation, name: str, rank: int) -> ir.Attribute:
    return array(attributes.steps(op, name, rank))


def _padding(op: ir.Operation, rank: int) -> dict[str, ir.Attribute]:
    low, high = attributes.padding(op, rank)
    return {"low": array(low), "high": array(high)}


@converts("composite")
def _composite(op: ir.Operation) -> ir.Operation:
    renamed = {"composite_attributes": "settings"}
    kept = {renamed.get(name, name): op.attributes[name] for name in op.attributes}
    # The passes see no signs.
    if unsigned := [i for i, x in enumerate(op.operands) if str(x.type.element_type)[:2] == "ui"]:
        kept["unsigned_inputs"] = array(unsigned)
    return create("composite", op, op.operands, **kept)


@converts("custom_call")
def _check(op: ir.Operation) -> ir.Operation | None:
    if not kinds.is_check(op):
        return None
    condition = tensor.extract(op.operands[0], [])
    return create("assert", op, [condition], message=op.attributes["backend_config"])


@converts("optimization_barrier")
def _barrier(op: ir.Operation) -> ir.Operation | None:
    if len(op.operands) != 1:
        return None
    return create("barrier", op, [op.operands[0], *indices.dynamic_sizes(op.operands[0])])


@converts("get_dimension_size")
def _dimension_size(op: ir.Operation) -> ir.Operation:
    size = indices.size(op.operands[0], op.attributes["dimension"].value)
    narrowed = arith.index_cast(op.result.type.element_type, size)
    return tensor.FromElementsOp(op.result.type, [narrowed]).operation


@converts("convert")
def _widen_size(op: ir.Operation) -> ir.Operation | None:
    """Skips the 32 bits in which StableHLO gives a size."""
    kind, maker = kinds.producer(op.operands[0])
    if kind != "tensor.from_elements":
        return None
    kind, narrowing = kinds.producer(maker.operands[0])
    wide = ir.IntegerType.get_signless(64)
    if kind != "arith.index_cast" or op.result.type.element_type != wide:
        return None
    size = arith.index_cast(wide, narrowing.operands[0])
    return tensor.FromElementsOp(op.result.type, [size]).operation


@converts("add")
def _add(op: ir.Operation) -> ir.Operation | None:
    # Upstream lets a sum of booleans wrap.
    if op.result.type.element_type != ir.IntegerType.get_signless(1):
        return None
    return ir.Operation.create("stablehlo.or", [op.result.type], list(op.operands))


@converts("power")
def _power(op: ir.Operation) -> ir.Operation | None:
    # Upstream's integer power ignores all but the exponent's lowest six bits.
    element = op.result.type.element_type
    if not isinstance(element, ir.IntegerType):
        return None
    return convert_to(math.ipowi(*map(to_signed, op.operands)), element)


@converts("reshape", "dynamic_reshape")
def _reshape(op: ir.Operation) -> ir.Operation:
    source, *shape = op.operands
    sizes = indices.entries(shape[0]) if shape else []
    return create("reshape", op, [source, *(sizes[dim] for dim in blocks.dynamic_axes(op.result))])


def _get_bounds(op: ir.Operation, *names: str) -> list[list[ir.Value]]:
    """Lists that a static op has as the named attributes, and a dynamic one as operands."""
    if names[0] in op.attributes:
        return [indices.constants(op.attributes[name]) for name in names]
    return [indices.entries(vector) for vector in kinds.size_operands(op)]


@converts("slice", "real_dynamic_slice")
def _slice(op: ir.Operation) -> ir.Operation:
    starts, limits, strides = _get_bounds(op, "start_indices", "limit_indices", "strides")
    sizes = [
        arith.ceildivsi(arith.subi(limits[dim], starts[dim]), strides[dim])
        for dim in blocks.dynamic_axes(op.result)
    ]
    return create_grouped("slice", op, [op.operands[:1], starts, strides, sizes])


@converts("dynamic_slice")
def _dynamic_slice(op: ir.Operation) -> ir.Operation:
    source, *offsets = op.operands
    window = indices.constants(op.attributes["slice_sizes"])
    starts = indices.clamp_starts(map(to_signed, offsets), source, window)
    return create_grouped("slice", op, [[source], starts, indices.constants([1] * len(window)), []])


@converts("reverse")
def _reverse(op: ir.Operation) -> ir.Operation:
    (source,) = op.operands
    starts = indices.constants([0] * source.type.rank)
    strides = indices.constants([1] * source.type.rank)
    for dim in op.attributes["dimensions"]:
        strides[dim] = indices.constant(-1)
        starts[dim] = arith.addi(indices.size(source, dim), strides[dim])
    sizes = [indices.size(source, dim) for dim in blocks.dynamic_axes(op.result)]
    return create_grouped("slice", op, [[source], starts, strides, sizes])


@converts("pad", "dynamic_pad")
def _pad(op: ir.Operation) -> ir.Operation:
    source, value = op.operands[:2]
    low, high, gaps = _get_bounds(op, *kinds.PADDING)
    zero, one = indices.constants([0, 1])
    sizes = []
    for dim in blocks.dynamic_axes(op.result):
        size = indices.size(source, dim)
        inserted = arith.muli(arith.maxsi(arith.subi(size, one), zero), gaps[dim])
        sizes.append(functools.reduce(arith.addi, [size, inserted, low[dim], high[dim]]))
    if "interior_padding" in op.attributes:
        # As literals, which lets a convolution see that it can absorb the pad.
        strides = indices.constants(gap + 1 for gap in op.attributes["interior_padding"])
    else:
        strides = [arith.addi(gap, one) for gap in gaps]
    return create_grouped("pad", op, [[source], [value], low, strides, sizes])


@converts("concatenate")
def _concatenate(op: ir.Operation) -> ir.Operation:
    axis = op.attributes["dimension"]
    sizes = []
    for dim in blocks.dynamic_axes(op.result):
        counted = op.operands if dim == axis.value else op.operands[:1]
        sizes.append(functools.reduce(arith.addi, [indices.size(one, dim) for one in counted]))
    return create_grouped("concat", op, [op.operands, sizes], axis=axis)


@converts("gather", "dynamic_gather")
def _gather(op: ir.Operation) -> ir.Operation | None:
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    if numbers.operand_batching_dims:
        return None
    (slice_sizes,) = _get_bounds(op, "slice_sizes")
    return create(
        "gather",
        op,
        [op.operands[0], to_signed(op.operands[1]), *slice_sizes],
        offset_dims=array(numbers.offset_dims),
        collapsed_dims=array(numbers.collapsed_slice_dims),
        start_dims=array(numbers.start_index_map),
        index_vector_dim=integer(numbers.index_vector_dim),
    )


def _mixes_types(op: ir.Operation) -> bool:
    return len({value.type.element_type for value in (*op.operands, op.result)}) > 1


@converts("dot_general")
def _dot(op: ir.Operation) -> ir.Operation | None:
    if _mixes_types(op):
        return None
    numbers = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    return create(
        "dot",
        op,
        op.operands,
        lhs_batch=array(numbers.lhs_batching_dimensions),
        rhs_batch=array(numbers.rhs_batching_dimensions),
        lhs_contracted=array(numbers.lhs_contracting_dimensions),
        rhs_contracted=array(numbers.rhs_contracting_dimensions),
    )


@converts("convolution")
def _convolution(op: ir.Operation) -> ir.Operation | None:
    reverses = "window_reversal" in op.attributes and any(op.attributes["window_reversal"])
    if reverses or _mixes_types(op):
        return None
    dims = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
    image, window = dims.input_spatial_dimensions, dims.kernel_spatial_dimensions
    channels = dims.kernel_input_feature_dimension, dims.kernel_output_feature_dimension
    plane, rank = dims.output_spatial_dimensions, len(image)
    batches = op.attributes["batch_group_count"]
    return create(
        "convolution",
        op,
        op.operands,
        input_order=array([dims.input_batch_dimension, *image, dims.input_feature_dimension]),
        filter_order=array([*window, *channels]),
        result_order=array([dims.output_batch_dimension, *plane, dims.output_feature_dimension]),
        strides=_steps(op, "window_strides", rank),
        input_dilations=_steps(op, "lhs_dilation", rank),
        dilations=_steps(op, "rhs_dilation", rank),
        groups=op.attributes["feature_group_count"],
        **({"batch_groups": batches} if batches.value != 1 else {}),
        **_padding(op, rank),
    )


def _name_combiner(name: str, source: ir.Value) -> ir.Attribute:
    for_floats, for_signed, for_unsigned = _COMBINERS[name]
    if isinstance(source.type.element_type, ir.FloatType):
        return ir.StringAttr.get(for_floats)
    return ir.StringAttr.get(for_unsigned if is_unsigned(source) else for_signed)


def running_total(loop: ir.Operation) -> ir.Operation:
    """For a loop that `prefixes.cumulative` has marked: a window that is longer than any size."""
    mark, (counter, source) = loop.attributes[prefixes.RUNNING_TOTAL], loop.operands
    name, rank, dtype = mark["combiner"].value, source.type.rank, spec_of(source).dtype
    start = to_attribute(torch.tensor(hlo.identity(name, dtype), dtype=dtype))
    window = [LARGEST_SIZE if axis == mark["axis"].value else 1 for axis in range(rank)]
    pool = ir.Operation.create(
        "lowering.pool",
        [source.type],
        [source, blocks.constant(start, loop.location, ir.InsertionPoint.current)],
        {
            "combiner": _name_combiner(f"stablehlo.{name}", source),
            "window": array(window),
            **dict.fromkeys(("strides", "dilations"), array([1] * rank)),
            "low": array(size - 1 for size in window),
            "high": array([0] * rank),
        },
    )
    both = [counter, pool.result]
    return ir.Operation.create("builtin.unrealized_conversion_cast", list(loop.results.types), both)


@converts("reduce_window")
def _pool(op: ir.Operation) -> ir.Operation | None:
    source = op.operands[0]
    rank = source.type.rank
    block = op.regions[0].blocks[0]
    body = [inner.operation.name for inner in block.operations]
    is_dilated = any(step != 1 for step in _steps(op, "base_dilations", rank))
    if len(body) != 2 or body[0] not in _COMBINERS or len(op.results) != 1 or is_dilated:
        return None
    combining, end = block.operations
    if {*combining.operands} != {*block.arguments} or end.operands[0] != combining.result:
        return None
    return create(
        "pool",
        op,
        op.operands,
        combiner=_name_combiner(body[0], source),
        window=op.attributes["window_dimensions"],
        strides=_steps(op, "window_strides", rank),
        dilations=_steps(op, "window_dilations", rank),
        **_padding(op, rank),
    )
