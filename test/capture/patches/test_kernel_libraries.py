import pytest
import torch
from meanwhile import during_export
from needed import assert_needed
from torch import nn

import lowering
from lowering.capture import patches
from lowering.capture.patches import kernel_libraries


def test_left_on_is_needed():
    def check():
        assert during_export(lambda: torch.backends.mkldnn.enabled)

    assert_needed(kernel_libraries.left_on, check)


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_plain_lstm_is_needed():
    program = torch.export.export(nn.LSTM(2, 2).requires_grad_(False), (torch.ones(1, 1, 2),))

    def check():
        assert "mkldnn" not in lowering.decompose(program, []).graph_module.code

    assert_needed(kernel_libraries.plain_lstm, check)


def test_plain_convolutions_is_needed():
    def check():
        shapes = (dict.fromkeys((0, 2), torch.export.Dim.DYNAMIC),)
        with patches.applied():
            program = torch.export.export(
                nn.Conv2d(2, 2, 1), (torch.ones(2, 2, 4, 4),), {}, dynamic_shapes=shapes
            )
        assert not program._guards_code

    assert_needed(kernel_libraries.plain_convolutions, check)


def test_a_convolution_still_checks_its_shapes():
    with pytest.raises(lowering.ExportError, match="to have 2 channels, but got 3"):
        lowering.export(nn.Conv2d(2, 2, 1), (torch.ones(2, 3, 4, 4),))
