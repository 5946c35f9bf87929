"""What `loop_for` means. The other tests of loops take eager as their oracle."""

import loop_cases
import pytest
import torch
from loop_cases import inputs
from torch.testing import assert_close

import lowering
from lowering import loop_for

X = torch.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    ("function", "column"),
    [
        (loop_cases.prefixes, [0.0, 0, 1, 0, 1, 2, 0, 1, 2, 3]),
        (loop_cases.two_columns, [1.0, 1, 3, 1, 3, 5, 1, 3, 5, 7]),
        (loop_cases.column_and_row, [1.0, 1, 3, 1, 3, 5, 1, 3, 5, 7]),
    ],
)
def test_examples(function, column):
    assert_close(function(*inputs(4, 10)), torch.tensor(column)[:, None])


@pytest.mark.parametrize("count", [3, torch.tensor(3), torch.tensor(3, dtype=torch.int32)])
def test_the_counter_is_a_scalar_int64_tensor(count):
    assert_close(loop_for(count, lambda i: i[None], ()), torch.arange(3))


def test_negative_dims():
    rows, columns = loop_for(2, lambda i, x: (x + i, x + i), (X,), [-2, -1])
    assert_close((rows, columns), (torch.cat([X, X + 1]), torch.cat([X, X + 1], 1)))


def test_no_iteration_reads_no_data():
    def body(i, rows):
        return rows[i][None].double(), (rows[i] > 0).nonzero().T

    results = loop_for(0, body, (torch.empty(0, 3),), [0, 1])
    assert [(x.shape, x.dtype) for x in results] == [((0, 3), torch.float64), ((1, 0), torch.int64)]


def test_no_iteration_of_a_body_that_only_eager_can_run():
    assert loop_for(0, lambda i: X if i > 0 else -X, ()).shape == (0, 3)


def test_gradients():
    x = torch.ones(4, requires_grad=True)
    loop_cases.prefixes(torch.tensor(3), x).sum().backward()
    assert x.grad.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: loop_for(-1, lambda i: X, ()), "trip count n_iter is negative"),
        (lambda: loop_for(torch.tensor(-2), lambda i: X, ()), "trip count n_iter is negative"),
        (lambda: loop_for(2, lambda i: X[:, : i + 1], ()), "disagree on dimension 1 of output 0"),
        (lambda: loop_for(2, lambda i: X.long() if i else X, ()), "int64 one in iteration 1"),
        (lambda: loop_for(2, lambda i: (X, X)[: i + 1], ()), "but 2 in iteration 1"),
        (lambda: loop_for(3, lambda i: X, (), max_sizes=5), "exceeds 5"),
    ],
)
def test_failed_checks(call, message):
    with pytest.raises(lowering.CheckError, match=rf"loop_for at {__file__}:\d+: .*{message}"):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: loop_for(2.0, lambda i: X, ()), "n_iter is a float"),
        (lambda: loop_for(torch.tensor([2]), lambda i: X, ()), "n_iter is a 1-d"),
        (lambda: loop_for(2, lambda i, x: x, X), "args is a Tensor"),
        (lambda: loop_for(2, X, ()), "body_fn is a Tensor"),
        (lambda: loop_for(2, lambda i: i, ()), "is 0-d"),
        (lambda: loop_for(2, lambda i: (), ()), "returned no tensor"),
        (lambda: loop_for(2, lambda i: (X, None), ()), "output 1 of body_fn is a NoneType"),
        (lambda: loop_for(2, lambda i: X, (), 2), "reduction_dim 2 is out of range"),
        (lambda: loop_for(2, lambda i: X, (), [0, 1]), "has 2 entries"),
        (lambda: loop_for(2, lambda i: X, (), max_sizes=0), "at least 1"),
    ],
)
def test_misuse(call, message):
    with pytest.raises(lowering.ArgumentError, match=rf"loop_for at {__file__}:\d+: .*{message}"):
        call()
