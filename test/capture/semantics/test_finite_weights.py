"""An infinity in a transposed convolution's weight would spread further than in eager."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import lowering

X, WEIGHT = torch.ones(1, 2, 5), torch.ones(2, 3, 3)
SPOILT = WEIGHT.index_fill(2, torch.tensor(0), torch.inf)


@pytest.mark.parametrize("framework", ["torch", "numpy"])
def test_new_weights_are_checked(framework, tmp_path):
    model = nn.ConvTranspose1d(2, 3, 3, stride=2, bias=False).eval()
    program = lowering.export(model, (X,))
    assert "lowering.assert" not in program.checked_text
    lowering.compile(program).save(tmp_path)
    fast = lowering.load(tmp_path, framework=framework)
    with pytest.raises(lowering.ArgumentError, match="'weight' holds an infinity"):
        fast.update_weights({"weight": SPOILT})
    fast.update_weights({"weight": WEIGHT})
    assert_close(torch.as_tensor(fast(X)), F.conv_transpose1d(X, WEIGHT, stride=2))


def spread(x, weight):
    return F.conv_transpose1d(x, weight, stride=2)


def in_a_branch(x, weight):
    return torch.cond(x.sum() > 0, spread, lambda x, w: -spread(x, w), (x, weight))


@pytest.mark.one_in(2)
@pytest.mark.parametrize("preserve", [[], ["aten.convolution"]])
@pytest.mark.parametrize("model", [spread, lambda x, w: spread(x, w * 2), in_a_branch])
def test_a_weight_that_comes_with_the_call_is_checked_there(model, preserve):
    shapes = ({2: torch.export.Dim("n", min=2)}, None)
    fast = lowering.compile(
        lowering.export(model, (X, WEIGHT), dynamic_shapes=shapes, preserve=preserve)
    )
    assert_close(fast(X, WEIGHT), model(X, WEIGHT))
    with pytest.raises(lowering.CheckError, match="the weight holds an infinity"):
        fast(X, SPOILT)
