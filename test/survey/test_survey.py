"""The survey's own parts. `python test/survey` runs it."""

import os
import types

import pytest
import torch
from survey import building, children, handwritten, report, trial

import lowering


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("llama", {"rms_norm": 3, "rotary": 2, "attention": 1}),
        ("cohere", {"layer_norm": 2, "rotary": 2, "attention": 1}),
        ("gpt2", {"gelu": 1, "attention": 1}),
        ("clip_text_model", {"attention": 1}),  # Its quick GELU is another function.
    ],
)
def test_handwritten_ops_are_counted(name, written):
    assert trial.run(name, until="build")["written"] == written


@pytest.mark.parametrize(("change", "outcome"), [(0, "matched"), (0.01, "wrong")])
def test_results_are_held_against_eager(monkeypatch, change, outcome):
    other, _, _ = building.build("bert")
    other.pooler.dense.bias += change
    monkeypatch.setattr(lowering, "compile", lambda *_, **__: other)
    assert trial.run("bert")["outcome"] == outcome


def test_a_model_that_draws_is_not_taken_for_a_match():
    assert trial.run("vit_mae")["outcome"] == "random"


def test_a_surplus_does_not_hide_a_miss():
    def found(module, miss=None):
        place = {"module": module, "file": "model.py", "line": 3}
        return types.SimpleNamespace(name="aten.gelu.default", nodes=[module], miss=miss, **place)

    model = torch.nn.ModuleDict({name: torch.nn.Identity() for name in "abc"})
    program = types.SimpleNamespace(
        source_ops=[types.SimpleNamespace(node=x, module=x, outcome="recognised") for x in "ac"],
        recognitions=[found("a"), found("b", miss="a constant differs"), found("c")],
    )
    missed, surplus = handwritten.score(model, {("gelu", "a"): 1, ("gelu", "b"): 1}, program)
    assert [(x["module"], x["reasons"]) for x in missed] == [
        ("b", ["model.py:3: a constant differs"])
    ]
    assert [x["module"] for x in surplus] == ["c"]


def test_a_child_that_dies_costs_only_its_own_result(tmp_path):
    def attempt(name):
        return os._exit(3) if name == "a" else {"name": name, "outcome": "matched"}

    for record in children.run_all(attempt, ["a", "b"], jobs=1, seconds=10):
        report.append(tmp_path / "results", record)
    records = report.read(tmp_path / "results")
    assert [record["outcome"] for record in records.values()] == ["crashed", "matched"]
