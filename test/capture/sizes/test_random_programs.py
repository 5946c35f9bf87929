"""Random programs with dynamic sizes and writes, against eager at sizes from 0 up.

docs/development.md says how to run more of them.
"""

import copy
import random
import re
import secrets

import pytest
import random_programs
import torch
from torch.export import Dim

import lowering

SEEDS = range(4)
SIZES = (0, 1, 1, 2, 3, 4, 5, 6, 9)
# The stated limit on the number of graphs.
ALLOWED_REFUSAL = re.compile("more cases than are traced")


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("random_graphs")
    metafunc.parametrize("number", range(count) if count else SEEDS)


@pytest.mark.one_in(2)
@pytest.mark.filterwarnings("ignore:the model has more cases")
def test_a_random_program_matches_eager_at_every_size(number, pytestconfig):
    seed = secrets.randbits(32) if pytestconfig.getoption("random_graphs") else number
    text, rng = random_programs.write(seed), random.Random(seed)
    print(f"seed {seed}:\n{text}")
    check(text, rng)


def check(text, rng):
    model = random_programs.build(text)
    columns = rng.choice([Dim("columns"), Dim.DYNAMIC])
    shapes = (
        {0: rng.choice([Dim("rows", max=9), Dim.AUTO]), 1: columns},
        {0: Dim.DYNAMIC, 1: columns},
    )
    example = random_programs.call(rng, [rng.choice(SIZES) for _ in range(3)])
    fast = lowering.compile(model, example, dynamic_shapes=(*shapes, Dim.DYNAMIC(min=0)))
    for _ in range(40):
        ours = random_programs.call(rng, [rng.choice(SIZES) for _ in range(3)])
        theirs, where = copy.deepcopy(ours), f"{ours[0].shape}, {ours[1].shape}, {ours[2]}"
        try:
            actual = fast(*ours)
        except (lowering.ArgumentError, lowering.CheckError) as error:
            assert ALLOWED_REFUSAL.search(str(error)), f"at {where}: {error}"
            continue
        torch.testing.assert_close(
            (actual, ours, fast.state["total"]),
            (model(*theirs), theirs, model.total),
            rtol=0,
            atol=0,
            msg=lambda problem, where=where: f"at {where}: {problem}",
        )
