"""Runs compiled code with guard pages in a child process, so that a fault fails only one test."""

import faulthandler
import multiprocessing
import os
import pickle
import signal

import torch

import lowering
from lowering.backends.native import is_for_gpu
from lowering.backends.registry import find_backend
from lowering.machine import guard_pages


class Crash(Exception):
    pass


def can_guard():
    """Not under `--target cuda-sim`, which checks each access itself."""
    return not is_for_gpu(find_backend("cpu"))


def in_child(mode, function):
    """What `function` returns or raises, with guard pages in this mode."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def serve():
        os.environ[guard_pages.VARIABLE] = mode if can_guard() else ""
        faulthandler.disable()
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
        try:
            outcome = function()
        except Exception as error:
            outcome = error
        writer.send_bytes(pickle.dumps(outcome))

    child = context.Process(target=serve)
    child.start()
    writer.close()
    try:
        outcome = pickle.loads(reader.recv_bytes())
    except EOFError:
        child.join()
        is_killed = child.exitcode < 0
        raise Crash(signal.Signals(-child.exitcode).name if is_killed else child.exitcode) from None
    child.join()
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def run_guarded(mode, program, calls, **options):
    """Compiles `program`, and gives what it returns for each tuple of arguments."""

    def run():
        fast = lowering.compile(program, **options)
        return [fast(*args) for args in calls]

    return in_child(mode, run)
