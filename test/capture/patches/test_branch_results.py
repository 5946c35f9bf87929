import torch
from needed import assert_needed
from torch.export import Dim

import lowering
from lowering.capture.patches import branch_results


def test_plain_strides_is_needed():
    def model(x):
        return torch.cond(x.sum() > 0, lambda: x * 2, lambda: x * 9)

    def check():
        fast = lowering.compile(model, (torch.ones(3, 4),), dynamic_shapes=({1: Dim("n")},))
        for x in (torch.ones(3, 5), -torch.ones(3, 1), torch.ones(3, 0)):
            assert torch.equal(fast(x), x * (2 if x.sum() > 0 else 9))

    assert_needed(branch_results.plain_strides, check)
