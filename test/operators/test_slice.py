"""A part of what `python test/operators` runs, and another at each commit."""

import random

import pytest
from operators import samples, table
from operators.results import DTYPES, NOT_COUNTED, PASS
from operators.trial import Trial
from sampling import ROTATION

OPERATORS_FOR_EACH_DTYPE = 6
# Each of these has a formula of its own, or a special case at zero, infinity or NaN.
EDGE_CASES = {
    "float32": "acosh asinh copysign digamma div.floor_rounding erfc erfinv fmax frexp hypot igamma"
    " lgamma nextafter pow remainder sinh special.bessel_y1 special.legendre_polynomial_p"
    " special.log_ndtr special.zeta",
    "float64": "special.zeta",
    "int64": "bitwise_left_shift bitwise_right_shift floor_divide fmod lcm pow remainder",
    "uint8": "abs floor_divide neg sign",
}


def assert_all_pass(groups):
    trial = Trial()
    trial.settle(groups)
    assert [line for line in trial.failures() if not line.startswith(NOT_COUNTED)] == []
    assert [outcome for outcome, _ in trial.outcomes.values()].count(PASS) >= len(groups) > 0


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", DTYPES)
def test_operators_that_the_manual_lists_pass(dtype):
    listed = [name for name in table.passing() if samples.supported(name, [dtype])]
    names = random.Random(f"{dtype} {ROTATION}").sample(listed, OPERATORS_FOR_EACH_DTYPE)
    assert_all_pass([samples.choose(name, dtype)[-2:] for name in names])


@pytest.mark.one_in(2)
@pytest.mark.parametrize("dtype", EDGE_CASES)
def test_extreme_values_match_eager(dtype):
    assert_all_pass([samples.extremes(name, dtype) for name in EDGE_CASES[dtype].split()])
