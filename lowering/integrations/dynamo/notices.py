"""Tells the user what stays in eager, once."""

import re
import warnings

from torch import fx

from lowering.program.origin import is_user_file

_FRAME = re.compile(r'^ *File "(.+)", line (\d+), in ', re.MULTILINE)

# Dynamo compiles the same lines again for new shapes and modes.
_reported: set[tuple[str, str]] = set()


def forget() -> None:
    _reported.clear()


class Notices:
    """The warnings of one graph: one for each op, however many times the graph calls it."""

    def __init__(self) -> None:
        self._subjects: set[str] = set()

    def stays_eager(self, node: fx.Node, subject: str, reason: str) -> None:
        place = _place(node)
        is_new = subject not in self._subjects and (subject, place) not in _reported
        self._subjects.add(subject)
        _reported.add((subject, place))
        if is_new:
            warnings.warn(f"lowering: {subject}{place} runs in eager: {reason}", stacklevel=1)


def _place(node: fx.Node) -> str:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    frames = [frame for frame in frames if is_user_file(frame[0])] or frames
    return f" at {frames[-1][0]}:{frames[-1][1]}" if frames else ""
