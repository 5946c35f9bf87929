"""Writes results as Markdown."""

from collections import Counter

from operators.results import CRASH, DTYPES, NOT_COUNTED, PASS, REFUSED, WRONG


def totals(results):
    rows = ["| dtype | Counted | Pass | Share | Refused | Wrong | Crash |", "|---" * 7 + "|"]
    for dtype in DTYPES:
        counts = Counter(r.outcome for r in results if r.dtype == dtype)
        if counted := counts.total() - counts[NOT_COUNTED]:
            share = f"{counts[PASS] / counted:.1%}"
            cells = [counted, counts[PASS], share, *(counts[o] for o in (REFUSED, WRONG, CRASH))]
            rows.append(f"| {' | '.join(map(str, [dtype, *cells]))} |")
    return "\n".join(rows)
