"""What export did with each op of the model."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["preserved", "decomposed", "lowered", "removed"]
CUSTOM_CALL = "stablehlo.custom_call"  # The `rule` of an op that has no body.


@dataclass(frozen=True)
class SourceOp:
    """One op of the `torch.export` graph, before any decomposition.

    An op inside a preserved module or function has its own outcome, and names the innermost such
    span as its `composite`. An op that became a custom call is preserved, with no composite.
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
