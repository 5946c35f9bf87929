"""Hugging Face models return what they do in eager. `python test/models` runs many more."""

import pytest
from models import architectures


@pytest.mark.parametrize("name", architectures.COMMON)
def test_architecture_matches_eager(name):
    architectures.check(name)
