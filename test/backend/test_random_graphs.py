"""Random graphs against eager, for faults in fusion, layout and buffer reuse."""

import platform

import pytest
import torch
from random_models import random_graph
from torch.export import Dim

import lowering

# The architecture's baseline has other vectors and tiles than most hosts do.
BASELINE = lowering.Target(f"{platform.machine()}-linux-gnu")


def assert_matches_eager(fast, graph, x):
    for actual, expected in zip(fast(x), graph(x), strict=True):
        bound = 1e-4 * max(1, expected.abs().max())
        torch.testing.assert_close(
            actual, expected, rtol=0, atol=bound, msg=lambda m: f"{m}\n{graph}"
        )


@pytest.mark.parametrize("seed", range(20))
def test_static_shapes(seed):
    graph, x = random_graph(seed)
    options = {"target": BASELINE} if seed % 4 == 0 else {"preserve": []} if seed % 4 == 1 else {}
    assert_matches_eager(lowering.compile(graph, (x,), **options), graph, x)


@pytest.mark.parametrize("seed", range(40, 50))
def test_dynamic_shapes(seed):
    graph, x = random_graph(seed)
    fast = lowering.compile(graph, (x,), dynamic_shapes=([Dim.AUTO] * x.dim(),))
    assert_matches_eager(fast, graph, x)
    for dim in range(x.dim()):
        longer = torch.cat([x, x.narrow(dim, 0, 1) / 2], dim)
        try:
            fast(longer)
        except lowering.ArgumentError:
            continue  # The graph fixes this size.
        assert_matches_eager(fast, graph, longer)
