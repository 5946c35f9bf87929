"""Runs code in another thread at a known moment of an export, so that no test needs luck."""

from concurrent.futures import ThreadPoolExecutor

import torch

import lowering


def elsewhere(work):
    pool = ThreadPoolExecutor(1)
    try:
        return pool.submit(work).result(timeout=60)
    finally:
        pool.shutdown(wait=False)


def during_export(work, layers=()):
    """What `work` returns in another thread, while a model that holds `layers` is half traced."""
    results = []

    class Model(torch.nn.ModuleList):
        def forward(self, x):
            results.append(elsewhere(work))
            return x + 1

    lowering.export(Model(layers), (torch.ones(2),))
    return results[0]
