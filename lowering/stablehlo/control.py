"""`stablehlo.while` and `stablehlo.if`, with regions that Python callbacks write.

A callback may use any tensor or size made before it. What it makes leaves only as its results.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import torch
from torch_mlir import ir

from lowering.stablehlo import attributes
from lowering.stablehlo.builder import Builder
from lowering.stablehlo.registry import TensorType
from lowering.stablehlo.sizes import Shape, Size
from lowering.stablehlo.tensor import Tensor

# For some of the carried tensors or results, by position, the axes whose sizes change.
Varying = Mapping[int, Collection[int]]


def while_loop(
    initial: Sequence[Tensor],
    condition: Callable[..., Tensor],
    body: Callable[..., Sequence[Tensor]],
    varying: Varying | None = None,
) -> list[Tensor]:
    """Both callbacks take the carried tensors. A varying axis has a new symbol in each."""
    builder, varying = initial[0].builder, varying or {}
    types = [TensorType(x.shape, x.dtype) for x in initial]
    initial = _conform(initial, types, varying)
    with _draft(builder) as draft:
        blocks = [_block(builder, region, initial) for region in draft.regions]
        with builder.inside(blocks[0]):
            go_on = condition(*_tensors(builder, blocks[0].arguments, types, varying))
            builder.create("stablehlo.return", [go_on.to(torch.bool).reshape(())])
        with builder.inside(blocks[1]):
            carried = body(*_tensors(builder, blocks[1].arguments, types, varying))
            builder.create("stablehlo.return", _conform(carried, types, varying))
        results = _finish(builder, "while", initial, initial, blocks)
    return _tensors(builder, results, types, varying)


def for_loop(
    count: Size | Tensor,
    initial: Sequence[Tensor],
    body: Callable[..., Sequence[Tensor]],
    varying: Varying | None = None,
) -> list[Tensor]:
    """`body(i, *carried)` for `i` in `range(count)`, where `i` is a 0-d int64 tensor."""
    builder = initial[0].builder
    limit = builder.tensor(count, torch.int64)
    return while_loop(
        [builder.tensor(0, torch.int64), *initial],
        lambda i, *_: i < limit,
        lambda i, *carried: [i + 1, *body(i, *carried)],
        {position + 1: axes for position, axes in (varying or {}).items()},
    )[1:]


def branch(
    predicate: Tensor,
    if_true: Callable[[], Sequence[Tensor]],
    if_false: Callable[[], Sequence[Tensor]],
) -> list[Tensor]:
    """Runs one callback's ops. A size on which the two differ gets a new symbol."""
    builder = predicate.builder
    predicate = predicate.to(torch.bool).reshape(())
    with _draft(builder) as draft:
        blocks = [_block(builder, region, []) for region in draft.regions]
        results, states = [], []
        for block, write in zip(blocks, (if_true, if_false), strict=True):
            with builder.inside(block):
                results.append(list(write()))
                states.append(builder.state)
        types = [TensorType(x.shape, x.dtype) for x in results[0]]
        varying = {
            position: _differing_axes(builder, a.shape, b.shape)
            for position, (a, b) in enumerate(zip(*results, strict=True))
        }
        for state, tensors in zip(states, results, strict=True):
            with builder.resuming(state):
                returned = _conform(tensors, types, varying)
                builder.create("stablehlo.return", returned)
        values = _finish(builder, "if", [predicate], returned, blocks)
    return _tensors(builder, values, types, varying)


def _differing_axes(builder: Builder, first: Shape, second: Shape) -> list[int]:
    return [
        axis
        for axis, (a, b) in enumerate(zip(first, second, strict=True))
        if a != b or not builder.facts.knows(a)
    ]


@contextlib.contextmanager
def _draft(builder: Builder) -> Iterator[ir.Operation]:
    """Holds two regions until the op's results are known, and drops them if a callback fails."""
    draft = builder.create("stablehlo.while", [], regions=2)
    try:
        yield draft
    finally:
        draft.erase()


def _block(builder: Builder, region: ir.Region, like: Sequence[Tensor]) -> ir.Block:
    types = [x.value.type for x in like]
    return region.blocks.append(*types, arg_locs=[builder.location] * len(types))


def _finish(
    builder: Builder,
    name: str,
    operands: Sequence[Tensor],
    like: Sequence[Tensor],
    blocks: Sequence[ir.Block],
) -> list[ir.Value]:
    types = [x.value.type for x in like]
    operation = builder.create(f"stablehlo.{name}", operands, types, regions=len(blocks))
    for block, region in zip(blocks, operation.regions, strict=True):
        block.append_to(region)
    return list(operation.results)


def _conform(
    tensors: Sequence[Tensor], types: Sequence[TensorType], varying: Varying
) -> list[Tensor]:
    """`tensors` with these types, in which every varying axis is dynamic."""
    conformed = []
    for position, (x, type_) in enumerate(zip(tensors, types, strict=True)):
        axes, builder = varying.get(position, ()), x.builder
        shape = tuple(x.shape[a] if a in axes else size for a, size in enumerate(type_.shape))
        x = x.to(type_.dtype).assume_shape(shape)
        loose = tuple(
            builder.named(size) if axis in axes and isinstance(size, int) else size
            for axis, size in enumerate(shape)
        )
        conformed.append(x.assume_shape(loose))
    return conformed


def _tensors(
    builder: Builder, values: Sequence[ir.Value], types: Sequence[TensorType], varying: Varying
) -> list[Tensor]:
    tensors = []
    for position, (value, type_) in enumerate(zip(values, types, strict=True)):
        axes = varying.get(position, ())
        shape = tuple(
            builder.facts.new_symbol() if axis in axes else size
            for axis, size in enumerate(type_.shape)
        )
        assert value.type == attributes.tensor_type(shape, type_.dtype)
        tensors.append(Tensor(builder, value, shape, type_.dtype))
        builder.runtime_sizes.add_argument(tensors[-1])
    return tensors
