"""`Program.inline`."""

import re

import pytest
import torch
from interpreter import interpret
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering.program.data import load_program

IDS = torch.tensor([1, 6, 0])
MODEL = nn.Sequential(nn.Embedding(7, 4), nn.GELU(), nn.Softmax(1), nn.GELU()).eval()


@pytest.fixture(scope="module")
def program():
    preserve = [*lowering.DEFAULT_PRESERVE, "aten.embedding"]
    return lowering.export(MODEL, (IDS,), dynamic_shapes=({0: Dim("n")},), preserve=preserve)


def names(program):
    return [composite.name for composite in program.composites]


@pytest.mark.parametrize(
    "entry", ["aten.gelu.default", "aten::gelu", "gelu", torch.ops.aten.gelu.default]
)
def test_only_what_is_kept_stays(program, entry):
    inlined = program.inline(keep=[entry])
    assert names(inlined) == ["aten.gelu.default"] * 2
    assert str(inlined).count("func.func") == 2
    assert len(program.composites) == 4
    assert_close(interpret(inlined, IDS[:2]), MODEL(IDS[:2]))


def test_inlined_ops_say_where_they_came_from(program):
    assert re.search(r'stablehlo.exponential .*loc\("softmax"\("2"', str(program.inline()))


def test_it_saves_and_compiles_with_the_checks_of_the_bodies(program, tmp_path):
    program.inline().save(tmp_path)
    assert not re.search("composite|custom_call", str(load_program(tmp_path)))
    fast = lowering.compile(tmp_path)
    assert_close(fast(IDS[:2]), MODEL(IDS[:2]))
    with pytest.raises(lowering.CheckError, match="embedding"):
        fast(IDS + 1)


@pytest.mark.filterwarnings("error")
def test_a_default_that_the_model_lacks_is_no_mistake(program):
    assert names(program.inline(lowering.DEFAULT_PRESERVE)) == names(program)[1:]


@pytest.mark.parametrize("entry", ["aten.conv2d", "acme.block"])
def test_a_name_that_matches_nothing_is_reported(program, entry):
    with pytest.warns(UserWarning, match=f"cannot keep '{entry}'") as caught:
        assert program.inline([entry]).composites == []
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("keep", "message"),
    [
        (["aten.softmx.int"], "nearest names are aten.softmax.int"),
        ("aten.gelu", "expected a list"),
        ([3], "expected an op"),
    ],
)
def test_a_bad_list_is_refused(program, keep, message):
    with pytest.raises(lowering.ArgumentError, match=message):
        program.inline(keep)
