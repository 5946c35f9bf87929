"""The `lowering` command."""

import logging
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from lowering.cli.parser import parse_arguments
from lowering.cli.progress import TimedLines, logging_to
from lowering.cli.streams import through_files
from lowering.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse_arguments(argv)
    try:
        has_a_bar = arguments.command == "generate"
        level = logging.WARNING if arguments.quiet or has_a_bar else logging.INFO
        with logging_to(TimedLines(level)), warnings.catch_warnings():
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
