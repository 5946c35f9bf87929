"""Finds the line of the user's that makes a change, by checking after each one."""

import contextlib
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lowering.capture.objects.snapshot import Cell, Record, is_same
from lowering.capture.objects.tables import ABSENT
from lowering.program.origin import is_user_file


def running() -> str:
    """Words for the model's line that is running, if one is."""
    for frame, line in traceback.walk_stack(None):
        if is_user_file(frame.f_code.co_filename):
            return f" at {frame.f_code.co_filename}:{line}"
        if frame.f_globals.get("__name__") == f"{__package__}.exports":
            break
    return ""


def running_exactly() -> str:
    """Words that differ for two operations on one line, and for two callers of it."""
    frames = [x for x, _ in traceback.walk_stack(None) if is_user_file(x.f_code.co_filename)]
    return " ".join(f"{x.f_code.co_name}:{x.f_lineno}:{x.f_lasti}" for x in frames)


def seeking(
    refusal: Any, records: Sequence[Record], others: Callable[[], list[str]]
) -> contextlib.AbstractContextManager[None]:
    """Raises a `Refusal` again with the line that changes its path, in a record or in `others`."""
    before = [(x, x.table.read()) for x in records if refusal.path.startswith(x.path)]

    def check(place: str) -> None:
        paths = others()
        for record, old in before:
            new = record.table.read()
            keys = (x for x in old | new if not is_same(old.get(x, ABSENT), new.get(x, ABSENT)))
            paths += [Cell(record, key).path for key in keys]
        ours = f"{refusal.path}."
        if any(ours.startswith(f"{x}.") or x.startswith(ours) for x in paths):
            raise refusal.at(place)

    return _after_each(check)


@contextlib.contextmanager
def _after_each(check: Callable[[str], None]) -> Iterator[None]:
    """Gives `check` the words for the line that has just run in this thread."""
    places: list[str] = []

    def step(frame: types.FrameType, event: str, _: Any) -> Any:
        if not is_user_file(frame.f_code.co_filename):
            return None
        if places and places[-1]:
            check(places[-1])
        if event == "call":
            places.append("")
        elif event == "line":
            places[-1] = f" at {frame.f_code.co_filename}:{frame.f_lineno}"
        elif event == "return":
            places.pop()
        return step

    previous = sys.gettrace()
    sys.settrace(step)
    try:
        yield
    finally:
        sys.settrace(previous)
