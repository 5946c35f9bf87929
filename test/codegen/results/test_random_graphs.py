"""Random graphs against eager, for faults in fusion, layout, tile tails and buffer reuse.

docs/development.md says how to run more of them.
"""

import platform
import random
import secrets

import pytest
import torch
from guarded import run_guarded
from hypothesis import assume, given, note, seed, settings
from hypothesis import strategies as st
from random_models import COUNT, build, eagerly, recipes
from random_steps import MAKERS, SIZES
from sampling import EVERY_CASE
from torch.export import Dim

import lowering
from lowering.machine import guard_pages

# The architecture's baseline has other vectors and tiles than most hosts do.
TARGETS = {"host": "cpu", "baseline": lowering.Target(f"{platform.machine()}-linux-gnu")}
# PyTorch takes seconds to trace control flow.
SEEDED_EXAMPLES = {"layers": 7, "indexing": 4, "control": 3}


def check(recipe, is_dynamic, guards, target="host", is_preserving=True, least=0):
    graph, (x, n) = build(recipe)
    note(f"{graph}")
    shapes = ([Dim.AUTO(min=min(size, least)) for size in x.shape], None) if is_dynamic else None
    preserve = lowering.DEFAULT_PRESERVE if is_preserving else []
    try:
        program = lowering.export(graph, (x, n), dynamic_shapes=shapes, preserve=preserve)
    except lowering.ExportError:
        assume(pytorch_captures(graph, (x, n), shapes))
        raise
    others = resized(graph, program, x, n)
    calls = [(x, n), (x, n - COUNT), (x, n + 1), *((other, n) for other in others)]
    outcomes = run_guarded(guards, program, calls, target=TARGETS[target])
    for call, outcome in zip(calls, outcomes, strict=True):
        note(f"shape {list(call[0].shape)}, n = {call[1]}")
        for actual, expected in zip(outcome, eagerly(graph, *call), strict=True):
            bound = 1e-4 * max(1, expected.abs().max() if expected.numel() else 0)
            torch.testing.assert_close(actual, expected, rtol=0, atol=bound)


def pytorch_captures(graph, example, shapes):
    """It cannot, for one, join the strides of a `cond`'s branches if a size is a quotient."""
    try:
        torch.export.export(graph, example, dynamic_shapes=shapes)
    except Exception as error:
        return "loop_for" in str(error)
    return True


def resized(graph, program, x, n):
    """Inputs that differ from `x` in one size, where the program and eager accept that."""
    rng = random.Random(x.numel())
    for dim in range(x.dim()):
        for size in (x.shape[dim] + 1, rng.choice(SIZES)):
            other = torch.randn(*x.shape[:dim], size, *x.shape[dim + 1 :])
            try:
                program.signature.flatten((other, n))
                eagerly(graph, other, n)
            except (lowering.ArgumentError, IndexError, RuntimeError):
                continue
            yield other


@pytest.mark.one_in(2)
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("family", MAKERS)
def test_random_graphs_match_eager(family, is_dynamic, pytestconfig):
    count = pytestconfig.getoption("random_graphs")
    # Small sizes take other paths, and each is traced again.
    least = 3 if family == "control" and not (count or EVERY_CASE) else 0

    @seed(secrets.randbits(64) if count else f"{family} {is_dynamic}")
    @settings(max_examples=count or SEEDED_EXAMPLES[family], deadline=None, database=None)
    @given(
        recipe=recipes(family),
        guards=st.sampled_from(guard_pages.MODES),
        target=st.sampled_from(["host", "host", "baseline"]),
        is_preserving=st.sampled_from([True, True, False]),
    )
    def test(recipe, guards, target, is_preserving):
        check(recipe, is_dynamic, guards, target, is_preserving, least)

    test()
