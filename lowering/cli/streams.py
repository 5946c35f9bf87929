"""Lets `-` stand for a standard stream in the options that name a file of data."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

from lowering.errors import ArgumentError

_READ = {
    "compile": ["schedules"],
    "extract": ["record_from"],
    "run": ["inputs", "schedules"],
    "tune": ["inputs", "schedules"],
    "verify": ["inputs", "schedules"],
}
_WRITTEN = {
    "compile": ["save_schedules"],
    "extract": ["test"],
    "run": ["output", "trace"],
    "tune": ["output"],
}


@contextmanager
def through_files(arguments: Namespace) -> Iterator[None]:
    """Puts a file in the stream's place. While one is bound for standard output, what the command
    prints goes to standard error."""
    read, written = (_dashed(arguments, table) for table in (_READ, _WRITTEN))
    if len(read) + (getattr(arguments, "model", None) == "-") > 1 or len(written) > 1:
        raise ArgumentError("only one argument can be '-' for each stream; name a file instead")
    if not (read or written):
        yield
        return
    with tempfile.TemporaryDirectory(prefix="lowering-") as folder:
        source, result = Path(folder, "stdin"), Path(folder, "stdout.mlir")
        for option in read:
            source.write_bytes(sys.stdin.buffer.read())
            _substitute(arguments, option, source)
        for option in written:
            _substitute(arguments, option, result)
        with redirect_stdout(sys.stderr if written else sys.stdout):
            yield
        if result.exists():
            with result.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)


def _dashed(arguments: Namespace, table: dict[str, list[str]]) -> list[str]:
    given = {
        option: getattr(arguments, option, None) for option in table.get(arguments.command, [])
    }
    return [
        option
        for option, value in given.items()
        for each in (value if isinstance(value, list) else [value])
        if str(each) == "-"
    ]


def _substitute(arguments: Namespace, option: str, path: Path) -> None:
    value = getattr(arguments, option)
    if isinstance(value, list):
        setattr(arguments, option, [path if str(each) == "-" else each for each in value])
    else:
        setattr(arguments, option, type(value)(path))
