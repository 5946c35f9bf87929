"""Loops, branches, tuples, tokens, and the ops that only mark or check."""

import contextlib
from collections.abc import Sequence

import torch
from torch_mlir import ir

from lowering.foreign import values
from lowering.foreign.table import Op, translates
from lowering.foreign.values import Value
from lowering.stablehlo import attributes, blocks, control, sizes
from lowering.stablehlo.registry import Refusal
from lowering.stablehlo.tensor import Tensor

_JAX_DETAILS = " Obtained dimension variables"


class _Varies(Exception):
    """A loop's body changes a size that was taken to stay."""


@translates("while")
def loop(op: Op, *operands: Value) -> list[Value]:
    _use_invariants_directly(op.operation)
    question, body = op.block(0), op.block(1)
    moving = [
        i for i, x in enumerate(blocks.split(body)[1].operands) if x != op.operation.operands[i]
    ]
    initial = values.leaves([operands[i] for i in moving])
    varying: dict[int, set[int]] = {}

    def whole(tensors: Sequence[Tensor]) -> list[Value]:
        moved = dict(
            zip(moving, values.rebuilt([operands[i] for i in moving], tensors), strict=True)
        )
        return [moved.get(i, x) for i, x in enumerate(operands)]

    def step(*tensors: Tensor) -> list[Tensor]:
        returned = op.translator.run(body, whole(tensors))
        after = values.leaves([returned[i] for i in moving])
        before = {position: set(axes) for position, axes in varying.items()}
        for position, (old, new) in enumerate(zip(tensors, after, strict=True)):
            for axis in range(old.rank):
                if old.shape[axis] != new.shape[axis]:
                    varying.setdefault(position, set()).add(axis)
        if varying != before:
            raise _Varies
        return after

    if not initial:
        (goes_on,) = op.translator.run(question, operands)
        op.builder.check(~goes_on, f"{op.builder.subject}: it changes nothing, and never ends")
        return list(operands)
    while True:
        with contextlib.suppress(_Varies):
            return whole(
                control.while_loop(
                    initial, lambda *x: op.translator.run(question, whole(x))[0], step, varying
                )
            )


def _use_invariants_directly(loop: ir.Operation) -> None:
    """What a loop hands on unchanged stays a known size, or a weight that is packed once."""
    question, body = (region.blocks[0] for region in loop.regions)
    returned = blocks.split(body)[1].operands
    for position, operand in enumerate(loop.operands):
        if returned[position] == body.arguments[position]:
            for value in (question.arguments, body.arguments, loop.results):
                value[position].replace_all_uses_with(operand)


def _branch(op: Op, chosen: Tensor, first: int, last: int) -> list[Value]:
    """Runs the region that `chosen` names, by halving the range."""
    if first == last:
        return op.translator.run(op.block(first), [])
    middle, forms = (first + last) // 2, []

    def side(low: int, high: int) -> list[Tensor]:
        forms.append(_branch(op, chosen, low, high))
        return values.leaves(forms[-1])

    is_first = chosen if op.kind == "if" else chosen <= middle
    tensors = control.branch(is_first, lambda: side(first, middle), lambda: side(middle + 1, last))
    return list(values.rebuilt(forms[0], tensors))


@translates("if case")
def branches(op: Op, chosen: Tensor) -> list[Value]:
    # As an unsigned number, a negative one takes the last branch too.
    chosen = chosen if op.kind == "if" else chosen.bitcast(torch.uint32)
    return _branch(op, chosen, 0, len(op.operation.regions) - 1)


@translates("composite")
def composite(op: Op, *operands: Tensor) -> list[Tensor]:
    op.translator.translation.write_body(blocks.callee(op.operation))
    types, given = list(op.operation.results.types), dict(op.operation.attributes)
    results = op.builder.create(op.operation.name, operands, types, **given).results
    return [Tensor(op.builder, x, tuple(x.type.shape), attributes.dtype_of(x)) for x in results]


@translates("tuple", on_scalars=True)
def pack(op: Op, *parts: Value) -> Value:
    return parts


@translates("get_tuple_element", on_scalars=True)
def unpack(op: Op, parts: Value) -> Value:
    return parts[op["index"].value]


@translates("after_all")
def token(op: Op, *_: Value) -> Value:
    return ()


@translates("partition_id replica_id", note="Always 0.")
def device_number(op: Op) -> Tensor:
    return op.builder.tensor(0, torch.uint32)


@translates("optimization_barrier")
def barrier(op: Op, *operands: Value) -> list[Value]:
    return list(values.each(lambda x: x.apply("optimization_barrier"), operands))


@translates("@Sharding", on_scalars=True)
def hint(op: Op, *operands: Value) -> list[Value]:
    if [x.type for x in op.operation.operands] != list(op.operation.results.types):
        raise Refusal("its results must have the types of its operands")
    return list(operands)


@translates("@shape_assertion")
def assertion(op: Op, *operands: Tensor) -> list[Value]:
    message = op.get("error_message", "it fails").partition(_JAX_DETAILS)[0]
    for position in range(1, len(operands)):
        if (blank := f"{{{position - 1}}}") in message:
            number = op.numbers(position)
            known = str(number) if sizes.is_static([number]) else "?"
            message = message.replace(f" (= {blank})", f" (= {known})" * (known != "?"))
            message = message.replace(f" {blank}", f" {known}" * (known != "?"))
    op.builder.subject = "the module's assertion fails"
    op.require(op.numbers(0), message)
    return []
