"""A call that is like an earlier one skips the general checks. No other call may."""

import pytest
import torch
from torch.export import Dim

import lowering


def model(x, y):
    return x + y, x * y


@pytest.fixture(scope="module")
def fast():
    length = Dim("length", max=9)
    return lowering.compile(model, (torch.ones(4), torch.ones(4)), dynamic_shapes=[{0: length}] * 2)


def test_results_are_those_of_the_general_way(fast):
    x, y = torch.randn(8)[::2], torch.randn(4, requires_grad=True)
    for _ in range(2):
        assert type(fast(x, y)) is tuple
        torch.testing.assert_close(fast(x, y), fast(x, y=y), rtol=0, atol=0)
        torch.testing.assert_close(fast(x, y), model(x, y))


def test_zeros_that_have_no_memory(fast):
    x = torch.randn(4)
    assert torch.equal(fast(x, torch._efficientzerotensor(4))[0], x)


@pytest.mark.parametrize(
    "others",
    [
        [torch.ones(5)],
        [torch.ones(4, dtype=torch.int32)],
        [torch.ones(4, device="meta")],
        [torch.ones(4).to_sparse()],
        [torch.ones(4, 1)],
        [4.0],
        [],
        [torch.ones(4)] * 2,
    ],
)
def test_a_wrong_call_after_a_right_one_is_refused_each_time(fast, others):
    fast(torch.ones(4), torch.ones(4))
    for _ in range(2):
        with pytest.raises(lowering.ArgumentError):
            fast(torch.ones(4), *others)
