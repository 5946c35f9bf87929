"""Warnings that point at the user's line, however deep in the package they arise."""

import inspect
import warnings


def warn(message: str) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] == "lowering":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
