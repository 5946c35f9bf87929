"""Runs trials in forked processes, so that one that dies or hangs costs only its own result."""

import contextlib
import dataclasses
import gc
import multiprocessing
import os
import signal
import time
from multiprocessing.connection import wait

from operators.results import CRASH, Result

_FORK = multiprocessing.get_context("fork")
# PyTorch's tracing caches only grow.
_TRIALS_PER_WORKER = 50


class _Worker:
    def __init__(self, function):
        self.pipe, theirs = _FORK.Pipe()
        self._process = _FORK.Process(target=_serve, args=(function, theirs, self.pipe))
        self._process.start()
        theirs.close()
        self.trials = 0

    def begin(self, job, timeout):
        self.job, self.deadline = job, time.monotonic() + timeout
        self.trials += 1
        self.pipe.send(job)

    def stop(self):
        """Returns the exit code. The group includes any native tool that is running."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.pipe.close()
        return self._process.exitcode


def _serve(function, pipe, other_end):
    os.setpgrp()
    other_end.close()
    with contextlib.suppress(EOFError):
        while job := pipe.recv():
            start = sum(os.times()[:4])
            results = function(*job)
            share = round((sum(os.times()[:4]) - start) / len(results), 2)
            pipe.send([dataclasses.replace(result, seconds=share) for result in results])


def run_all(function, jobs, processes, timeout):
    """Yields the results of `function(operator, dtypes)` for each such job, as it finishes."""
    gc.freeze()  # Collections would otherwise scan, and so copy, all of PyTorch in each worker.
    waiting, idle, busy = list(reversed(jobs)), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < processes:
                busy.append(idle.pop() if idle else _Worker(function))
                busy[-1].begin(waiting.pop(), timeout)
            patience = min(worker.deadline for worker in busy) - time.monotonic()
            ready = wait([worker.pipe for worker in busy], max(patience, 0))
            for worker in [w for w in busy if w.pipe in ready or w.deadline <= time.monotonic()]:
                busy.remove(worker)
                yield from _collect(worker, worker.pipe in ready, idle, waiting)
    finally:
        for worker in (*idle, *busy):
            worker.stop()
        gc.unfreeze()


def _collect(worker, has_answered, idle, waiting):
    try:
        results = worker.pipe.recv() if has_answered else None
    except EOFError:
        results = None
    if results and worker.trials < _TRIALS_PER_WORKER:
        idle.append(worker)
        return results
    status = worker.stop()
    if results:
        return results
    name, dtypes = worker.job
    if len(dtypes) > 1:
        waiting += [(name, [dtype]) for dtype in dtypes]
        return []
    cause = f"the process died with status {status}" if has_answered else "it ran out of time"
    return [Result(name, dtypes[0], CRASH, cause)]
