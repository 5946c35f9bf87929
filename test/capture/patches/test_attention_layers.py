import torch
from needed import assert_needed
from torch import nn

from lowering.capture import patches
from lowering.capture.patches import attention_layers

X = torch.ones(1, 2, 2)


def _traced_result(**masks):
    layer = nn.TransformerEncoderLayer(2, 2, 2, batch_first=True)
    with patches.applied(patches.Stage.EXPORT):
        program = torch.export.export(nn.TransformerEncoder(layer, 1).eval(), (X,), masks)
    return program.module()(X, **masks)


def test_masks_as_given_is_needed():
    assert_needed(attention_layers.masks_as_given, lambda: _traced_result(mask=torch.zeros(2, 2)))


def test_padding_dropped_is_needed():
    def check():
        assert not _traced_result(src_key_padding_mask=torch.tensor([[False, True]]))[0, 1].any()

    assert_needed(attention_layers.padding_dropped, check)
