import pytest
import torch
from needed import assert_needed
from torch.export import Dim

from lowering.capture.patches import keywords
from lowering.capture.tracing.trace import trace


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="only 2.13 is patched")
def test_listed_once_is_needed():
    def model(x, **rest):
        return x + rest["y"]

    def check():
        shapes = {"x": {0: Dim("n")}, "rest": {"y": None}}
        trace(model, (torch.ones(3),), {"y": torch.ones(1)}, shapes)

    assert_needed(keywords.listed_once, check)
