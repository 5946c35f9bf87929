import functools
import re

import pytest
import torch
import torch.nn.functional as F

import lowering
from lowering.integrations.vendors.tenstorrent import Tenstorrent


class Naive(lowering.Backend):
    """A softmax that does not subtract the maximum, and adds a little to its divisor."""

    claims = (lowering.Claim("aten.softmax.int"),)

    def compile(self, program):
        dim = program.composites[0].attributes["dim"]
        return lambda x: x.exp() / (x.exp().sum(dim, keepdim=True) + 1e-7)


def test_generated_inputs_find_what_the_example_does_not():
    report = lowering.check_backend(Naive(), only=["short rows, float32"])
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

    @staticmethod
    @functools.cache
    def samples():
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
    report = lowering.check_backend(Softmax(kernel), only=["float32[3, 7]"])
    assert words in str(report)
    assert bool(report) == ("match" in words)


class Right(lowering.Backend):
    claims = (lowering.Claim("aten.softmax.int"),)

    def compile(self, program):
        dim = program.composites[0].attributes["dim"]
        return lambda x: x.softmax(dim)


def titles(report):
    return [case.title.partition(": ")[2] for case in report.cases]


def test_the_report_names_the_cases():
    report = lowering.check_backend(Right(), only=["short rows"])
    assert str(report).splitlines() == [
        "aten.softmax.int: 4 uses match their bodies",
        "  short rows: float32, bfloat16, float16, float64",
    ]
    with pytest.raises(lowering.ArgumentError, match="no case whose title holds 'tall rows'"):
        lowering.check_backend(Right(), only=["tall rows"])
    with pytest.raises(lowering.ArgumentError, match="expected a list of strings"):
        lowering.check_backend(Right(), only="short rows")


def test_conditions_and_dtypes_narrow_the_cases():
    chip = Right()
    chip.claims = [
        lowering.Claim("aten.softmax.int", when=lambda x: x.results[0].dtype.itemsize > 2)
    ]
    chip.element_types = {torch.float32, torch.float16, torch.bool, torch.int32}
    report = lowering.check_backend(chip, only=["short rows"])
    assert (titles(report), report.declined) == (["short rows, float32"], {"aten.softmax.int": 3})


@pytest.mark.parametrize("version", [1, 2])
def test_versions_narrow_the_cases(version):
    chip = Right()
    chip.claims = [lowering.Claim("aten.scaled_dot_product_attention.default", versions=[version])]
    report = lowering.check_backend(chip, only=["keys that the batch shares, float32"])
    assert [title.startswith("version 2") for title in titles(report)] == [version == 2]


def test_dynamic_sizes_are_for_a_target_that_takes_them():
    class Stale(Right):
        """It sizes its buffer at the first call."""

        takes_dynamic_shapes = True

        def compile(self, program):
            widths = []
            return lambda x: widths.append(x.size(1)) or x.softmax(1) * (x.size(1) / widths[0])

    only = ["dynamic sizes, float32", "short rows, float32"]
    assert titles(lowering.check_backend(Right(), only=only)) == ["short rows, float32"]
    (failure,) = lowering.check_backend(Stale(), only=only).failures
    assert "(float32[?, ?], dim=1) differs from its body on inputs with n = 67, w = 5" in failure


@pytest.mark.one_in(2)
@pytest.mark.parametrize("eps", [None, 1e-5])
def test_a_vendors_composite_is_tried_through_ours(eps):
    class Chip(Tenstorrent):
        def compile(self, program):
            (norm,) = program.composites
            assert norm.name == "tenstorrent.rms_norm"
            return lambda x, w: F.rms_norm(x, w.shape, w, eps or norm.attributes["epsilon"])

    report = lowering.check_backend(Chip(), only=["rms_norm.default: a large eps, float32"])
    assert bool(report) == (eps is None)


def test_a_users_sample_has_no_transposes_of_our_cpu():
    class Chip(lowering.Backend):
        claims = (lowering.Claim("aten.gelu.default"),)

        def compile(self, program):
            assert "stablehlo.transpose" not in str(program)
            return F.gelu

    x, weight = torch.randn(2, 3, 5, 7), torch.randn(4, 3, 1, 1)
    model = lowering.export(lambda x: F.gelu(F.conv2d(x, weight)).mean(2), (x,))
    report = lowering.check_backend(Chip(), [model], only=["float32[2, 4, 5, 7]"])
    assert report.passed == {"aten.gelu.default": 1}


def loop_chip(indices):
    class Chip(lowering.Backend):
        claims = (lowering.Claim("lowering.loop_for"),)
        takes_dynamic_shapes = True

        def compile(self, program):
            def run(n, x):
                return torch.cat([x[:0], *(x + i for i in indices(int(n)))])

            return run

    return Chip()


@pytest.mark.parametrize(
    ("indices", "words"),
    [
        (range, "1 uses match"),
        (lambda n: range(1, n + 1), "differs from its body on five iterations"),
        (lambda n: range(max(n, 1)), "differs from its body on no iteration"),
        (lambda n: range(min(n, 64)), "differs from its body on as many iterations as fit"),
    ],
)
def test_mistakes_in_a_loop(indices, words):
    assert words in str(lowering.check_backend(loop_chip(indices), only=["no bound, float32"]))
