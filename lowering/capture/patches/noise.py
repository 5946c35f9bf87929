"""Hides the warnings, logs and printed graphs of the tracing thread, and of no other."""

import contextlib
import logging
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from torch.export import _trace

from lowering.capture.patches.registry import Context, Stage, patch, replaced


class _InThisThread(threading.local):
    """Stands for a filter's pattern."""

    is_here = False

    def match(self, _message: str) -> bool:
        return self.is_here


@patch(Stage.ALWAYS)
@contextlib.contextmanager
def no_warnings() -> Iterator[None]:
    pattern = _InThisThread()
    entry = ("ignore", pattern, Warning, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    pattern.is_here = True
    try:
        yield
    finally:
        pattern.is_here = False
        # Another thread may have copied the list since, and may put the first one back.
        lists: Any = filters, warnings.filters
        for each in lists:
            with contextlib.suppress(ValueError):
                each.remove(entry)


@patch(Stage.ALWAYS)
@contextlib.contextmanager
def filters_left_alone() -> Iterator[None]:
    """Where torch hides a warning of its own, it changes the filters of every thread."""
    with (
        replaced(warnings.catch_warnings, "__enter__", lambda _, it: [] if it._record else None),
        replaced(warnings.catch_warnings, "__exit__", lambda *_: None),
        replaced(warnings, "_add_filter", lambda *_, **__: None),
    ):
        yield


@patch(Stage.ALWAYS)
def no_logs() -> Context:
    def is_enabled(original: Any, logger: logging.Logger, level: int) -> bool:
        return level > logging.ERROR and original(logger, level)

    return replaced(logging.Logger, "isEnabledFor", is_enabled)


@patch(Stage.ALWAYS)
def logging_left_unconfigured() -> Context:
    """torch-mlir logs to the root, whose new handler would void the user's `basicConfig`."""
    return replaced(logging, "basicConfig", lambda *_, **__: None)


@patch(Stage.ALWAYS)
def no_partial_graph() -> Context:
    """Export prints the graph that comes with an error."""

    def export(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except Exception as error:
            vars(error).pop("partial_fx_graph", None)
            raise

    return replaced(_trace, "_non_strict_export", export)
