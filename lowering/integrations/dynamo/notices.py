"""Tells the user what stays in eager, once."""

import warnings

from torch import fx

from lowering.capture.gradients.ops import GRADIENTS
from lowering.program.origin import Origin, source_line

# Dynamo compiles the same lines again for new shapes and modes.
_reported: set[tuple[str, str]] = set()


def forget() -> None:
    _reported.clear()


def _name_of(node: fx.Node) -> str:
    return GRADIENTS[node.target].name if node.target in GRADIENTS else Origin.op_name(node)


class Notices:
    """The warnings of one graph: one for each op, however many times the graph calls it."""

    def __init__(self) -> None:
        self._subjects: set[str] = set()

    def stays_eager(self, node: fx.Node, reason: str, subject: str | None = None) -> None:
        subject = subject or _name_of(node)
        file, line = source_line(node)
        place = f" at {file}:{line}" if file else ""
        is_new = subject not in self._subjects and (subject, place) not in _reported
        self._subjects.add(subject)
        _reported.add((subject, place))
        if is_new:
            warnings.warn(f"lowering: {subject}{place} runs in eager: {reason}", stacklevel=1)
