"""The choices that a compilation is made with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lowering.backends.built_in import BuiltInBackend
from lowering.backends.cpu import CpuBackend
from lowering.backends.interface import Backend
from lowering.errors import ArgumentError
from lowering.schedules import Schedules

_MAX_THREADS = 256  # kMaxThreads in runtime/ThreadPool.h.


@dataclass(frozen=True)
class Options:
    preserve: Iterable[Any]
    backend: Backend = field(default_factory=CpuBackend)
    threads: int | None = None  # None is as many as the process may use.
    schedules: Schedules | None = None

    def __post_init__(self) -> None:
        check_threads(self.threads)
        is_tuned = self.threads is not None or self.schedules is not None
        if is_tuned and not isinstance(self.backend, BuiltInBackend):
            raise ArgumentError(
                f"threads and schedules do not apply to the target '{self.backend}'"
            )
        if self.threads is not None and not isinstance(self.backend, CpuBackend):
            raise ArgumentError(
                f"threads do not apply to the target '{self.backend}', whose schedules say how "
                "many each block has"
            )
        # Anything else is left for `export` to accept or refuse.
        if isinstance(self.preserve, list | Iterator):
            object.__setattr__(self, "preserve", tuple(self.preserve))


def check_threads(threads: object) -> None:
    if threads is not None and not (type(threads) is int and 1 <= threads <= _MAX_THREADS):
        raise ArgumentError(
            f"threads: expected None or an integer from 1 to {_MAX_THREADS}, got {threads!r}"
        )
