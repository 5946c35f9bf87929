"""What lets a forked child go on calling, though it has none of its parent's other threads."""

import os
import threading
import weakref

from lowering.support import openmp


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
# PyTorch copies large tensors on OpenMP's threads, for which a child would wait for ever.
os.register_at_fork(before=openmp.dismiss, after_in_child=_free_locks)
