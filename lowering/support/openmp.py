"""The threads on which PyTorch runs its own ops."""

import contextlib
import ctypes
from collections.abc import Iterator

_PAUSE_SOFT = 1
_PROCESS = ctypes.CDLL(None)


def dismiss() -> None:
    """New ones start when they are next needed."""
    if pause := getattr(_PROCESS, "omp_pause_resource_all", None):
        pause(_PAUSE_SOFT)


@contextlib.contextmanager
def unused() -> Iterator[None]:
    """For this thread alone, unlike `torch.set_num_threads`. After each op that they share, they
    spin for some milliseconds, on the cores that compiled code is about to need."""
    if not hasattr(_PROCESS, "omp_set_num_threads"):
        yield
        return
    count = _PROCESS.omp_get_max_threads()
    _PROCESS.omp_set_num_threads(1)
    try:
        yield
    finally:
        _PROCESS.omp_set_num_threads(count)
