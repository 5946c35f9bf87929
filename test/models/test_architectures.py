"""Hugging Face models return what they do in eager. `python test/models` runs many more."""

import pytest
import torch
from models import architectures
from transformers.modeling_outputs import BaseModelOutputWithPooling

import lowering


@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", architectures.COMMON)
def test_architecture_matches_eager(name):
    architectures.check(name)


def test_export_leaves_no_hooks_behind():
    """transformers adds them in the first call that asks for hidden states."""
    model = architectures.build("BertModel", **architectures.TEXT)
    inputs = architectures.text() | {"output_hidden_states": True}
    lowering.export(model, (), inputs)
    assert len(model(**inputs).hidden_states) == 2


class LateField(torch.nn.Module):
    def forward(self, x):
        output = BaseModelOutputWithPooling(last_hidden_state=x + 1, hidden_states=(x + 2,))
        output.pooler_output = x + 3
        return output


def test_fields_that_are_set_out_of_order_keep_their_values_and_places():
    model, x = LateField().eval(), torch.ones(2)
    found, expected = lowering.compile(model, (x,))(x), model(x)
    assert list(found) == list(expected)
    torch.testing.assert_close(dict(found), dict(expected))
    decomposed = lowering.decompose(torch.export.export(model, (x,))).module()
    torch.testing.assert_close(dict(decomposed(x)), dict(expected))
