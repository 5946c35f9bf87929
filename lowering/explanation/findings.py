"""Joins what export recorded about each op with the kernels that the back end put it in."""

from collections import Counter, defaultdict
from dataclasses import asdict, dataclass

from lowering.errors import ToolError, UnsupportedError
from lowering.explanation.locations import KernelCall, read_kernel_calls, read_stablehlo
from lowering.report import SourceOp
from lowering.stages import Compilation


@dataclass(frozen=True, kw_only=True)
class ExplainedOp(SourceOp):
    stablehlo: dict[str, int]  # How many ops of each kind it became.
    kernels: tuple[str, ...] | None  # Those that every call runs. None if they are not known.
    prepare_kernels: tuple[str, ...] | None  # Those that run once, on the weights.


@dataclass(frozen=True)
class Findings:
    inputs: dict[str, str]  # The type of each, under the name that ops read it by.
    ops: list[ExplainedOp]
    notes: tuple[str, ...]
    backend_error: str | None  # Why the kernels are not known.


def gather(compilation: Compilation) -> Findings:
    program = compilation.program()
    arguments, counts = read_stablehlo(str(program))
    calls: list[KernelCall] = []
    error = None
    try:
        calls = read_kernel_calls(compilation.text("scheduled"))
    except (ToolError, UnsupportedError) as refusal:
        error = str(refusal)
    positions = defaultdict(list)
    for position, call in enumerate(calls):
        for mark in call.marks:
            positions[mark.node].append((position, mark.caller))

    def kernels(op: SourceOp, function: str) -> tuple[str, ...] | None:
        named = [entry for node in op.nodes for entry in positions[node]]
        own = [entry for entry in named if f"{op.module}.".startswith(f"{entry[1]}.")]
        found = [calls[position] for position, _ in sorted(own or named)]
        names = dict.fromkeys(call.kernel for call in found if call.function == function)
        return tuple(names) if error is None else None

    ops = [
        ExplainedOp(
            **asdict(op),
            stablehlo=dict(sum((counts[node] for node in op.nodes), Counter())),
            kernels=kernels(op, "main"),
            prepare_kernels=kernels(op, "prepare"),
        )
        for op in program._source_ops
    ]
    inputs = zip(arguments[len(program.weights) :], program._signature.inputs, strict=True)
    return Findings({name: str(spec) for name, spec in inputs}, ops, program._notes, error)
