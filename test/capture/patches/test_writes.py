import torch
from needed import assert_needed

import lowering
from lowering.capture import patches
from lowering.capture.patches import writes


class _Keeps(torch.nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.count, self.step = torch.zeros(()), step

    def forward(self, x):
        return self.step(self, x)


def _exported(model):
    with patches.applied(patches.Stage.EXPORT):
        return torch.export.export(model, (torch.ones(2),))


def test_no_buffer_hook_is_needed():
    def step(self, x):
        self.total = self.total + x
        return x * 2

    def check():
        assert "copy_" not in str(_exported(_Keeps(step)).graph)

    assert_needed(writes.no_buffer_hook, check)


def test_no_real_writes_is_needed():
    def check():
        model = _Keeps(lambda self, x: x * self.count.add_(1))
        _exported(model)
        assert model.count == 0

    assert_needed(writes.no_real_writes, check)


def test_copies_kept_is_needed():
    def check():
        model = _Keeps(lambda self, x: self.total.copy_(x.sum()) + x)
        result = lowering.decompose(_exported(model))
        assert result.graph.output_node().args[0][0].meta["val"].shape == (2,)

    assert_needed(writes.copies_kept, check)
