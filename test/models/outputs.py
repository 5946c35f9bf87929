"""Compares what Hugging Face models return."""

import torch
from torch.utils import _pytree as pytree

from lowering import caches

TOLERANCE = 1e-4


def assert_same_output(actual, expected):
    """The same objects, with tensors within the tolerance. Gives the largest difference."""
    with caches.registered():
        (got, got_structure), (wanted, structure) = map(pytree.tree_flatten, (actual, expected))
        assert got_structure == structure
    largest = 0.0
    for a, b in zip(got, wanted, strict=True):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        torch.testing.assert_close(a, b, rtol=TOLERANCE, atol=TOLERANCE)
        if b.numel():
            largest = max(largest, (a.double() - b.double()).abs().max().item())
    return largest
