"""What lets a forked child go on calling, though it has none of its parent's other threads."""

import ctypes
import functools
import os
import threading
import weakref

import torch  # noqa: F401  It loads the OpenMP runtime.

_OMP_PAUSE_SOFT = 1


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


_LOCKS: "weakref.WeakSet[Lock]" = weakref.WeakSet()
os.register_at_fork(after_in_child=_free_locks)

# PyTorch copies large tensors on OpenMP's threads, for which a child would wait for ever. Once
# they are dismissed, parent and child each start new ones.
if _pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None):
    os.register_at_fork(before=functools.partial(_pause, _OMP_PAUSE_SOFT))
