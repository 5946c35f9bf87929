import re

import pytest
import torch

import lowering


class Naive(lowering.Backend):
    """A softmax that does not subtract the maximum, and adds a little to its divisor."""

    claims = (lowering.Claim("aten.softmax.int"),)

    def compile(self, program):
        dim = program.composites[0].attributes["dim"]
        return lambda x: x.exp() / (x.exp().sum(dim, keepdim=True) + 1e-7)


def test_generated_inputs_find_what_the_example_does_not():
    report = lowering.check_backend(Naive(), only=["rows, float32"])
    assert not report
    assert all(
        re.search("on (large inputs|inputs with an outlier)", failure)
        for failure in report.failures
    )


class Softmax(lowering.Backend):
    claims = (lowering.Claim("aten.softmax.int", when=lambda use: use.operands[0].shape == (3, 7)),)

    def __init__(self, kernel):
        self.kernel = kernel

    def compile(self, program):
        return self.kernel

    def samples(self):
        def in_branch(x):
            return torch.cond(x[0, 0] > 0, lambda x: x.softmax(0), lambda x: x + 1, (x,))

        x = torch.randn(3, 7)
        return [lowering.export(lambda x: in_branch(x).softmax(1), (x,))]


@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        (lambda x: x.softmax(1), "1 uses match"),
        (lambda x: x.exp() / x.exp().sum(1, keepdim=True), "on inputs with an outlier"),
        (lambda x: x.copy_(x.softmax(1)), "writes to an operand"),
        (lambda x: {}["key"], "fails: KeyError"),
        (None, "must return a function from compile()"),
    ],
)
def test_the_report_names_the_fault(kernel, words):
    report = lowering.check_backend(Softmax(kernel))
    assert words in str(report)
    assert bool(report) == ("match" in words)
