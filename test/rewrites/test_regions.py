"""Specializing and inlining composites that nest, and custom calls."""

import pytest
import torch
import torch.nn.functional as F
from interpreter import interpret
from op_cases import rand
from rewrites.consumers import CONSUMERS
from torch import Tensor, nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

BATCH = ({0: Dim.DYNAMIC},)


@lowering.composite("acme.grow", version=2)
def grow(x, length, *, gain):
    return F.interpolate(x[None], size=length, mode="linear")[0] * gain, x.sum(0)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x):
        grown, total = grow(self.linear(x).T, x.shape[0] + 2, gain=0.5)
        return grown.T + total.mean()


MODEL = nn.Sequential(Block(), Block()).requires_grad_(False)
RESIZE = "aten.upsample_linear1d.vec"
X = rand(7, 4)


@pytest.fixture(scope="module")
def program():
    preserve = [*lowering.DEFAULT_PRESERVE, Block]
    return lowering.export(MODEL, (rand(3, 4),), dynamic_shapes=BATCH, preserve=preserve)


def names(program):
    return [composite.name for composite in program.composites]


@pytest.mark.parametrize("run", CONSUMERS.values(), ids=CONSUMERS)
def test_nested_composites_are_specialized(program, run):
    fixed = program.specialize([X])
    assert names(fixed) == ["module.Block", "acme.grow", RESIZE] * 2
    assert [use.attributes["output_size"] for use in fixed.composites[2::3]] == [[9], [11]]
    assert_close(run(fixed.portable("1.15.0", embed_weights=True), [X]), [MODEL(X)])


@pytest.mark.parametrize(
    ("keep", "left"),
    [
        ([], []),
        ([Block], ["module.Block"]),
        (["acme.grow"], ["acme.grow"]),
        (["module.Block", RESIZE], ["module.Block", RESIZE]),
    ],
)
def test_inlining_reaches_every_depth(program, keep, left):
    inlined = program.inline(keep)
    assert names(inlined) == left * 2
    assert_close(interpret(inlined, X), MODEL(X))


def test_both_in_a_row_compile(program):
    assert_close(lowering.compile(program.specialize([X]).inline([RESIZE]))(X), MODEL(X))


@torch.library.custom_op("portable::rows", mutates_args=())
def rows(parts: list[Tensor], extra: int, dtype: torch.dtype) -> Tensor:
    return torch.from_numpy(parts[0].numpy()).new_zeros(len(parts[1]) + extra, dtype=dtype)


@rows.register_fake
def _(parts, extra, dtype):
    return parts[0].new_empty(parts[1].shape[0] + extra, dtype=dtype)


def test_a_custom_call_gets_its_shapes_from_the_op():
    def model(x):
        return rows([x, x[1:]], 2 * x.shape[0], torch.int32) + 1

    with pytest.warns(UserWarning, match="custom_call"):
        program = lowering.export(model, (rand(4, 4),), dynamic_shapes=BATCH)
    fixed = program.specialize([X])
    assert "custom_call @portable.rows" in str(fixed) and "?" not in str(fixed)
    assert [spec.shape for spec in fixed.signature.outputs] == [model(X).shape]
    assert fixed.portable("1.15.0")
