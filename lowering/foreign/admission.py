"""Refuses by name the ops and types that the table lacks, before anything is translated."""

from collections.abc import Iterator

from torch_mlir import ir

from lowering.errors import cannot_compile
from lowering.foreign import elements, table
from lowering.stablehlo import blocks
from lowering.stablehlo.locations import place

_LARGEST_SIZE, _MOST_ELEMENTS = 2**31 - 1, 2**48
_PROBLEMS_LISTED = 20


def check(module: ir.Module, name: str) -> None:
    problems: dict[str, ir.Location] = {}
    for function in blocks.functions_of(module).values():
        for argument in blocks.entry_block(function).arguments:
            if problem := next(_type_problems(argument.type), None):
                problems.setdefault(f"an argument {problem}", argument.location)
        for op in blocks.nested_operations(function):
            if problem := next(_problems(op), None):
                problems.setdefault(f"{table.describe(op)} {problem}", op.location)
    if problems:
        lines = [f"{place(at, name)}: {problem}" for problem, at in problems.items()]
        raise cannot_compile(*lines[:_PROBLEMS_LISTED])


def _problems(op: ir.Operation) -> Iterator[str]:
    key = table.key_of(op)
    if key not in table.OPS and key not in ("return", "func.return"):
        yield from (reason for reason, names in table.REFUSED.items() if key in names)
        yield "is not supported; express it with other ops"
    arguments = (x for region in op.regions for x in region.blocks[0].arguments)
    for value in (*op.results, *arguments):
        yield from _type_problems(value.type)


def _type_problems(type_: ir.Type) -> Iterator[str]:
    if isinstance(type_, ir.TupleType):
        for index in range(type_.num_types):
            yield from _type_problems(type_.get_type(index))
    elif not isinstance(type_, ir.RankedTensorType) or type_.encoding is not None:
        if str(type_) != "!stablehlo.token":
            yield f"has the type {type_}, which is not supported; use ranked tensors without bounds"
    elif elements.find(type_.element_type) is None:
        yield f"has {type_.element_type} elements, which are not supported; convert them"
    else:
        count = 1
        for size in type_.shape:
            count *= max(size, 1)
            if size > _LARGEST_SIZE or count >= _MOST_ELEMENTS:
                yield (
                    f"has the type {type_}; a size must be below 2**31, and their product below "
                    "2**48"
                )
                return
