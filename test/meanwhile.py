"""Runs code in another thread at a known moment of an export, so that no test needs luck."""

from concurrent.futures import Future, ThreadPoolExecutor

import torch

from lowering.capture.tracing.trace import trace


def elsewhere(work):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work).result(timeout=60)
    finally:
        pool.shutdown(wait=False)


def during_export(work, layers=()):
    """What `work` returns in another thread, while a model that holds `layers` is half traced."""
    # Export follows what a model does to lists and variables, but does not look into these.
    job, outcome = Future(), Future()
    job.set_result(work)

    class Model(torch.nn.ModuleList):
        def forward(self, x):
            if not outcome.done():
                outcome.set_result(elsewhere(job.result()))
            return x + 1

    trace(Model(layers), (torch.ones(2),), None, None)
    return outcome.result()
