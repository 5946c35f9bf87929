"""`lowering.decompose`, which stays in FX."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from preserving import ramp
from torch import nn
from torch.export import Dim

import lowering
from lowering import Preserve

X = ramp(2, 4, 3, 3).sin()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.BatchNorm2d(4).eval(), nn.Linear(6, 2)

    def forward(self, input):
        x = F.interpolate(self.norm(input), scale_factor=2, mode="bicubic")
        y = F.silu(self.project(x), inplace=True)
        y.flatten(1)[:, 0] = 3
        with torch.no_grad():
            _, right = y.chunk(2, 1)
        return F.glu(right, 1), F.glu(y, 3), y.reshape(input.shape[0], -1), x.flatten(2)


def decomposed_ops(**options):
    model = Model()
    exported = torch.export.export(model, (X,), dynamic_shapes=({0: Dim.AUTO},))
    before = str(exported)
    result = lowering.decompose(exported, **options)
    assert str(exported) == before
    result.validate()
    for x in (X, ramp(5, 4, 3, 3).cos()):
        torch.testing.assert_close(result.module()(x), model(x))
    return [str(node.target) for node in result.graph.nodes if node.op == "call_function"]


KEPT = {
    "aten.upsample_bicubic2d.vec",
    "aten.batch_norm.default",
    "aten.linear.default",
    "aten.silu.default",
    "aten.flatten.using_ints",
    "aten.chunk.default",
    "aten.reshape.default",
}


@pytest.mark.one_in(2)
def test_only_the_listed_ops_stay():
    with pytest.warns(UserWarning, match=r"flatten.* at .* was not preserved: once writes"):
        ops = set(decomposed_ops(preserve=sorted(KEPT)))
    assert ops >= KEPT
    assert not any("glu" in op or "lowering" in op for op in ops)
    assert not KEPT & set(decomposed_ops(preserve=[]))


def test_the_defaults():
    assert KEPT & set(decomposed_ops()) == {
        "aten.upsample_bicubic2d.vec",
        "aten.batch_norm.default",
    }


def test_conditions():
    preserve = [Preserve("glu", when=lambda node: node.args[1] == 3)]
    preserve += [Preserve(op, when=lambda _: False) for op in ("linear", "silu")]
    with pytest.warns(UserWarning, match="held for no call"):
        ops = decomposed_ops(preserve=preserve)
    assert ops.count("aten.glu.default") == 1
    assert not KEPT & set(ops)


def test_an_op_in_a_branch():
    model = nn.Module()
    model.forward = lambda x: torch.cond(x.sum() > 0, lambda y: F.silu(y), torch.cos, (x,))
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        result = lowering.decompose(torch.export.export(model, (X,)), ["silu"])
    assert "aten.silu" in str(result)


def test_the_result_can_be_saved(tmp_path):
    model = Model()
    result = lowering.decompose(torch.export.export(model, (X,)), ["chunk", "linear", "reshape"])
    torch.export.save(result, tmp_path / "model.pt2")
    torch.testing.assert_close(torch.export.load(tmp_path / "model.pt2").module()(X), model(X))


def test_bad_arguments():
    with pytest.raises(lowering.ArgumentError, match=r"torch\.export\.export returns, got Model"):
        lowering.decompose(Model())
    with pytest.raises(lowering.ArgumentError, match="class Linear needs a composite"):
        lowering.decompose(torch.export.export(Model(), (X,)), [nn.Linear])
