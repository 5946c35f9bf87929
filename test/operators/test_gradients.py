"""A part of what `python test/operators --gradients` runs."""

import pytest
from operators import gradients
from operators.results import PASS

# Each of these has a gradient rule of its own.
OPERATORS = """conv1d conv2d conv3d conv_transpose2d avg_pool2d avg_pool3d adaptive_avg_pool2d
max_pool2d adaptive_max_pool2d interpolate.nearest interpolate.bilinear interpolate.bicubic
pad.replicate softshrink multi_margin_loss embedding cross_entropy batch_norm group_norm
embedding_bag"""


@pytest.mark.one_in(5)
@pytest.mark.parametrize("name", OPERATORS.split())
def test_gradients_are_eagers(name):
    (result,) = gradients.run(f"nn.functional.{name}", ["float32"])
    assert result.outcome == PASS, result.detail
