"""Joins what export recorded about each op with the kernels that the back end put it in."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from lowering.errors import ToolError, UnsupportedError
from lowering.pipeline.stages import Compilation
from lowering.program.source_ops import SourceOp
from lowering.tools.explanation.locations import (
    Decline,
    KernelCall,
    Scheduled,
    read_scheduled,
    read_stablehlo,
)


@dataclass(frozen=True, kw_only=True)
class ExplainedOp(SourceOp):
    stablehlo: dict[str, int]  # How many ops of each kind it became.
    kernels: tuple[str, ...] | None  # Those that every call runs. None if they are not known.
    prepare_kernels: tuple[str, ...] | None  # Those that run once, on the weights.
    declined: tuple[str, ...]  # Why it did not get a faster kernel.


@dataclass(frozen=True)
class Findings:
    inputs: dict[str, str]  # The type of each, under the name that ops read it by.
    ops: list[ExplainedOp]
    notes: tuple[str, ...]
    backend_error: str | None  # Why the kernels are not known.


def calls_by_node(
    ops: Sequence[SourceOp], calls: Sequence[KernelCall | Decline]
) -> dict[str, list[int]]:
    """For each op, the positions of the calls that hold it, or of the declines that name it."""
    marked = defaultdict(list)
    for position, call in enumerate(calls):
        for mark in call.marks:
            marked[mark.node].append((position, mark))
    positions = {}
    for op in ops:
        named = [entry for node in op.nodes for entry in marked[node]]
        own = [entry for entry in named if entry[1].is_in(op.module)]
        positions[op.node] = sorted(position for position, _ in own or named)
    return positions


def gather(compilation: Compilation) -> Findings:
    program = compilation.program()
    arguments, counts = read_stablehlo(str(program))
    scheduled, error = Scheduled([], []), None
    try:
        if program.made_for:
            raise UnsupportedError(f"the target '{program.made_for}' chooses its own")
        scheduled = read_scheduled(compilation.text("scheduled"))
    except (ToolError, UnsupportedError) as refusal:
        error = str(refusal)
    calls = calls_by_node(program.source_ops, scheduled.calls)
    declines = calls_by_node(program.source_ops, scheduled.declines)

    def kernels(op: SourceOp, function: str) -> tuple[str, ...] | None:
        found = [scheduled.calls[position] for position in calls[op.node]]
        names = dict.fromkeys(call.kernel for call in found if call.function == function)
        return tuple(names) if error is None else None

    ops = [
        ExplainedOp(
            **asdict(op),
            stablehlo=dict(sum((counts[node] for node in op.nodes), Counter())),
            kernels=kernels(op, "main"),
            prepare_kernels=kernels(op, "prepare"),
            declined=tuple(
                dict.fromkeys(scheduled.declines[at].reason for at in declines[op.node])
            ),
        )
        for op in program.source_ops
    ]
    inputs = zip(arguments[len(program.weights) :], program.signature.inputs, strict=True)
    return Findings({name: str(spec) for name, spec in inputs}, ops, tuple(program.notes), error)
