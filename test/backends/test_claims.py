"""What a back end receives, and what is made of its answers."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering
from lowering import Claim

X = torch.randn(3, 8)


class Recorder(lowering.Backend):
    """Runs its programs on the CPU, and keeps them."""

    def __init__(self, *claims, takes_dynamic_shapes=False):
        self.claims, self.takes_dynamic_shapes, self.programs = claims, takes_dynamic_shapes, []

    def compile(self, program):
        self.programs.append(program)
        return lowering.compile(program)


@lowering.composite("test.block", version=2)
def block(x):
    return F.gelu(x).softmax(0)


def model(x):
    return block(x).softmax(1) + x.softmax(0)


@pytest.mark.parametrize(
    ("claims", "kept"),
    [
        ([], []),
        ([Claim("test.block")], []),
        ([Claim("test.block", versions=[1, 2])], ["block"]),
        ([Claim("test.block", versions=None), Claim("aten.gelu.default")], ["block", "gelu"]),
        ([Claim("aten.softmax.int", when=lambda use: use.attributes["dim"] == 0)], ["softmax"] * 2),
        ([Claim("*")], ["gelu", "softmax", "softmax", "softmax"]),
    ],
)
def test_only_claimed_composites_arrive(claims, kept):
    backend = Recorder(*claims)
    assert_close(lowering.compile(model, (X,), target=backend)(X), model(X))
    assert [x.name.split(".")[1] for x in backend.programs[0].composites] == kept


def test_a_condition_sees_the_operands_and_explain_says_what_it_declined():
    seen = []
    program = lowering.export(nn.LayerNorm(8), (X,), dynamic_shapes=({0: Dim.DYNAMIC},))
    adapted = program.for_target(Recorder(Claim("aten.layer_norm.default", when=seen.append)))
    assert seen[0].operands[:2] == (("input", X.dtype, (None, 8)), ("weight", X.dtype, (8,)))
    assert seen[0].attributes == {"normalized_shape": [8], "eps": 1e-5}
    assert "'Recorder' declines aten.layer_norm.default" in (text := adapted.explain())
    assert "1 lowered" in text


@pytest.mark.parametrize(("takes_dynamic_shapes", "count"), [(False, 2), (True, 1)])
def test_dynamic_shapes(takes_dynamic_shapes, count):
    backend = Recorder(takes_dynamic_shapes=takes_dynamic_shapes)
    fast = lowering.compile(model, (X,), dynamic_shapes=({0: Dim.DYNAMIC},), target=backend)
    for x in (X, X[:2], X):
        assert_close(fast(x), model(x))
    assert len(backend.programs) == count


def test_a_result_is_never_the_callers_memory():
    class Echo(lowering.Backend):
        def compile(self, program):
            return lambda x: x

    assert lowering.compile(torch.clone, (X,), target=Echo())(X).data_ptr() != X.data_ptr()
    with pytest.raises(lowering.ToolError, match=r"'Echo' gave .*\[3, 8\].*float32\[8, 3\]"):
        lowering.compile(torch.t, (X,), target=Echo())(X)


@pytest.mark.parametrize(
    ("attempt", "error", "words"),
    [
        (
            lambda run: run(target="tenstorrent"),
            lowering.UnsupportedError,
            "for_target, or `lowering export` with --target and --portable",
        ),
        (lambda run: run(target=object()), lowering.ArgumentError, "'iree'.*lowering.Backend"),
        (lambda run: run(target=Recorder("aten.gelu")), lowering.ArgumentError, "list of lowering"),
        (lambda run: run(target=Recorder(), threads=2), lowering.ArgumentError, "do not apply"),
        (lambda run: run(target=Recorder()).save("x"), lowering.UnsupportedError, "its program"),
        (lambda run: Claim("a.b", versions=1), lowering.ArgumentError, r"such as \[1\]"),
    ],
)
def test_mistakes(attempt, error, words):
    with pytest.raises(error, match=words):
        attempt(lambda **options: lowering.compile(torch.neg, (X,), **options))


def test_a_broken_plug_in_is_named(tmp_path, monkeypatch):
    (info := tmp_path / "broken-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: broken\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[lowering.targets]\nbroken = no_such_module:Chip\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(lowering.ToolError, match="'broken' cannot be loaded from no_such_module"):
        lowering.compile(torch.neg, (X,), target="broken")
