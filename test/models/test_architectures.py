"""Hugging Face models return what they do in eager. `python test/models` runs many more."""

import pytest
from models import architectures

import lowering


@pytest.mark.parametrize("name", architectures.COMMON)
def test_architecture_matches_eager(name):
    architectures.check(name)


def test_export_leaves_no_hooks_behind():
    """transformers adds them in the first call that asks for hidden states."""
    model = architectures.build("BertModel", **architectures.TEXT)
    inputs = architectures.text() | {"output_hidden_states": True}
    lowering.export(model, (), inputs)
    assert len(model(**inputs).hidden_states) == 2
