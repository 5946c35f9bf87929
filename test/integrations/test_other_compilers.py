"""The targets `iree` and `xla`, against eager."""

import pytest
import torch
from op_cases import CASES
from torch import nn
from torch.testing import assert_close

import lowering

pytestmark = pytest.mark.parametrize("target", ["iree", "xla"])


@pytest.mark.outside
@pytest.mark.one_in(2)
@pytest.mark.parametrize("name", ["transformer_layer", "dynamic_unet"])
def test_a_model(target, name):
    case = CASES[name]
    fast = lowering.compile(
        case.model, case.args, dynamic_shapes=case.dynamic_shapes, target=target
    )
    for args in (case.args, *case.other_args)[-2:]:
        assert_close(fast(*args), case.model(*args), rtol=1e-4, atol=1e-4)


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 2)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, ids, *, out):
        rows = self.table(ids)
        self.total += rows.sum(0)
        out.mul_(2)
        return {"z": torch.view_as_complex(rows), "half": rows.bfloat16(), "odd": ids[ids % 2 == 1]}


@pytest.mark.one_in(2)
@torch.no_grad()
def test_state_weights_and_checks_work_as_on_the_cpu(target):
    model, ids, out = Tally(), torch.tensor([4, 1, 3]), torch.ones(3)
    fast = lowering.compile(model, (ids,), {"out": out}, target=target)
    assert_close(fast(ids, out=out), model(ids, out=torch.ones(3)))
    with pytest.raises(lowering.CheckError, match="embedding"):
        fast(ids + 1, out=out)
    assert_close((fast.state["total"], out), (model.total, torch.full((3,), 2.0)))
    model = Tally()
    fast.update_weights(model.state_dict())
    assert_close(fast(ids - 1, out=out), model(ids - 1, out=out))


def test_verify(target):
    assert lowering.verify(nn.GroupNorm(2, 4), (torch.randn(2, 4, 3),), target=target)
