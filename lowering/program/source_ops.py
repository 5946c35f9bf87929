"""What export did with each op of the model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["preserved", "recognised", "decomposed", "lowered", "removed"]
CUSTOM_CALL = "stablehlo.custom_call"  # The `rule` of an op that has no body.


@dataclass(frozen=True)
class SourceOp:
    """One op of the `torch.export` graph, before any decomposition.

    An op inside a preserved module or function has its own outcome, and names the innermost such
    span as its `composite`. An op that became a custom call is preserved, with no composite. An op
    that was recognised as a part of a larger one has that one's name as its `rule`.
    """

    node: str
    op: str
    module: str
    file: str
    line: int
    inputs: tuple[str, ...]  # The source nodes and graph inputs that it reads.
    outcome: Outcome
    composite: str | None = None
    into: tuple[str, ...] = ()  # The ATen ops that it was decomposed into.
    rule: str = ""  # The decomposition or import rule that did it.
    nodes: tuple[str, ...] = ()  # The names in the locations of its StableHLO ops.
    repeats: tuple[str, ...] = ()  # As "path@N", each module around it that ran N times before.
    part_of: str = ""  # The last of the nodes that were recognised together.
    near_miss: str = ""  # Why the ops around it were not recognised, though they look alike.


@dataclass(frozen=True)
class Recognition:
    """Ops that were recognised as the composite `name`, or that `miss` says why were not."""

    name: str
    nodes: tuple[str, ...]
    module: str
    file: str
    line: int
    miss: str | None = None


def recognitions(ops: Iterable[SourceOp]) -> list[Recognition]:
    found, parts = [], dict[str, tuple[str, ...]]()
    for op in ops:
        nodes = parts[op.part_of] = (*parts.get(op.part_of, ()), op.node) if op.part_of else ()
        if op.part_of == op.node:
            found.append(Recognition(op.rule, nodes, op.module, op.file, op.line))
        if op.near_miss:
            found.append(Recognition("", (op.node,), op.module, op.file, op.line, op.near_miss))
    return found
