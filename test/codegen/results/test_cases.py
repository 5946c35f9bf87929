"""Every case of the table, on StableHLO's interpreter and compiled, against eager."""

import re

import pytest
import torch
from interpreter import interpret
from op_cases import CASES

import lowering

pytestmark = pytest.mark.usefixtures("guarded")


@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name):
    case = CASES[name]
    program = lowering.export(case.model, case.args, dynamic_shapes=case.dynamic_shapes)
    assert set(re.findall(r"%\S+ = \"?(\w+)\.", str(program))) <= {"stablehlo"}
    assert program.portable("1.15.0")
    fast = lowering.compile(program)
    for args in (case.args, *case.other_args):
        expected = case.model(*args)
        torch.testing.assert_close(interpret(program, *args), expected, equal_nan=True)
        torch.testing.assert_close(fast(*args), expected, equal_nan=True)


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
