import lowering
from lowering.backends.samples import default_samples
from lowering.preserve import DEFAULT_PRESERVE


class Naive(lowering.Backend):
    """A softmax that does not subtract the maximum, and adds a little to its divisor."""

    claims = (lowering.Claim("aten.softmax.int"),)

    def compile(self, program):
        dim = program.composites[0].attributes["dim"]
        return lambda x: x.exp() / (x.exp().sum(dim, keepdim=True) + 1e-7)


def test_generated_inputs_find_what_the_example_does_not():
    report = lowering.check_backend(Naive())
    assert not report
    assert all("on large inputs" in failure for failure in report.failures)


def test_each_default_composite_has_samples():
    programs = list(default_samples(lambda _: True))
    names = {x.name for program in programs for x in program.composites}
    assert names == {name for name in DEFAULT_PRESERVE if name.startswith("aten.")}
