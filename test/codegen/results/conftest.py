import pytest
import torch

import lowering
from lowering.machine.target import why_not_runnable

NARROWER = {
    "avx2": lowering.Target("x86_64-linux-gnu", "x86-64", "+avx2,+fma"),
    "sse2": lowering.Target("x86_64-linux-gnu", "x86-64"),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", *NARROWER])
def target(request):
    """This machine, and those with narrower vectors whose code it can run."""
    if request.param == "cpu":
        return "cpu"
    if obstacle := why_not_runnable(NARROWER[request.param]):
        pytest.skip(obstacle)
    return NARROWER[request.param]
