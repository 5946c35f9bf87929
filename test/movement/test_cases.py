"""The cases of the table, compiled, against eager. `--every-case` runs all of them."""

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


def pytest_generate_tests(metafunc):
    metafunc.parametrize("name", CASES if metafunc.config.getoption("every_case") else USUAL)


def test_case_matches_eager(name):
    assert_matches_eager(CASES[name])
