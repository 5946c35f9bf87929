"""Finding and editing the ops of a StableHLO module."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from torch_mlir import ir

from lowering.stablehlo import kinds


def entry_block(function: ir.Operation) -> ir.Block:
    return function.regions[0].blocks[0]


def operations(function: ir.Operation) -> list[ir.Operation]:
    return [op.operation for op in entry_block(function).operations]


def split(block: ir.Block) -> tuple[list[ir.Operation], ir.Operation]:
    """The ops before its terminator, and the terminator."""
    *ops, end = (view.operation for view in block.operations)
    return ops, end


def nested_operations(op: ir.Operation) -> Iterator[ir.Operation]:
    """The ops in `op`'s regions, at any depth."""
    for region in op.regions:
        for block in region.blocks:
            for inner in list(block.operations):
                yield inner.operation
                yield from nested_operations(inner.operation)


def functions_of(module: ir.Module) -> dict[str, ir.Operation]:
    return {op.attributes["sym_name"].value: op.operation for op in module.body.operations}


def name_of(composite: ir.Operation) -> str:
    return str(composite.attributes["name"].value)


def callee(composite: ir.Operation) -> str:
    return str(composite.attributes["decomposition"].value)


def version_of(composite: ir.Operation) -> int:
    """Printing leaves out a version of 0, and empty attributes."""
    return int(composite.attributes["version"].value) if "version" in composite.attributes else 0


def settings_of(composite: ir.Operation) -> ir.DictAttr:
    key = "composite_attributes"
    return (
        composite.attributes[key]
        if key in composite.attributes
        else ir.DictAttr.get({}, composite.context)
    )


def replace(op: ir.Operation, values: Iterable[ir.Value]) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def hoist(region: ir.Region, before: ir.Operation) -> list[ir.Value]:
    """Moves the region's ops out of it, and returns the values that it would have."""
    ops, end = split(region.blocks[0])
    for op in ops:
        op.move_before(before)
    return list(end.operands)


def copy_of(
    op: ir.Operation, operands: Iterable[ir.Value], where: ir.InsertionPoint | None = None
) -> ir.Operation:
    """With these in place of its first operands."""
    copy = op.clone(ip=where).operation
    for position, operand in enumerate(operands):
        copy.operands[position] = operand
    return copy


def constant(value: ir.Attribute, location: ir.Location, where: ir.InsertionPoint) -> ir.Value:
    return ir.Operation.create(
        "stablehlo.constant", [value.type], attributes={"value": value}, loc=location, ip=where
    ).result


def constant_value(value: ir.Value) -> ir.Attribute | None:
    kind, op = kinds.producer(value)
    return op.attributes["value"] if kind == "constant" else None


def parts_of(vector: ir.Value) -> list[int | ir.Value]:
    """The numbers and the scalars from which `Builder.vector` has put a list of sizes together."""
    kind, op = kinds.producer(vector)
    if kind == "constant":
        return list(np.array(op.attributes["value"]).tolist()) if vector.type.shape[0] else []
    if kind == "concatenate":
        return [entry for part in op.operands for entry in parts_of(part)]
    assert kind == "reshape", "the importer builds a list of sizes from scalars"
    return [op.operands[0]]


def is_static(values: Iterable[ir.Value]) -> bool:
    return all(value.type.has_static_shape for value in values)


def dynamic_axes(value: ir.Value) -> list[int]:
    return [axis for axis in range(value.type.rank) if value.type.is_dynamic_dim(axis)]


def returned(function: ir.Operation) -> list[ir.Value]:
    return list(entry_block(function).operations[-1].operands)


def update_type(function: ir.Operation) -> None:
    """Makes the function's type that of its arguments and of what it returns."""
    types = ([x.type for x in xs] for xs in (entry_block(function).arguments, returned(function)))
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))


def module_of(
    types: Sequence[ir.Type], write: Callable[[list[ir.Value]], ir.Operation]
) -> ir.Module:
    """A module whose `main` takes `types`, and returns the results of the op that is written."""
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        main = ir.Operation.create(
            "func.func", [], [], {"sym_name": ir.StringAttr.get("main")}, regions=1
        )
    block = main.regions[0].blocks.append(*types)
    with ir.InsertionPoint(block):
        ir.Operation.create("func.return", [], list(write(list(block.arguments)).results))
    update_type(main)
    return module


def write_module(module: ir.Module, path: Path) -> None:
    with path.open("wb") as file:
        module.operation.write_bytecode(file)


def combiner_of(op: ir.Operation) -> str:
    """The one op that the body of a reduction or a scatter applies to its arguments, or ""."""
    block = entry_block(op)
    ops, end = split(block)
    is_plain = len(ops) == 1 and {*ops[0].operands} == {*block.arguments}
    return kinds.of(ops[0]) if is_plain and [*end.operands] == [*ops[0].results] else ""


def overwrites(scatter: ir.Operation) -> bool:
    return returned(scatter) == [entry_block(scatter).arguments[1]]


def users(value: ir.Value) -> list[ir.Operation]:
    return [use.owner.operation for use in value.uses]


def is_on_scalars(op: ir.Operation) -> bool:
    """Whether `op` is in the body of a reduction, a scatter, a sort or the like."""
    while (op := op.parent).name in kinds.CONTROL_FLOW:
        pass
    return bool(op.name != "func.func")
