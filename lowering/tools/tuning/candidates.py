"""The schedules that are one step from a given one, the likeliest to win first."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from lowering.machine.manifest import Kernel
from lowering.machine.schedules import FUSION_FIELDS

Fields = Mapping[str, Any]

_MOST_ROWS, _MOST_LANES, _MOST_PREFETCHED = 12, 64, 64
_SHORT_TASK = 6
_AMX_DOT, _AMX_SIDE = 32, 16


def neighbours(kernel: Kernel, schedule: Fields) -> Iterator[Fields]:
    """Each is the fields to change. The compiler refuses the few that are illegal."""
    steps = {
        "tiles": _of_tiles,
        "winograd": _of_winograd,
        "rows": _of_rows,
        "loops": _of_loops,
        "transpose": _of_transpose,
    }[schedule["algorithm"]]
    apart = [{name: 1 - schedule[name]} for name in FUSION_FIELDS if name in schedule]
    near = steps(kernel, schedule)
    for change in itertools.chain(itertools.islice(near, 2), apart, near):
        if any(schedule.get(name) != value for name, value in change.items()):
            yield change


def _scaled(value: int, most: int = 2**20) -> list[int]:
    return [new for new in (value * 2, value // 2, value * 4, value // 4) if 1 <= new <= most]


def _of_tiles(kernel: Kernel, schedule: Fields) -> Iterator[Fields]:
    rows, vectors, per_task = schedule["rows"], schedule["vectors"], schedule["tiles_per_task"]
    tasks = [{"tiles_per_task": count} for count in _scaled(per_task)]
    yield from tasks[:2]
    if per_task > 4 * _SHORT_TASK:  # Nearer steps would not show what this one gains.
        yield {"tiles_per_task": _SHORT_TASK}
    if not kernel.name.startswith("attention"):
        yield {"order": [0, 2, 1] if schedule["order"] == [0, 1, 2] else [0, 1, 2]}
    # Other shapes that fill as many registers, with tasks of as many rows.
    shapes = [(rows * vectors // width, width) for width in (2, 3, 1, 4)]
    shapes += [(rows - 1, vectors), (rows + 1, vectors)]
    shapes = [(h, w) for h, w in shapes if 1 <= h <= _MOST_ROWS and h * w <= 32]
    if schedule["dot"] == _AMX_DOT:
        shapes = [(_AMX_SIDE, 2), (2 * _AMX_SIDE, 2), (2 * _AMX_SIDE, 4)]
    for height, width in shapes:
        if (height, width) != (rows, vectors):
            count = max(round(per_task * rows / height), 1)
            yield {"rows": height, "vectors": width, "tiles_per_task": count}
    for prefetch in (0, *_scaled(schedule["prefetch"] or 1, _MOST_PREFETCHED)[:2]):
        yield {"prefetch": prefetch}
    yield from ({"unroll": unroll} for unroll in _scaled(schedule["unroll"], 16)[:2])
    yield from tasks[2:]
    if schedule["streams"] > 1:
        yield from ({"streams": streams} for streams in _scaled(schedule["streams"], 8)[:2])
    if 1 < schedule["dot"] < _AMX_DOT:
        yield {"dot": schedule["dot"] // 2}
    # With few rows, packing can cost more than it saves.
    if "matmul" in kernel.name and per_task == 1:
        yield {"algorithm": "loops"}
    if schedule["algorithm"] == "tiles" and kernel.name.startswith("conv3x3"):
        yield {"algorithm": "winograd"}


def _of_winograd(kernel: Kernel, schedule: Fields) -> Iterator[Fields]:
    yield from ({"patch": patch} for patch in (2, 4))
    yield {"algorithm": "tiles"}
    yield from _of_tiles(kernel, schedule)


def _of_transpose(_: Kernel, schedule: Fields) -> Iterator[Fields]:
    height, width = schedule["tile"]
    tiles = [[h, width] for h in _scaled(height)] + [[height, w] for w in _scaled(width)]
    yield from ({"tile": tile} for tile in tiles if min(tile) >= schedule["lanes"])
    yield {"algorithm": "loops"}


def _of_rows(_: Kernel, schedule: Fields) -> Iterator[Fields]:
    yield from ({"rows_per_task": count} for count in _scaled(schedule["rows_per_task"]))
    yield from ({"lanes": lanes} for lanes in _scaled(schedule["lanes"], _MOST_LANES)[:2])


def _of_loops(_: Kernel, schedule: Fields) -> Iterator[Fields]:
    tile, lanes, order = schedule["tile"], schedule["lanes"], schedule["order"]

    def with_size(dim: int, size: int, lanes: int = lanes) -> list[int]:
        *outer, last = [size if i == dim else old for i, old in enumerate(tile)]
        return [*outer, -(-last // lanes) * lanes]

    # A task's size is set by the innermost dimension that it does not take whole.
    divided = [dim for dim, size in enumerate(tile) if size][-1:]
    for dim in divided:
        yield from ({"tile": with_size(dim, size)} for size in _scaled(tile[dim]))
    if tile[-1] and any(tile[:-1]):
        yield {"tile": [*tile[:-1], 0]}
    if lanes > 1:
        for width in _scaled(lanes, _MOST_LANES)[:2]:
            yield {"lanes": width, "tile": with_size(len(tile) - 1, tile[-1], width)}
    if schedule["rows"] > 1:
        yield from ({"rows": rows} for rows in (schedule["rows"] // 2, schedule["rows"] + 1))
    if schedule["reduction_lanes"] > 1:
        yield from (
            {"reduction_lanes": n} for n in _scaled(schedule["reduction_lanes"], _MOST_LANES)[:2]
        )
    for position in reversed(range(len(order) - 1)):
        yield {
            "order": [
                *order[:position],
                order[position + 1],
                order[position],
                *order[position + 2 :],
            ]
        }
