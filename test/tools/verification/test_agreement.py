"""What `verify` must let pass, and what it compares."""

import math

import pytest
import torch
from torch import nn
from torch.export import Dim

import lowering
from lowering.importer.rules import RULES
from lowering.tools.verification import comparison, eager

X = torch.linspace(-2, 2, 15).reshape(3, 5)
BOTH_MATCH = {"stablehlo": "matches", "compiled": "matches"}


def test_dynamic_and_data_dependent_sizes():
    def model(x, *, scale):
        kept = x[x > 0]
        return {"kept": kept[kept > 1] * scale, "count": x.shape[0], "nothing": None}

    report = lowering.verify(
        model,
        (X,),
        {"scale": 2},
        dynamic_shapes={"x": {0: Dim("n")}, "scale": None},
        more_calls=[{"x": -X[:1].abs(), "scale": 2}],
    )
    assert report and report.stages == BOTH_MATCH, report


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(2, 5))
        self.register_buffer("count", torch.tensor(1))
        self.eval()

    def forward(self, x):
        self.cache[1] += x[0]
        self.count = self.count + 1
        return x.mul_(self.count) + self.cache.sum()


@pytest.mark.parametrize("is_exported", [False, True])
def test_writes_are_compared_and_leave_no_trace(is_exported):
    model, x = Stateful(), X.clone()
    source = torch.export.export(model, (x,)) if is_exported else model
    report = lowering.verify(source, (x,), more_calls=[(x,)])
    assert report.stages == BOTH_MATCH, report
    assert x.equal(X) and model.count == 1 and not model.cache.any()


def test_one_tensor_passed_twice_stays_one():
    x = X.clone()
    assert lowering.verify(lambda a, b: a.add_(1) * b, (x, x)).stages == BOTH_MATCH


def test_uninitialised_values_have_only_a_shape_and_a_dtype(monkeypatch):
    def model(x):
        return torch.empty_like(x) + x, x.new_empty(4, dtype=torch.int64) > 0, x * 2

    for name in ("aten.empty_like.default", "aten.new_empty.default"):
        monkeypatch.setitem(RULES, name, lambda op, *_: op.builder.full(op.shape, 7, op.dtype))
    report = lowering.verify(model, (X,))
    assert report.stages == BOTH_MATCH, report
    assert str(report).endswith("uninitialised in output[0], output[1]")


def test_uninitialised_values_are_seen_inside_control_flow():
    def run():
        return {"y": torch.cond(X.sum() < 1, torch.empty_like, torch.zeros_like, (X,))}

    assert eager.expectations(run, None)["y"].uninitialised.all()


def test_a_slow_interpreter_leaves_its_stage_unchecked():
    report = lowering.verify(torch.neg, (X,), interpreter_seconds=0.01)
    assert report and report.stages == {"stablehlo": "unchecked", "compiled": "matches"}
    assert "within its limit of 0.01 s" in str(report)


def test_the_tolerance_follows_the_coarsest_dtype_behind_each_value():
    def run():
        return {"fine": X.double(), "coarse": X.bfloat16().float() + 1, "whole": X.long()}

    found = {name: x.tolerance for name, x in eager.expectations(run, None).items()}
    assert found == {"fine": 1e-4, "coarse": 5e-2, "whole": 0}


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([1.0, math.nan, -math.inf], [1.00001, math.nan, -math.inf], None),
        ([0.01, 900.0, 2000.0], [0.0, 900.0, 2000.0], None),
        ([1.0, 2.0], [1.0, 2.5], 0.5),
        ([1.0, 2.0, -3e38, -3e38, -3e38], [1.0, 2.5, -3e38, -3e38, -3e38], 0.5),
        ([math.nan], [1.0], math.inf),
        ([1.0], [math.inf], math.inf),
        ([-math.inf], [math.inf], math.inf),
        ([100_001], [100_000], 1),
        ([2**62 + 1], [2**62], 1),
        ([1 + 1j], [1 + 2j], 1),
        ([1], [1.0], math.inf),
        ([[1.0]], [1.0], math.inf),
        (True, False, 1),
    ],
)
def test_differences(actual, expected, error):
    wanted = comparison.Expected(torch.tensor(expected), 1e-4, torch.tensor(False))
    found = comparison.difference(torch.tensor(actual), wanted)
    assert (found and found.error) == error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tolerance": -1}, "'tolerance': expected a number"),
        ({"interpreter_seconds": None}, "'interpreter_seconds': expected a number"),
        ({"more_calls": (X,)}, "'more_calls': expected a list of tuples"),
        ({"more_calls": [(X[0], torch.tensor([0]))]}, "expected rank 2"),
        ({"more_calls": [(X, torch.tensor([9]))]}, "the model fails in eager"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(lowering.ArgumentError, match=words):
        lowering.verify(lambda x, i: x[i], (X, torch.tensor([0])), **options)


def test_a_program_has_no_eager():
    report = lowering.verify(lowering.export(torch.neg, (X,)))
    assert repr(report) == "compiled: matches the program's StableHLO"


def test_python_state_and_a_list_that_grows():
    class Counts(torch.nn.Module):
        calls = 0

        def forward(self, x, seen):
            self.calls += 1
            seen.append(x + 1)
            return x * self.calls

    model = Counts()
    assert lowering.verify(model, (torch.ones(2), []), interpreter_seconds=0)
    assert model.calls == 0
