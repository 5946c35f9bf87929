"""The `lowering` command."""

import logging
import os
import signal
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lowering.cli.parser import parse_arguments
from lowering.cli.streams import through_files
from lowering.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    try:
        has_a_bar = arguments.command == "generate"
        with _progress_on_stderr(not (arguments.quiet or has_a_bar)), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            # Imported late, so that help and usage errors do not wait for torch.
            from lowering.cli import commands

            command = getattr(commands, arguments.command.replace("-", "_"))
            with through_files(arguments):
                status: int | None = command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would fail again when it flushes the stream at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (Error, OSError, MemoryError, ModuleNotFoundError) as error:
        print(f"lowering: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("lowering: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return status or 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"lowering: warning: {message}", file=sys.stderr)


class _Progress(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        print(f"[{time.monotonic() - self.start:5.1f} s] {record.getMessage()}", file=sys.stderr)


@contextmanager
def _progress_on_stderr(is_wanted: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("lowering"), _Progress()
    previous_level = logger.level
    logger.setLevel(logging.INFO if is_wanted else logging.WARNING)
    handler.setLevel(logger.level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
