"""Writes the ops that have a body of scalars: reductions, scatters and sorts."""

from collections.abc import Callable, Sequence

from torch_mlir import ir

from lowering.foreign import elements, values
from lowering.foreign.table import Op
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, blocks
from lowering.stablehlo.sizes import Shape
from lowering.stablehlo.tensor import Tensor

Body = Callable[..., Sequence[Tensor]]


def emit(
    name: str,
    operands: Sequence[Tensor],
    like: Sequence[Tensor],
    shape: Shape,
    body: Body,
    *,
    in_pairs: bool = False,
    **attrs: ir.Attribute,
) -> list[Tensor]:
    """An op with a result of `shape` for each tensor in `like`.

    Its body takes a scalar for each and then another for each, or the two side by side.
    """
    builder = operands[0].builder
    types = [attributes.tensor_type(shape, x.dtype) for x in like]
    operation = builder.create(f"stablehlo.{name}", operands, types, regions=1, **attrs)
    dtypes = [x.dtype for x in ([x for x in like for _ in "ab"] if in_pairs else [*like, *like])]
    block = operation.regions[0].blocks.append(
        *(attributes.tensor_type((), dtype) for dtype in dtypes),
        arg_locs=[builder.location] * len(dtypes),
    )
    with builder.apart(block):
        scalars = [Tensor(builder, x, (), y) for x, y in zip(block.arguments, dtypes, strict=True)]
        builder.create("stablehlo.return", body(*scalars))
    for inner in reversed(blocks.split(block)[0]):
        if not blocks.users(inner.result):
            inner.erase()
    return [
        Tensor(builder, x, shape, y.dtype) for x, y in zip(operation.results, like, strict=True)
    ]


def on_leaves(op: Op, like: Sequence[Value], index: int = 0) -> Body:
    """A region that takes values like these twice over, as a function of real tensors."""
    return lambda *scalars: values.leaves(op.body(index)(*values.rebuilt([*like, *like], scalars)))


def promoted(op: Op, given: Sequence[Value], first: int, index: int = 0) -> list[Value]:
    """The operands from `first` on, in the types that the body combines, which may be wider."""
    sources, targets = list(op.operation.operands)[first:], op.block(index).arguments
    return [elements.cast(x, sources[i], targets[i]) for i, x in enumerate(given)]


def as_results(op: Op, combined: Sequence[Value], index: int = 0) -> list[Value]:
    pairs = zip(op.block(index).arguments, op.operation.results, strict=False)
    return [elements.cast(x, *pair) for x, pair in zip(combined, pairs, strict=True)]


def keeps_apart(operation: ir.Operation) -> bool:
    """Whether each result of a body comes only from the two arguments for that result."""
    block, count = blocks.entry_block(operation), len(operation.results)
    sources = {argument: {i % count} for i, argument in enumerate(block.arguments)}
    inner, end = blocks.split(block)
    for op in inner:
        sources[op.result] = {i for x in op.operands for i in sources.get(x, ())}
    return all(sources.get(x, set()) <= {i} for i, x in enumerate(end.operands))


def emit_combining(
    write: Callable[[Sequence[int], Body], list[Tensor]], like: Sequence[Tensor], body: Body
) -> list[Tensor]:
    """`write(positions, body)` emits the op for some tensors. Each gets its own if it can."""
    count = len(like)
    together = write(range(count), body)
    if count == 1 or not keeps_apart(together[0].value.owner):
        return together

    def alone(position: int) -> Body:
        def narrowed(a: Tensor, b: Tensor) -> Sequence[Tensor]:
            scalars = [x.builder.tensor(0, x.dtype) for x in (*like, *like)]
            scalars[position], scalars[count + position] = a, b
            return [body(*scalars)[position]]

        return narrowed

    return [write([position], alone(position))[0] for position in range(count)]
