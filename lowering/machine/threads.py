"""How many threads a call may use."""

from lowering.errors import ArgumentError

_MAX_THREADS = 256  # kMaxThreads in runtime/ThreadPool.h.


def check_threads(threads: object) -> None:
    if threads is not None and not (type(threads) is int and 1 <= threads <= _MAX_THREADS):
        raise ArgumentError(
            f"threads: expected None or an integer from 1 to {_MAX_THREADS}, got {threads!r}"
        )
