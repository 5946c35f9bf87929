"""`pad` in every mode, with amounts of either sign."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from movement_cases import assert_matches_eager
from op_cases import case, dynamic, ramp

import lowering
from lowering.stablehlo.attributes import ELEMENT_TYPES, FLOAT8

EXACTLY = {"rtol": 0, "atol": 0}
MODES = ("constant", "reflect", "replicate", "circular")


@pytest.mark.one_in(2)
@pytest.mark.parametrize("mode", MODES)
def test_amounts_of_either_sign(mode):
    def model(x):
        rows = [F.pad(x[0, 0], pair, mode) for pair in itertools.product((-2, 0, 2), (-1, 0, 1))]
        return rows, F.pad(x[0], (3, -1, -1, 2), mode), F.pad(x, (1, 2, 0, -1, 1, 1), mode)

    assert_matches_eager(case(model, ramp(1, 2, 3, 4, 5)), **EXACTLY)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("mode", MODES)
def test_dynamic_sizes_and_amounts(mode):
    def model(x, y):
        n = y.shape[0]
        return F.pad(x, (2, -1, 1, 2), mode), F.pad(x, (n, 1), mode), F.pad(x, (1, -n), mode)

    sizes = (2, 5, 9, 3), (3, 4, 12, 5), (1, 6, 8, 2)
    example = dynamic(model, lambda b, h, w, n: (ramp(b, h, w), ramp(n)), *sizes)
    assert_matches_eager(example, **EXACTLY)


def test_padding_to_a_multiple_or_a_fixed_length():
    def model(x):
        return F.pad(x, (0, -x.shape[1] % 4)), F.pad(x, (0, 20 - x.shape[1]), value=-1)

    assert_matches_eager(dynamic(model, lambda n: (ramp(2, n),), (5,), (14,), (7,)), **EXACTLY)


def test_every_dtype_is_kept():
    def model(tensors):
        filled = [F.pad(x, (1, -1, 0, 1), value=2.7) for x in tensors]
        numbers = [x for x in tensors if x.dtype not in (torch.bool, *FLOAT8)]
        return filled, [F.pad(x, (2, 1), mode) for x in numbers for mode in MODES[1:3]]

    assert_matches_eager(case(model, [ramp(2, 3, dtype=t) for t in ELEMENT_TYPES]), **EXACTLY)


def test_empty_inputs_and_results():
    def model(x, empty):
        return F.pad(empty, (1, 0, 0, 2), value=4), F.pad(x, (-1, -2)), F.pad(x, (-3, 2), value=5)

    assert_matches_eager(case(model, ramp(2, 3), ramp(0, 3)), **EXACTLY)


@pytest.mark.parametrize("mode", ["reflect", "circular"])
def test_an_input_too_short_for_its_padding_is_rejected(mode):
    example = dynamic(lambda x: F.pad(x, (4, 0), mode), lambda n: (ramp(1, 2, n),), (9,), (3,))
    fast = lowering.compile(example.model, example.args, dynamic_shapes=example.dynamic_shapes)
    with pytest.raises(lowering.ArgumentError):
        fast(*example.other_args[0])
