"""The cases of the table, compiled, against eager."""

import pytest
from movement_cases import CASES, assert_matches_eager


@pytest.mark.one_in(len(CASES) // 8)
@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name):
    assert_matches_eager(CASES[name])
