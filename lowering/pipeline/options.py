"""The choices that a compilation is made with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lowering.backends.interface import BackendCore
from lowering.backends.native import NativeBackend, is_for_gpu, plain_backend
from lowering.errors import ArgumentError
from lowering.machine.schedules import Schedules
from lowering.machine.threads import check_threads
from lowering.program.preserve import DEFAULT_PRESERVE


@dataclass(frozen=True)
class Options:
    preserve: Iterable[Any] = DEFAULT_PRESERVE
    backend: BackendCore = field(default_factory=plain_backend)
    threads: int | None = None  # None is as many as the process may use.
    schedules: Schedules | None = None

    def __post_init__(self) -> None:
        check_threads(self.threads)
        is_tuned = self.threads is not None or self.schedules is not None
        if is_tuned and not isinstance(self.backend, NativeBackend):
            raise ArgumentError(
                f"threads and schedules do not apply to the target '{self.backend}'"
            )
        if self.threads is not None and is_for_gpu(self.backend):
            raise ArgumentError(
                f"threads do not apply to the target '{self.backend}', whose schedules say how "
                "many each block has"
            )
        # Anything else is left for `export` to accept or refuse.
        if isinstance(self.preserve, list | Iterator):
            object.__setattr__(self, "preserve", tuple(self.preserve))

    @property
    def preserve_for_backend(self) -> Iterable[Any]:
        """An empty list keeps nothing whole, for any back end."""
        is_listed = isinstance(self.preserve, tuple | set | frozenset) and self.preserve
        return (*self.preserve, *self.backend.patterns) if is_listed else self.preserve
