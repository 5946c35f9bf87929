"""Where an infinity from the inputs, or an error in the last bit, would still show."""

from collections.abc import Iterable, Iterator, Mapping

from torch_mlir import ir

from lowering.stablehlo import attributes, blocks, kinds, weights

PRODUCTS = ("convolution", "dot_general")
_WITH_JUMPS = ("ceil", "compare", "floor", "remainder", "round_nearest_afz", "round_nearest_even")


def exposed(functions: Mapping[str, ir.Operation]) -> set[ir.Value]:
    """The values that reach a result without passing a matmul or a convolution."""
    return _sources(blocks.returned(functions["main"]), functions)


def watched(functions: Mapping[str, ir.Operation]) -> set[ir.Value]:
    """Those that reach a test for infinity in that way, as an attention mask does."""
    ops = blocks.nested_operations(functions["main"])
    return _sources((x for op in ops if _tests_for_infinity(op) for x in op.operands), functions)


def rounded(functions: Mapping[str, ir.Operation]) -> set[ir.Value]:
    """Those that reach an op at which a small change may make a large one."""
    ops = blocks.nested_operations(functions["main"])
    return _sources((x for op in ops if _jumps(op) for x in op.operands), functions)


def _jumps(op: ir.Operation) -> bool:
    if kinds.of(op) == "convert":
        return not attributes.dtype_of(op.result).is_floating_point
    return kinds.of(op) in _WITH_JUMPS


def _tests_for_infinity(op: ir.Operation) -> bool:
    if kinds.of(op) == "compare":
        return any(map(_is_infinity, op.operands))
    return kinds.of(op) == "is_finite"


def _is_infinity(value: ir.Value) -> bool:
    kind, op = kinds.producer(value)
    if kind == "broadcast_in_dim":
        return _is_infinity(op.operands[0])
    return kind == "constant" and bool(weights.to_tensor(op.attributes["value"]).isinf().any())


def _sources(ends: Iterable[ir.Value], functions: Mapping[str, ir.Operation]) -> set[ir.Value]:
    found: set[ir.Value] = set()
    pending = list(ends)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += _operands(kinds.producer(value)[1], functions)
    return found


def _operands(op: ir.Operation | None, functions: Mapping[str, ir.Operation]) -> Iterator[ir.Value]:
    if op is None:
        return
    body = blocks.operations(functions[blocks.callee(op)]) if op.name == kinds.COMPOSITE else [op]
    if not any(kinds.of(inner) in PRODUCTS for inner in body):
        yield from op.operands
        for region in op.regions:
            yield from blocks.split(region.blocks[0])[1].operands
