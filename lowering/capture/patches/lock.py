"""The lock under which one thread at a time traces, since torch's tracers share global state."""

import contextlib
import os
import threading
from collections.abc import Iterator

from torch._dynamo.convert_frame import compile_lock

_lock = threading.RLock()


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Re-entrant. Dynamo's lock comes first, as it must where Dynamo calls us.

    An export also calls Dynamo, for each branch and loop, and a compile of Dynamo's in another
    thread would undo the patches of fx's tracer.
    """
    with compile_lock, _lock:
        yield


def _release_in_child() -> None:
    _lock.release()
    if not compile_lock._is_owned():  # type: ignore[attr-defined]
        compile_lock._at_fork_reinit()  # type: ignore[attr-defined]


# A fork waits for the trace in progress, whose changes to torch nothing would undo in the child.
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_release_in_child
)
