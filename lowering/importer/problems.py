"""Words the one error that lists everything that cannot be lowered."""

from typing import Any

import torch
from torch import fx

from lowering.capture.decompositions.random import DRAW
from lowering.errors import UnsupportedError
from lowering.program.origin import Origin, Problem
from lowering.stablehlo.attributes import ELEMENT_TYPES
from lowering.stablehlo.registry import Refusal

_OUTSIDE = "compute it outside the exported model"


def without_rule(node: fx.Node) -> Refusal:
    """Why an op has no rule, as exactly as its kind tells."""
    target: Any = node.target
    if Origin.op_name(node).startswith("higher_order.auto_functionalized"):
        return Refusal(
            "it writes to an argument and has no body that can be lowered",
            "give it one with lowering.Preserve(op, body=...)",
        )
    if isinstance(target, torch._ops.HigherOrderOperator):
        return Refusal(
            "no rule lowers this higher-order op",
            "use torch.cond, torch.while_loop, scan, map or lowering.loop_for",
        )
    tags = getattr(target, "tags", ())
    if target is DRAW:
        return Refusal("it is random, and inside a loop", "draw for all iterations before the loop")
    if torch.Tag.nondeterministic_seeded in tags:
        return Refusal("it is random", "draw the numbers outside the model and pass them in")
    return Refusal("no rule lowers this op", f"write it with other ops, or {_OUTSIDE}")


def check_type(fake: Any) -> None:
    if not isinstance(fake, torch.Tensor):
        return
    if fake.dtype.to_real() not in ELEMENT_TYPES:
        raise Refusal(f"{fake.dtype} is not supported", "convert it to float32 or int64")
    if fake.layout != torch.strided:
        raise Refusal(f"{fake.layout} tensors are not supported", "call .to_dense() first")


def describe(node: fx.Node, refusal: Refusal) -> Problem:
    origin = Origin.of(node)
    name = f"argument '{origin.node}'" if node.op == "placeholder" else Origin.op_name(node)
    if origin.op and origin.op != name:
        name = f"{origin.op} (through {name})"
    text = f"{name}{origin.place}: {refusal.reason}; {refusal.way_out or _OUTSIDE}"
    return Problem(origin, refusal.reason, text)


def report(problems: list[Problem]) -> UnsupportedError:
    distinct = list(dict.fromkeys(problem.text for problem in problems))
    heading = f"cannot lower {len(distinct)} op{'s' * (len(distinct) != 1)}:"
    error = UnsupportedError("\n  ".join([heading, *distinct]))
    refused = ((p.origin.node, p.origin.op, p.reason) for p in problems if p.origin.op)
    error.ops = tuple(dict.fromkeys(refused))
    return error
