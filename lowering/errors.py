"""The exceptions that the package raises."""

# The end of the message of a run-time check that is reported as a `MemoryError`.
TOO_LARGE = "cannot allocate memory for 2**31 elements along one dimension, or 2**48 in all"


class Error(Exception):
    """Base class of every failure that `lowering` reports."""


class ExportError(Error):
    """The model could not be captured, or is in a state that cannot be exported."""


class UnsupportedError(Error):
    """The program holds ops or types that cannot be lowered."""

    # Each refused op of the `torch.export` graph, as (node name, op name, reason).
    ops: tuple[tuple[str, str, str], ...] = ()


class ArgumentError(Error, ValueError):
    """An argument does not fit what the function or the compiled model expects."""


class CheckError(Error):
    """A run-time check in compiled code failed, such as an index out of bounds."""


class FormatError(Error):
    """A saved program or artifact cannot be opened."""


class ToolError(Error):
    """A native tool is missing, failed or crashed."""
