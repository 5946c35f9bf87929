"""What a new user is likely to write does what they mean, or says what to write."""

import collections

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

X = torch.ones(2, 4)


def mix(ids, mask=None, kinds=None, *, scale=1):
    return (ids * mask - kinds) * scale


def tokens(*shape):
    """As a tokenizer gives them: in no dict, and in an order of its own."""
    return collections.UserDict({name: torch.randn(shape) for name in ("ids", "kinds", "mask")})


def test_true_lets_every_size_vary_that_the_model_does_not_fix():
    model = nn.Linear(4, 3)
    fast = lowering.compile(model, (torch.ones(1, 2, 4),), dynamic_shapes=True)
    assert str(fast.signature.inputs[0]) == "float32[s0, s1, 4]"
    x = torch.randn(5, 1, 4)
    assert_close(fast(x), model(x))
    assert not lowering.export(model, (X,), dynamic_shapes=False).signature.ranges


@pytest.mark.parametrize("shapes", [Dim.AUTO, "auto", {0: Dim("n")}, ({0: "n"},), (True,)])
def test_other_spellings_of_dynamic_shapes_are_shown_one_that_works(shapes):
    with pytest.raises(lowering.ExportError, match="Pass True, or an entry for each argument"):
        lowering.export(torch.neg, (X,), dynamic_shapes=shapes)


def test_a_mapping_holds_keywords_which_take_the_order_of_the_parameters():
    fast = lowering.compile(mix, tokens(2, 3), {"scale": 2}, dynamic_shapes=True)
    assert [spec.name for spec in fast.signature.inputs] == ["ids", "mask", "kinds"]
    given = tokens(4, 5)
    assert_close(fast(**given, scale=2), mix(**given, scale=2))
    with pytest.raises(lowering.ArgumentError, match=r"put \*\* before it"):
        fast(given)
    assert lowering.verify(mix, tokens(2))


def test_onnx_takes_both():
    graph = lowering.to_onnx(mix, tokens(2), dynamic_shapes=True).model.graph
    assert {x.name: x.shape.is_dynamic() for x in graph.inputs} == dict.fromkeys(tokens(), True)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ({"ids": X, "other": X}, "taken as keywords.*'other'.*put it in a tuple"),
        ({0: X}, "taken as keywords"),
        ((tokens(2),), "give it as `args`, in no tuple"),
        ({name: [[1, 2]] for name in tokens()}, 'return_tensors="pt"'),
        ({name: X.numpy() for name in tokens()}, 'return_tensors="pt"'),
    ],
)
def test_an_example_that_cannot_be_used_is_told_the_way_out(args, words):
    with pytest.raises(lowering.Error, match=words):
        lowering.export(mix, args)


@pytest.mark.parametrize("name", ["x86-64-v2", "x86-64-v3", "x86-64-v4", "armv8-a"])
def test_a_family_of_cpus_has_a_name(name):
    target = lowering.compile(nn.Linear(4, 3), (X,), target=name).artifact.manifest.target
    telling = {"+sse4.2", "+avx2", "+avx512f", "+neon", "+dotprod"}
    expected = {
        "x86-64-v2": {"+sse4.2"},
        "x86-64-v3": {"+sse4.2", "+avx2"},
        "x86-64-v4": {"+sse4.2", "+avx2", "+avx512f"},
        "armv8-a": {"+neon"},
    }
    assert telling & set(target.features.split(",")) == expected[name]
