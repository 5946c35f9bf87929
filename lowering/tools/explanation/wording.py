"""The phrases that the table and the page share."""

import os
from collections import Counter
from collections.abc import Mapping

from lowering.program.source_ops import CUSTOM_CALL
from lowering.tools.explanation.findings import ExplainedOp, Findings

_NO_KERNEL = "none"
_ONCE = "(once)"


def printable(text: str) -> str:
    """Spells out control characters, so that a name cannot steer a terminal or reorder a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def summary(findings: Findings) -> str:
    outcomes = Counter(op.outcome for op in findings.ops)
    parts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    text = _count(len(findings.ops), "op") + (f": {parts}." if parts else ".")
    if findings.backend_error is not None:
        return text
    kernels = {kernel for op in findings.ops for kernel in op.kernels or ()}
    return f"{text} They run in {_count(len(kernels), 'distinct kernel')}."


def source(op: ExplainedOp) -> str:
    return f"{os.path.basename(op.file)}:{op.line}" if op.file else ""


def result(op: ExplainedOp) -> list[str]:
    """What the op became and by which rule, as lines."""
    rule = op.rule.removeprefix("lowering.importer.")
    if op.outcome == "preserved" and op.rule != CUSTOM_CALL:
        return [f"as {op.composite}", f"body by {rule}"]
    if op.outcome == "recognised":
        whole = f"as {op.rule}" if op.part_of == op.node else f"as part of {op.part_of}"
        return [whole] if op.composite == op.rule else [whole, _after_export(op.composite)]
    lines = []
    if op.rule == CUSTOM_CALL:
        lines.append(f"as {CUSTOM_CALL}")
    elif op.rule:
        if op.into:
            lines.append(f"into {', '.join(op.into)}")
        elif op.stablehlo:
            lines.append(f"to {_tally(op.stablehlo)}")
        lines.append(f"by {rule}")
    if op.composite:
        lines.append(f"{'keeping' if op.composite in op.into else 'inside'} {op.composite}")
    return lines


def _after_export(composite: str | None) -> str:
    return f"and then became {composite}" if composite else "and then was inlined"


def kernels(op: ExplainedOp) -> list[str]:
    once = (f"{kernel} {_ONCE}" for kernel in op.prepare_kernels or ())
    return [*(op.kernels or ()), *once] or [_NO_KERNEL]


def reason_numbers(findings: Findings) -> dict[str, int]:
    """Equal layers share a reason, which the table then gives once."""
    reasons = (reason for op in findings.ops for reason in (*near_misses(op), *declines(op)))
    return {reason: number for number, reason in enumerate(dict.fromkeys(reasons), 1)}


def near_misses(op: ExplainedOp) -> list[str]:
    return [f"The ops here are {op.near_miss}."] if op.near_miss else []


def declines(op: ExplainedOp) -> list[str]:
    return [f"A faster kernel was declined: {reason}." for reason in op.declined]


def kernels_in_brief(op: ExplainedOp) -> str:
    """Several kernels go by their kinds alone, which their names start with."""
    if op.kernels and len(op.kernels) > 1:
        return ", ".join(kernel.partition("_")[0] for kernel in op.kernels)
    return kernels(op)[0]


def legend(findings: Findings) -> list[str]:
    """Explains the marks that the kernel column uses."""
    lines = []
    if any(op.prepare_kernels for op in findings.ops):
        lines.append(f"{_ONCE}: runs when the weights are prepared, and not in a call.")
    if findings.backend_error is None and any(kernels(op) == [_NO_KERNEL] for op in findings.ops):
        lines.append(
            f"{_NO_KERNEL}: no kernel holds the op. It is unused, moves no data, or was folded "
            "into a constant, a size or a neighbour's indexing."
        )
    return lines


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{count} {name}" for name, count in counts.items())


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
