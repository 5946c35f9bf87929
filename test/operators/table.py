"""Writes results as Markdown: the parts of the manual's page that follow its two marks."""

import re
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

from operators.results import CRASH, DTYPES, NOT_COUNTED, PASS, REFUSED, WRONG

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
_MARK = "<!-- `python test/operators --table` writes the rest of this page. -->\n"
_DYNAMIC_MARK = (
    "<!-- `python test/operators --dynamic --table` writes the rest of this section. -->\n"
)
_HEADINGS = {WRONG: "Wrong", CRASH: "Crashed", REFUSED: "Refused", NOT_COUNTED: "Not counted"}


def totals(results):
    rows = []
    for dtype in DTYPES:
        own = [result for result in results if result.dtype == dtype]
        counts = Counter(result.outcome for result in own)
        if counted := counts.total() - counts[NOT_COUNTED]:
            failed = (counts[outcome] for outcome in (REFUSED, WRONG, CRASH))
            tried = sum(result.samples for result in own)
            share = f"{counts[PASS] / counted:.1%}"
            rows.append([dtype, counted, counts[PASS], share, *failed, tried])
    columns = ["dtype", "Operators", "Pass", "Share", "Refused", "Wrong", "Crash", "Samples"]
    return _table(columns, rows)


def write(results):
    sections = {"Totals": totals(results)}
    for outcome, heading in _HEADINGS.items():
        if rows := _by_reason(results, outcome):
            sections[heading] = _table(["Operators", "Reason"], rows)
    passed = {result.operator for result in results if result.outcome == PASS}
    names = ", ".join(f"`{name}`" for name in sorted(passed))
    sections["Passing"] = f"In every dtype that is not listed above.\n\n{textwrap.fill(names, 120)}"
    text = "".join(f"\n## {heading}\n\n{body}\n" for heading, body in sections.items())
    PAGE.write_text(PAGE.read_text().partition(_MARK)[0] + _MARK + text)


def dynamic_totals(results):
    counted = [result for result in results if result.outcome != NOT_COUNTED]
    rows = []
    for smallest, label in ((2, "2 and more"), (1, "1 and more"), (0, "All, with 0")):
        counts = Counter(result.outcome if result.size >= smallest else PASS for result in counted)
        failed = (counts[outcome] for outcome in (REFUSED, WRONG, CRASH))
        share = f"{counts[PASS] / max(len(counted), 1):.1%}"
        rows.append([label, len(counted), counts[PASS], share, *failed])
    table = _table(["Sizes", "Operators", "Pass", "Share", "Refused", "Wrong", "Crash"], rows)
    return f"{table}\n\nThat is from {sum(result.samples for result in counted)} calls."


def write_dynamic(results):
    parts = [dynamic_totals(results)]
    for outcome, heading in _HEADINGS.items():
        if rows := _by_reason(results, outcome):
            parts.append(_table([heading, "Reason"], rows))
    before, mark, after = PAGE.read_text().partition(_DYNAMIC_MARK)
    text = "".join(f"\n{part}\n" for part in parts)
    PAGE.write_text(before + mark + text + after[after.index("\n## ") :])


def passing(dtype=None):
    """The operators that the page lists as passing in `dtype`, or else in all their dtypes."""
    exceptions, _, names = PAGE.read_text().partition(_MARK)[2].partition("## Passing")
    listed = re.findall(r"`(.+?)`(?: \((.+?)\))?", exceptions)
    failing = {name for name, its in listed if not (dtype and its) or dtype in its.split(", ")}
    return sorted({*re.findall("`(.+?)`", names)} - failing)


def _by_reason(results, outcome):
    """An operator's dtypes are spelt out unless the reason holds for them all."""
    dtype_counts = Counter(result.operator for result in results)
    reasons = defaultdict(lambda: defaultdict(list))
    for result in results:
        if result.outcome == outcome:
            reasons[result.detail][result.operator].append(result.dtype)

    def entry(name, dtypes):
        return f"`{name}`" + f" ({', '.join(dtypes)})" * (len(dtypes) < dtype_counts[name])

    return [
        [", ".join(entry(*item) for item in operators.items()), reason.replace("|", r"\|")]
        for reason, operators in reasons.items()
    ]


def _table(columns, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (columns, *rows)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:]])
