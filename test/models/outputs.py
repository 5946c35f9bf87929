"""Compares what whole models return."""

import copy

import torch
from torch.utils import _pytree as pytree

from lowering.capture.patches.containers import seeing_into_caches

TOLERANCE = 1e-4


def tensor_pairs(actual, expected):
    """Everything else in the two outputs must be the same."""
    with seeing_into_caches():
        (got, got_structure), (wanted, structure) = map(pytree.tree_flatten, (actual, expected))
        assert got_structure == structure
    assert all(isinstance(b, torch.Tensor) or a == b for a, b in zip(got, wanted, strict=True))
    return [(a, b) for a, b in zip(got, wanted, strict=True) if isinstance(b, torch.Tensor)]


def distance(actual, expected):
    pairs = tensor_pairs(actual, expected)
    return f"{max((a.double() - b.double()).abs().max() for a, b in pairs if b.numel()):.1e}"


def compare(actual, expected, *, check_dtype=True):
    """Gives the largest difference, if all are within the tolerance."""
    for a, b in tensor_pairs(actual, expected):
        torch.testing.assert_close(a, b, rtol=TOLERANCE, atol=TOLERANCE, check_dtype=check_dtype)
    return distance(actual, expected)


def compare_call(fast, model, /, *args, **kwargs):
    """In a deep model eager's own rounding can pass the tolerance. Then float64 decides."""
    actual, expected = fast(*args, **kwargs), model(*args, **kwargs)
    try:
        return compare(actual, expected)
    except AssertionError:
        args, kwargs = pytree.tree_map_only(torch.Tensor, _widened, (args, kwargs))
        exact = copy.deepcopy(model).double()(*args, **kwargs)
    return (
        f"{distance(actual, expected)}, but {compare(actual, exact, check_dtype=False)} from eager "
        f"in float64, from which eager in float32 is {distance(expected, exact)}"
    )


def _widened(tensor):
    return tensor.double() if tensor.is_floating_point() else tensor
