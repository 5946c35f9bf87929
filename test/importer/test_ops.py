"""The bodies of composites, on StableHLO's interpreter, against eager."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from interpreter import interpret
from op_cases import CASES

from lowering import export


def assert_matches_eager(program, model, args):
    torch.testing.assert_close(interpret(program, *args), model(*args), equal_nan=True)


@pytest.mark.parametrize(
    "name", ["small_unet", "transformer_layer", "softmax_dtype", "rms_norm", "dynamic_resize_like"]
)
def test_preserving_nothing_gives_the_same_values(name):
    case = CASES[name]
    program = export(case.model, case.args, dynamic_shapes=case.dynamic_shapes, preserve=[])
    assert "composite" not in str(program)
    assert_matches_eager(program, case.model, case.args)


@pytest.mark.one_in(2)
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    mode=st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic"]),
    size=st.tuples(st.integers(1, 9), st.integers(1, 70)),
    scale=st.tuples(st.floats(1, 2.4), st.floats(0.3, 2.4)),
    by_size=st.booleans(),
)
def test_resize_picks_eagers_pixels(mode, size, scale, by_size):
    scale = (scale[0], max(scale[1], 1.01 / size[1]))
    target = [int(n * s) for n, s in zip(size, scale, strict=True)]
    how = {"size": target} if by_size else {"scale_factor": scale}
    x = torch.arange(size[0] * size[1]).view(1, 1, *size).sin()

    def model(x):
        return F.interpolate(x, mode=mode, **how)

    assert_matches_eager(export(model, (x,)), model, (x,))
