"""Back ends with one kernel each, which is right unless it is told to make a mistake."""

import functools
from collections import defaultdict

import pytest

import lowering
from lowering.tools.conformance.cases import title
from lowering.tools.conformance.samples import SAMPLES


class Chip(lowering.Backend):
    """The kernel takes the mistake, then the composite's operands and attributes by name."""

    def __init__(self, composite, kernel, mistake=None):
        self.claims = [lowering.Claim(composite, versions=None)]
        self._kernel = functools.partial(kernel, mistake)

    def compile(self, program):
        settings = dict(program.composites[0].attributes)
        names = settings.pop("operand_names")

        def run(*inputs):
            operands = defaultdict(list)
            for name, x in zip(names, inputs, strict=True):
                operands[name.replace("self", "input")].append(x)
            given = {name: xs[0] if len(xs) == 1 else xs for name, xs in operands.items()}
            return self._kernel(**given, **settings)

        return run


def each_case(kernels, one_in):
    """Runs a test on the static cases of these composites."""
    cases = [
        pytest.param(Chip(name, kernel), found := title(name, sample.name, dtype), id=found)
        for name, kernel in kernels.items()
        for sample in SAMPLES.get(name, ())
        for dtype in sample.dtypes
        if not sample.is_dynamic
    ]
    return sampled(("chip", "case"), cases, one_in)


def each_mistake(table, one_in):
    pairs = [(case, mistake) for case, mistakes in table.items() for mistake in mistakes]
    return sampled(("case", "mistake"), pairs, one_in)


def sampled(names, cases, one_in):
    return lambda test: pytest.mark.one_in(one_in)(pytest.mark.parametrize(names, cases)(test))


def assert_passes(chip, case):
    report = lowering.check_backend(chip, only=[case])
    assert report, str(report)


def assert_is_caught(kernels, case, mistake):
    """The numbers must show the mistake: a crash does not count.

    `case` is a title, with only as much of the composite's name as tells it from the others.
    """
    part, _, rule = case.rpartition(": ")
    (name,) = (name for name in kernels if not part or f".{part}." in f".{name}.")
    only = [f"{name}: {rule}"]
    assert_passes(Chip(name, kernels[name]), *only)
    report = lowering.check_backend(Chip(name, kernels[name], mistake), only=only)
    assert "differs from its body" in str(report)
