"""Rules for branches, loops and the composites that LiteRT knows."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch_mlir import ir

from lowering.integrations.tflite import nodes
from lowering.integrations.tflite.facts import Facts, Range
from lowering.integrations.tflite.nodes import Node, Region
from lowering.integrations.tflite.reach import PRODUCTS
from lowering.integrations.tflite.rules import Call, rule
from lowering.integrations.tflite.values import Value, full, held_as
from lowering.stablehlo import attributes, blocks, kinds

Body = Callable[..., Sequence[Value]]


def _region(body: Body, like: Sequence[Value]) -> tuple[Region, Sequence[Value]]:
    start = nodes.now()
    arguments = [Node("argument", (), x.shape, x.dtype) for x in like]
    results = body(*(Value.of(a).knowing(x.facts) for a, x in zip(arguments, like, strict=True)))
    return Region(start, arguments, [x.dense() for x in results]), results


def _results(
    op: str, operands: Sequence[Value], regions: Sequence[Region], **settings: Any
) -> list[Value]:
    node = Node(op, [x.dense() for x in operands], (), None, settings, regions=regions)
    return [
        Value.of(Node("result", (node,), x.shape, x.element, {"index": index}))
        for index, x in enumerate(regions[-1].results)
    ]


def _either(a: Value, b: Value) -> Facts:
    is_activation = a.facts.is_activation or b.facts.is_activation
    return Facts(max(a.facts.range, b.facts.range), is_activation=is_activation)


def loop(initial: Sequence[Value], condition: Body, body: Body) -> list[Value]:
    """An empty tensor stays outside, since LiteRT takes one for a tensor without memory."""
    kept = [index for index, x in enumerate(initial) if 0 not in x.shape]

    def whole(carried: Sequence[Value]) -> list[Value]:
        return list((dict(enumerate(initial)) | dict(zip(kept, carried, strict=True))).values())

    def part(values: Sequence[Value]) -> list[Value]:
        return [values[index] for index in kept]

    carried = [x.knowing(_either(x, x)) for x in part(initial)]
    while True:
        step, results = _region(lambda *xs: part(body(*whole(xs))), carried)
        is_settled = all(
            a.facts.range >= b.facts.range for a, b in zip(carried, results, strict=True)
        )
        carried = [a.knowing(_either(a, b)) for a, b in zip(carried, results, strict=True)]
        if is_settled:
            break
    test, _ = _region(lambda *xs: condition(*whole(xs)), carried)
    final = _results("while", part(initial), [test, step])
    return whole([x.knowing(known.facts) for x, known in zip(final, carried, strict=True)])


def repeat(count: int, initial: Sequence[Value], body: Body) -> list[Value]:
    """`body(i, *carried)` for `i` in `range(count)`."""
    start = [full((), 0, torch.int32), *initial]
    return loop(start, lambda i, *_: [i < count], lambda i, *rest: [i + 1, *body(i, *rest)])[1:]


@rule("while")
def while_(op: Call, *initial: Value) -> list[Value]:
    return loop(initial, lambda *xs: op.region(0, *xs), lambda *xs: op.region(1, *xs))


def _branch(op: Call, predicate: Value, if_true: Body, if_false: Body) -> list[Value]:
    """Two loops, of which one runs once. Inside a loop, LiteRT's own IF gives wrong results."""
    results = [full(x.type.shape, 0, held_as(attributes.dtype_of(x))) for x in op.op.results]
    for is_due, body in ((predicate, if_true), (~predicate, if_false)):
        _, *results = loop(
            [is_due, *results],
            lambda is_due, *_: [is_due],
            lambda is_due, *_, body=body: [~is_due, *body()],
        )
    return results


@rule("if")
def if_(op: Call, predicate: Value) -> list[Value]:
    if predicate.number is not None:
        return op.region(0 if predicate.number else 1)
    return _branch(op, predicate, lambda: op.region(0), lambda: op.region(1))


@rule("case")
def case(op: Call, index: Value) -> list[Value]:
    def onwards(first: int) -> list[Value]:
        if first == len(op.op.regions) - 1:
            return op.region(first)
        return _branch(op, index.eq(first), lambda: op.region(first), lambda: onwards(first + 1))

    return onwards(0)


def composite(op: Call, body: ir.Block, operands: Sequence[Value]) -> list[Value]:
    tame = [x.knowing(x.facts.with_finite_inputs()) for x in operands]
    region, _ = _region(lambda *arguments: op.run(body, arguments), tame)
    settings = {
        "name": op["name"],
        "composite_attributes": blocks.settings_of(op.op),
        "version": f"{blocks.version_of(op.op)} : i32",
    }
    results = _results("composite", operands, [region], **{k: str(v) for k, v in settings.items()})
    worst = max(x.facts.range for x in operands)
    is_activation = any(x.facts.is_activation for x in operands)
    has_product = any(kinds.of(inner) in PRODUCTS for inner in blocks.split(body)[0])
    known = Facts(
        Range.FINITE if has_product else worst, is_activation=is_activation or has_product
    )
    return [x.knowing(known) for x in results]
