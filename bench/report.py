"""Writes contests as Markdown tables, and as a chart."""

import statistics
from collections.abc import Callable, Sequence
from pathlib import Path

from bench import workloads
from bench.contest import Contest, Entry
from bench.engines import ENGINES, INLINED, OURS, PEERS, Saved

_COLOURS = {
    OURS: "#d1495b",
    "eager": "#c3c7cb",
    "inductor": "#edae49",
    "onnxruntime": "#30638e",
    "openvino": "#5fb0b7",
}


def times_header(engines: Sequence[str]) -> str:
    columns = ["Workload", *(f"{ENGINES[engine].title}, ms" for engine in engines)]
    columns += ["Ours / fastest peer", "Our error", "Our share"]
    return _header(columns + ["Ours / inlined"] * (INLINED in engines))


def times_row(contest: Contest, engines: Sequence[str]) -> str:
    cells = _cells(contest, engines, lambda entry: f"{entry.median:.3g}")
    if ours := contest.entries.get(OURS):
        cells += [_ratio(contest, contest.fastest_peer), f"{ours.error:.1e}"]
        cells += [contest.work.share(ours.median)]
        cells += [_ratio(contest, INLINED)] * (INLINED in engines)
    return _row(cells)


def means(contests: Sequence[Contest]) -> str:
    lines = []
    groups = {
        "Models": workloads.MODELS,
        "Single ops": workloads.OPS,
        "Other models": workloads.OTHER_MODELS,
    }
    for contest in contests:
        if precision := workloads.split(contest.name)[1]:
            groups.setdefault(precision, []).append(contest.name)
    for kind, names in groups.items():
        ratios = [
            statistics.median(contest.ratios(OURS, contest.fastest_peer))
            for contest in contests
            if contest.name in names and contest.fastest_peer and OURS in contest.entries
        ]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            lines.append(f"{kind}: geometric mean {mean:.2f}, highest {max(ratios):.2f}")
    return "\n".join(lines)


def errors(contests: Sequence[Contest], engines: Sequence[str]) -> str:
    """For contests in low precision: RMS errors against the float32 model."""
    others = [engine for engine in engines if engine != "eager"]
    columns = [f"{ENGINES[engine].title}, error" for engine in (*others, "eager")]
    rows = [
        [*_cells(contest, others, lambda entry: f"{entry.error:.2e}"), f"{contest.eager_error:.2e}"]
        for contest in contests
    ]
    return "\n".join([_header(["Workload", *columns]), *map(_row, rows)])


def remarks(contests: Sequence[Contest]) -> str:
    found = (entry.remark for contest in contests for entry in contest.entries.values())
    return "\n".join(dict.fromkeys(filter(None, found)))


def costs(contests: Sequence[Contest], engines: Sequence[str]) -> str:
    """Compile times and peak memory."""
    compilers = [engine for engine in engines if engine != "eager"]
    saved = [engine for engine in engines if isinstance(ENGINES[engine], Saved)]
    columns = [f"{ENGINES[engine].title}, s" for engine in compilers]
    columns += [f"{ENGINES[engine].title}, MiB" for engine in saved]
    rows = [
        _cells(contest, compilers, lambda entry: f"{entry.compile_seconds:.1f}")
        + _cells(contest, saved, lambda entry: f"{entry.megabytes:.0f}")[1:]
        for contest in contests
    ]
    return "\n".join([_header(["Workload", *columns]), *map(_row, rows)])


def draw(contests: Sequence[Contest], path: Path) -> None:
    """Each engine's speed, where the fastest peer's is 1."""
    import matplotlib
    from matplotlib.figure import Figure

    contests = [contest for contest in contests if contest.fastest_peer]
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    axes = figure.subplots()
    engines = [e for e in (OURS, *PEERS) if any(e in contest.entries for contest in contests)]
    width = 1 / (len(engines) + 1)
    for number, engine in enumerate(engines):
        offset = (number - (len(engines) - 1) / 2) * width
        speeds = {
            place + offset: 1 / statistics.median(contest.ratios(engine, contest.fastest_peer))
            for place, contest in enumerate(contests)
            if engine in contest.entries
        }
        title = ENGINES[engine].title
        axes.bar(speeds.keys(), speeds.values(), width, label=title, color=_COLOURS[engine])
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(contests)), [c.name for c in contests], rotation=25, ha="right")
    axes.set_ylabel("Speed over the fastest peer's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(engines), frameon=False)
    # Text stays text, and equal figures give equal files.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lowering"}):
        figure.savefig(path, metadata={"Date": None})


def _ratio(contest: Contest, other: str | None) -> str:
    if other not in contest.entries:
        return ""
    ratios = contest.ratios(OURS, other)
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def _cells(contest: Contest, engines: Sequence[str], show: Callable[[Entry], str]) -> list[str]:
    entries = map(contest.entries.get, engines)
    return [f"`{contest.name}`", *(show(entry) if entry else "failed" for entry in entries)]


def _header(columns: Sequence[str]) -> str:
    return f"{_row(columns)}\n|---{'|--:' * (len(columns) - 1)}|"


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
