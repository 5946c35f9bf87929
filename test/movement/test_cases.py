"""Every case of the table, compiled, against eager."""

import pytest
from movement_cases import CASES, assert_matches_eager


@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name):
    assert_matches_eager(CASES[name])
