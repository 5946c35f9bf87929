"""The harness tells wrong, refused and uncaptured calls from right ones."""

import math

import pytest
import torch
from operators import samples
from operators.judge import mismatch
from operators.results import NOT_COUNTED, PASS, REFUSED, WRONG
from operators.samples import Sample
from operators.trial import Trial

X = torch.tensor([0.5, -2.0, 100.0])


def call(function, *args):
    return Sample("example", 0, function, (args, {}))


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda y: y * (1 + 1e-4), "at [2]"),
        (lambda y: y.masked_fill(y < 0, math.nan), "is nan"),
        (lambda y: y.masked_fill(y < 0, -math.inf), "is -inf"),
        (lambda y: y.double(), "is torch.float64[3]"),
        (lambda y: y[None], "is torch.float32[1, 3]"),
        (lambda y: (y, y), "2 results"),
    ],
)
def test_a_spoilt_result_is_wrong(spoil, complaint):
    floor = call(lambda x: x.floor().clamp(min=0) - (x < 0) * 1e-3, X)
    assert complaint in mismatch(floor, spoil(floor([X])), floor([X]))


def test_a_result_may_be_closer_to_the_truth_than_eager():
    cancelling = call(lambda x: (x + 1e7) - 1e7, X)
    assert not torch.equal(cancelling([X]), X)
    assert mismatch(cancelling, X, cancelling([X])) is None


def test_each_sample_of_a_batch_has_its_own_outcome():
    expected = {
        call(lambda x: torch.ones(int(x.max())), torch.tensor([0, 2])): NOT_COUNTED,
        call(torch.sin, X): PASS,
        call(torch.poisson, X.abs()): REFUSED,
        call(lambda x: x if x.sum() > 0 else -x, X): NOT_COUNTED,
        call(lambda x: x + torch.compiler.is_exporting(), X): WRONG,
    }
    trial = Trial()
    trial.settle([list(expected)])
    assert {sample: outcome for sample, (outcome, _) in trial.outcomes.items()} == expected


def test_samples_spread_over_the_whole_list():
    positions = [sample.position for sample in samples.choose("sum", "float32", count=4)]
    assert [position // 5 for position in positions] == [0, 1, 2, 3]


def test_a_random_operator_is_not_counted():
    with pytest.raises(samples.NotCounted, match="random"):
        samples.choose("randn_like", "float32")
