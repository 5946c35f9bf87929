"""The cases of the table, compiled, against eager."""

import pytest
from extent import EVERY_CASE
from movement_cases import CASES, assert_matches_eager

# Those that have found a fault, and one for each way of lowering.
USUAL = [
    "assign_by_mask",
    "dynamic_scatter",
    "dynamic_sort",
    "fill_diagonal",
    "index_0d",
    "integer_linspace",
    "scatter_many_halves",
    "selected",
]


@pytest.mark.parametrize("name", CASES if EVERY_CASE else USUAL)
def test_case_matches_eager(name):
    assert_matches_eager(CASES[name])
