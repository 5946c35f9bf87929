"""Lays a graph out in rows from top to bottom, with edges that pass between the boxes.

Graphviz and the Sugiyama libraries are no match for a whole model, whose edges may pass hundreds of
rows: they did not finish a graph of 1,800 nodes that takes a second here.
"""

import itertools
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

BOX_WIDTH, BOX_HEIGHT = 172, 50
_ROW_GAP, _COLUMN_GAP, _MARGIN = 28, 14, 16
_SWEEPS = 4


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    path: str  # In SVG's path syntax.


@dataclass(frozen=True)
class Layout:
    width: int
    height: int
    corners: dict[str, tuple[int, int]]  # Each box's top left.
    edges: list[Edge]


@dataclass(eq=False)
class _Slot:
    """A box, or with no width the place where a value passes a row on its way to later readers."""

    width: int
    x: float = 0  # Of its centre.
    above: list["_Slot"] = field(default_factory=list)
    below: list["_Slot"] = field(default_factory=list)


def lay_out(reads: Mapping[str, Sequence[str]]) -> Layout:
    """`reads` gives the nodes that each node reads, and lists them before it."""
    row_of = _assign_rows(reads)
    slots = {(node, row): _Slot(BOX_WIDTH) for node, row in row_of.items()}
    for node, sources in reads.items():
        for source in sources:
            for row in range(row_of[source] + 1, row_of[node]):
                if (source, row) not in slots:
                    slots[source, row] = _Slot(0)
                    _link(slots[source, row - 1], slots[source, row])
            _link(slots[source, row_of[node] - 1], slots[node, row_of[node]])
    rows: list[list[_Slot]] = [[] for _ in range(max(row_of.values(), default=-1) + 1)]
    for (_, row), slot in slots.items():
        rows[row].append(slot)
    _arrange(rows)

    def path(source: str, target: str) -> str:
        passed = [slots[source, row].x for row in range(row_of[source], row_of[target])]
        return _path([*passed, slots[target, row_of[target]].x], row_of[source])

    return Layout(
        width=round(max((s.x + s.width / 2 for s in slots.values()), default=0)) + _MARGIN,
        height=_top(len(rows)),
        corners={
            node: (round(slots[node, row].x) - BOX_WIDTH // 2, _top(row))
            for node, row in row_of.items()
        },
        edges=[Edge(source, node, path(source, node)) for node in reads for source in reads[node]],
    )


def _assign_rows(reads: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Each node as low as its readers allow, so that side computations sit where they are used."""
    rows: dict[str, int] = {}
    for node, sources in reads.items():
        rows[node] = max((rows[source] + 1 for source in sources), default=0)
    first_reader: dict[str, int] = {}
    for node in reversed(list(reads)):
        if node in first_reader:
            rows[node] = first_reader[node] - 1
        for source in reads[node]:
            first_reader[source] = min(first_reader.get(source, rows[node]), rows[node])
    return rows


def _link(upper: _Slot, lower: _Slot) -> None:
    upper.below.append(lower)
    lower.above.append(upper)


def _arrange(rows: list[list[_Slot]]) -> None:
    for _ in range(_SWEEPS):
        for row in reversed(rows):
            _place(row, {slot: _centre(slot.below or [slot]) for slot in row})
        for row in rows:
            _place(row, {slot: _centre(slot.above or [slot]) for slot in row})
    left = min((slot.x - slot.width / 2 for row in rows for slot in row), default=0)
    for slot in itertools.chain(*rows):
        slot.x += _MARGIN - left


def _centre(slots: Sequence[_Slot]) -> float:
    # Boxes follow boxes where they can, so that long edges do not pull a chain apart.
    return statistics.fmean(slot.x for slot in [s for s in slots if s.width] or slots)


def _place(row: list[_Slot], wanted: Mapping[_Slot, float]) -> None:
    """Moves each slot as near its wanted place as it gets without overlap."""
    row.sort(key=wanted.__getitem__)
    steps = ((a.width + b.width) / 2 + _COLUMN_GAP for a, b in itertools.pairwise(row))
    offsets = dict(zip(row, itertools.accumulate(steps, initial=0), strict=False))

    def shift(run: list[_Slot]) -> float:
        # A line gives way to a box.
        weights = [1 + slot.width for slot in run]
        return statistics.fmean([wanted[slot] - offsets[slot] for slot in run], weights)

    # Slots that would overlap move together, as one run.
    runs: list[list[_Slot]] = []
    for slot in row:
        runs.append([slot])
        while len(runs) > 1 and shift(runs[-2]) > shift(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    for run in runs:
        start = shift(run)
        for slot in run:
            slot.x = start + offsets[slot]


def _top(row: int) -> int:
    return _MARGIN + row * (BOX_HEIGHT + _ROW_GAP)


def _path(centres: Sequence[float], first_row: int) -> str:
    """Straight past each row and curved between rows."""
    xs = [round(x) for x in centres]
    parts = [f"M{xs[0]} {_top(first_row) + BOX_HEIGHT}"]
    for row, (start, end) in enumerate(itertools.pairwise(xs), first_row + 1):
        if start != end:
            middle = _top(row) - _ROW_GAP // 2
            parts.append(
                f"V{_top(row) - _ROW_GAP}C{start} {middle} {end} {middle} {end} {_top(row)}"
            )
    return "".join([*parts, f"V{_top(first_row + len(xs) - 1)}"])
