"""The findings as plain text."""

import itertools
import textwrap

from lowering.tools.explanation import wording
from lowering.tools.explanation.findings import ExplainedOp, Findings

_RESULT_WIDTH = 48


def render_table(findings: Findings) -> str:
    headings = ["Node", "Op", "Where", "Outcome", "Result", "Kernel"]
    if findings.backend_error is not None:
        headings.pop()
    rows, numbers = [tuple(headings)], wording.reason_numbers(findings)
    for op in findings.ops:
        rows += itertools.zip_longest(*_cells(op, numbers)[: len(headings)], fillvalue="")
    rows = [tuple(map(wording.printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]

    footer = [wording.summary(findings), *wording.legend(findings)]
    footer += [f"[{number}] {why}" for why, number in numbers.items()]
    footer += [f"Note: {note}" for note in findings.notes]
    if findings.backend_error is not None:
        footer += f"Kernels are not shown, because {findings.backend_error}".split("\n")
    return "\n".join([*lines, "", *map(wording.printable, footer)])


def _cells(op: ExplainedOp, numbers: dict[str, int]) -> list[list[str]]:
    """The lines of each column."""
    result = [
        part
        for line in wording.result(op)
        for part in textwrap.wrap(
            line, _RESULT_WIDTH, subsequent_indent="  ", break_long_words=False
        )
    ]
    result += [f"near miss [{numbers[why]}]" for why in wording.near_misses(op)]
    where = [text for text in (op.module, wording.source(op)) if text]
    kernels = [
        *wording.kernels(op),
        *(f"declined [{numbers[why]}]" for why in wording.declines(op)),
    ]
    return [[op.node], [op.op], where, [op.outcome], result, kernels]
