"""The exceptions that the package raises."""

# The end of the message of a run-time check that is reported as a `MemoryError`.
TOO_LARGE = "cannot allocate memory for 2**31 elements along one dimension, or 2**48 in all"


class Error(Exception):
    """Base class of every failure that `lowering` reports, but for a call's `MemoryError`."""


class ExportError(Error):
    """The model cannot be captured, needs `.eval()`, or has state that cannot be kept."""


class UnsupportedError(Error):
    """Ops or types cannot be lowered, or code cannot run on this machine. Ops are named by line."""

    # Each refused op of the `torch.export` graph, as (node name, op name, reason).
    ops: tuple[tuple[str, str, str], ...] = ()


class ArgumentError(Error, ValueError):
    """An argument, an option or a weight is wrong. This is also a `ValueError`."""


class CheckError(Error):
    """A check in compiled code failed, such as an index out of bounds. The next call works."""


class FormatError(Error):
    """A saved program, artifact or schedule file is damaged, too new, or built for another CPU."""


class ToolError(Error):
    """A native tool is missing or failed. A crash names a reproducer and the command to run it."""


def cannot_compile(*problems: str) -> UnsupportedError:
    return UnsupportedError("\n  ".join(["the program cannot be compiled:", *problems]))
