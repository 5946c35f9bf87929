"""Every case of the table, compiled, against eager."""

import pytest
import torch
from op_cases import CASES

import lowering

pytestmark = pytest.mark.usefixtures("guarded")


@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name):
    case = CASES[name]
    fast = lowering.compile(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    for args in (case.args, *case.other_args):
        torch.testing.assert_close(fast(*args), case.model(*args), equal_nan=True)


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_converts_as_eager_does(half):
    every = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(half)
    exact = every.float()
    ties = exact[:-1] / 2 + exact[1:] / 2
    beside = [ties.nextafter(torch.tensor(limit)) for limit in (torch.inf, -torch.inf)]
    floats = torch.cat([exact, ties, *beside, exact * 1e4, torch.tensor([65520.0, 3.4e38])])

    def model(halves, floats):
        return halves.float(), halves.double(), floats.to(half), halves.relu(), halves[:999].max()

    actual, expected = lowering.compile(model, (every, floats))(every, floats), model(every, floats)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
