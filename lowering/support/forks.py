"""What lets a forked child go on calling, though it has none of its parent's other threads."""

import ctypes
import os
import threading
import weakref

_OMP_PAUSE_SOFT = 1
_PROCESS = ctypes.CDLL(None)


class Lock:
    """A lock that is free in a forked child."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


def _free_locks() -> None:
    for lock in _LOCKS:
        lock._lock = threading.Lock()


def _dismiss_openmp() -> None:
    """PyTorch copies large tensors on OpenMP's threads, for which a child would wait for ever.
    Once they are dismissed, parent and child each start new ones."""
    if pause := getattr(_PROCESS, "omp_pause_resource_all", None):
        pause(_OMP_PAUSE_SOFT)


_LOCKS: "weakref.WeakSet[Lock]" = weakref.WeakSet()
os.register_at_fork(before=_dismiss_openmp, after_in_child=_free_locks)
