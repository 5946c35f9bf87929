"""PyTorch's higher-order ops for branches and loops."""

from collections.abc import Sequence
from typing import Any

import torch

from lowering.stablehlo import control, hlo
from lowering.stablehlo.registry import Call, Refusal, Subgraph, TensorType, rule
from lowering.stablehlo.tensor import Tensor


@rule("higher_order::cond")
def cond(
    op: Call, predicate: Any, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Any]
) -> list[Tensor]:
    return control.branch(
        op.builder.tensor(predicate, torch.bool),
        lambda: if_true(*operands),
        lambda: if_false(*operands),
    )


@rule("higher_order::while_loop")
def while_loop(
    op: Call, condition: Subgraph, body: Subgraph, carried: Sequence[Any], captured: Sequence[Any]
) -> list[Tensor]:
    return control.while_loop(
        [op.builder.tensor(x, type_.dtype) for x, type_ in zip(carried, op.results, strict=True)],
        lambda *values: condition(*values, *captured)[0],
        lambda *values: body(*values, *captured),
    )


@rule("higher_order::scan")
def scan(
    op: Call,
    combine: Subgraph,
    initial: Sequence[Tensor],
    xs: Sequence[Tensor],
    captured: Sequence[Any],
) -> list[Tensor]:
    """The results are the last carries, then each other output of `combine`, stacked."""
    count, length = len(initial), xs[0].shape[0]
    xs = [x.assume_shape(x.resized(0, length)) for x in xs]
    stacks = [_empty(op, type_) for type_ in op.results[count:]]
    if length == 0:
        return [*initial, *stacks]

    def step(i: Tensor, *carried: Tensor) -> list[Tensor]:
        results = combine(*carried[:count], *(_row(x, i) for x in xs), *captured)
        return [*results[:count], *_with_rows(carried[count:], i, results[count:])]

    return control.for_loop(length, [*initial, *stacks], step)


@rule("higher_order::map_impl")
def map_(op: Call, body: Subgraph, xs: Sequence[Tensor], captured: Sequence[Any]) -> list[Tensor]:
    return scan(op, body, [], xs, captured)


def _empty(op: Call, type_: TensorType) -> Tensor:
    if not all(map(op.builder.facts.knows, type_.shape)):
        raise Refusal(
            "the shape of an iteration's result depends on the data, so they cannot be stacked",
            "use lowering.loop_for, which concatenates them",
        )
    return op.builder.full(type_.shape, 0, type_.dtype)


def _row(x: Tensor, i: Tensor) -> Tensor:
    return hlo.dynamic_slice(x, {0: i}, x.resized(0, 1)).reshape(x.shape[1:])


def _with_rows(stacks: Sequence[Tensor], i: Tensor, rows: Sequence[Tensor]) -> list[Tensor]:
    return [
        hlo.dynamic_update_slice(stack, row.reshape(stack.resized(0, 1)), {0: i})
        for stack, row in zip(stacks, rows, strict=True)
    ]
