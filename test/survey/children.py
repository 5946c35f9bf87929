"""Runs each trial in a forked child, so that one that dies or hangs costs only its own result."""

import multiprocessing
import os
import resource
import signal
from multiprocessing.connection import wait

_FORK = multiprocessing.get_context("fork")
_MOST_BYTES = 8 << 30
_WAITING_FACTOR = 20  # A busy machine gives a child only part of a core.


def _serve(trial, name, seconds, pipe):
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.alarm(seconds * _WAITING_FACTOR)
    pipe.send(trial(name) | {"seconds": round(sum(os.times()[:4]), 2)})


def _collect(pipe, name, child):
    with pipe:
        try:
            return pipe.recv()
        except EOFError:
            child.join()
    is_late = -child.exitcode in (signal.SIGXCPU, signal.SIGALRM)
    cause = "it ran out of time" if is_late else f"the process died with status {child.exitcode}"
    return {"name": name, "outcome": "crashed", "cause": cause}


def run_all(trial, names, jobs, seconds):
    """Yields `trial(name)` for each name as it ends. Each may use that many seconds of CPU."""

    waiting, busy = list(reversed(names)), {}
    while waiting or busy:
        while waiting and len(busy) < jobs:
            name, (ours, theirs) = waiting.pop(), _FORK.Pipe(duplex=False)
            child = _FORK.Process(target=_serve, args=(trial, name, seconds, theirs), daemon=True)
            child.start()
            theirs.close()
            busy[ours] = name, child
        for pipe in wait(busy):
            yield _collect(pipe, *busy.pop(pipe))
