"""Shows the pipeline's messages while a command runs."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager


class TimedLines(logging.Handler):
    def __init__(self, level: int) -> None:
        super().__init__(level)
        self.start = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        print(f"[{time.monotonic() - self.start:5.1f} s] {record.getMessage()}", file=sys.stderr)


@contextmanager
def logging_to(handler: logging.Handler) -> Iterator[None]:
    """From the handler's level up."""
    logger = logging.getLogger("lowering")
    previous_level = logger.level
    logger.setLevel(handler.level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
