"""What a foreign module may hold. The rest is refused by name, before the back end sees it."""

from collections.abc import Iterator

from torch_mlir import ir

from lowering.errors import cannot_compile
from lowering.stablehlo import blocks, kinds
from lowering.stablehlo.locations import place

_INTEGERS = {f"{kind}{bits}" for kind in ("i", "ui") for bits in (8, 16, 32, 64)}
ELEMENT_TYPES = {"i1", *_INTEGERS, "f16", "bf16", "f32", "f64"}

_ON_ELEMENTS = (*kinds.ELEMENTWISE, "clamp", "constant", "return")
_ON_TENSORS = """broadcast_in_dim case composite concatenate convolution dot_general dynamic_slice
dynamic_update_slice gather get_dimension_size if iota optimization_barrier pad reduce
reduce_window reshape reverse scatter slice sort transpose while"""
_SCALAR_OPS = {f"stablehlo.{name}" for name in _ON_ELEMENTS}
_OPS = {"func.return", *_SCALAR_OPS, *(f"stablehlo.{name}" for name in _ON_TENSORS.split())}
_LARGEST_SIZE, _MOST_ELEMENTS = 2**31 - 1, 2**48
_PROBLEMS_LISTED = 20


def check(module: ir.Module, name: str) -> None:
    problems: dict[str, ir.Location] = {}
    for function in blocks.functions_of(module).values():
        for argument in blocks.entry_block(function).arguments:
            if problem := _type_problem(argument.type):
                problems.setdefault(f"an argument {problem}", argument.location)
        for op in blocks.nested_operations(function):
            if problem := next(_problems(op), None):
                problems.setdefault(f"{describe(op)} {problem}", op.location)
    if problems:
        lines = [f"{place(at, name)}: {problem}" for problem, at in problems.items()]
        raise cannot_compile(*lines[:_PROBLEMS_LISTED])


def describe(op: ir.Operation) -> str:
    if op.name == "stablehlo.custom_call":
        return f"{op.name} @{op.attributes['call_target_name'].value}"
    return str(op.name)


def _problems(op: ir.Operation) -> Iterator[str]:
    if op.name not in _OPS:
        yield "is not supported; express it with other ops"
    if op.name not in _SCALAR_OPS and blocks.is_on_scalars(op):
        yield f"is not supported in the body of {op.parent.name}; use elementwise ops there"
    if op.name == "stablehlo.convolution" and op.attributes["batch_group_count"].value != 1:
        yield "has batch groups, which are not supported; use feature groups"
    if op.name == "stablehlo.scatter" and len(op.results) > 1:
        yield "has several tensors, which is not supported; scatter each on its own"
    for result in op.results:
        if problem := _type_problem(result.type):
            yield problem


def _type_problem(type_: ir.Type) -> str | None:
    if not isinstance(type_, ir.RankedTensorType) or type_.encoding is not None:
        return f"has the type {type_}, which is not supported; use plain tensors"
    if str(type_.element_type) not in ELEMENT_TYPES:
        return f"has {type_.element_type} elements, which are not supported; use floats or integers"
    if not type_.has_static_shape:
        return "has a size that does not follow from the inputs' shapes; give it a static one"
    count = 1
    for size in type_.shape:
        count *= max(size, 1)
        if size > _LARGEST_SIZE or count >= _MOST_ELEMENTS:
            return (
                f"has the type {type_}; a size must be below 2**31, and their product below 2**48"
            )
    return None
