"""The table of conversion patterns, and the builders that they share.

A pattern builds a StableHLO op's replacement beside it, or returns None for a form that it does not
cover.
"""

from collections.abc import Callable, Iterable, Sequence

from torch_mlir import ir

Pattern = Callable[[ir.Operation], ir.Operation | None]
PATTERNS: dict[str, Pattern] = {}


def converts(*names: str) -> Callable[[Pattern], Pattern]:
    def register(pattern: Pattern) -> Pattern:
        PATTERNS.update({f"stablehlo.{name}": pattern for name in names})
        return pattern

    return register


def create(
    name: str,
    like: ir.Operation,
    operands: Iterable[ir.Value],
    /,
    regions: int = 0,
    **attributes: ir.Attribute,
) -> ir.Operation:
    types = [result.type for result in like.results]
    return ir.Operation.create(
        f"lowering.{name}", types, list(operands), attributes, regions=regions
    )


def create_grouped(
    name: str, like: ir.Operation, groups: Sequence[Sequence[ir.Value]], **attributes: ir.Attribute
) -> ir.Operation:
    """For an op with several lists of operands."""
    lengths = ir.DenseI32ArrayAttr.get([len(group) for group in groups])
    operands = (value for group in groups for value in group)
    return create(name, like, operands, operandSegmentSizes=lengths, **attributes)


def is_unsigned(value: ir.Value) -> bool:
    element = value.type.element_type
    return isinstance(element, ir.IntegerType) and (element.is_unsigned or element.width == 1)


def convert_to(value: ir.Value, element: ir.Type) -> ir.Operation:
    converted = ir.RankedTensorType.get(value.type.shape, element)
    return ir.Operation.create("stablehlo.convert", [converted], [value])


def to_signed(value: ir.Value) -> ir.Value:
    if not is_unsigned(value):
        return value
    return convert_to(value, ir.IntegerType.get_signless(64)).result
