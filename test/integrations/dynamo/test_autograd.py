"""What autograd does in eager, and one node for a whole graph would not."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def compiled(function):
    return torch.compile(function, backend="lowering")


def assert_as_in_eager(scenario):
    """`scenario` takes what wraps a function, and a tensor that needs a gradient."""

    def run(wrap):
        torch.manual_seed(0)
        return scenario(wrap, torch.randn(3, 4, requires_grad=True)), torch.rand(1)

    assert_close(run(compiled), run(lambda function: function))


def drops(x):
    return F.dropout(x.sin().t(), 0.3) * torch.empty_like(x.t()).bernoulli_(0.6)


def drops_in_a_checkpoint(x):
    return checkpoint(drops, x, use_reentrant=False).cos()


@pytest.mark.parametrize("function", [drops, drops_in_a_checkpoint])
def test_masks_are_drawn_in_the_order_of_memory(spy, function):
    def scenario(wrap, x):
        y = wrap(function)(x)
        (first,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
        (second,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
        return y, first, torch.autograd.grad(second.sum(), x)

    assert_as_in_eager(scenario)
    assert len(spy.programs) == 2


def test_like_draws_stay_apart():
    def function(x):
        return F.dropout(x) - F.dropout(x), x * (torch.randn_like(x) - torch.randn_like(x))

    assert_as_in_eager(lambda wrap, x: wrap(function)(x))


def test_two_gradients_never_share_memory():
    a, b = torch.ones(2, 3, requires_grad=True), torch.ones(6, requires_grad=True)
    fast = compiled(lambda a, b: (a + b.view(2, 3)).square())
    for _ in range(3):
        fast(a, b).sum().backward()
    assert a.grad.flatten().tolist() == b.grad.tolist() == [12] * 6


class Pair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2, x * 3

    @staticmethod
    def backward(ctx, first, second):
        return first + (second + 1)


def test_a_custom_function_gets_zeros_for_an_unused_result():
    def scenario(wrap, x):
        return torch.autograd.grad(wrap(lambda x: Pair.apply(x))(x)[0].sum(), x)

    assert_as_in_eager(scenario)
    x = torch.ones(3, requires_grad=True)
    with pytest.raises(RuntimeError, match="custom autograd function"):
        torch.autograd.grad(compiled(lambda x: Pair.apply(x))(x)[0].sum(), x, create_graph=True)


def test_an_input_that_is_written_to_gets_all_of_its_gradient():
    def scenario(wrap, x):
        given = x * 1
        y = wrap(lambda given: given.relu_().sin())(given)
        found = torch.autograd.grad(y.sum() + given.sum(), (given, x), create_graph=True)
        return found, torch.autograd.grad(found[1].sum(), x)

    assert_as_in_eager(scenario)


def test_a_result_that_a_checkpoint_goes_on_from():
    def block(x):
        middle = x.sin()
        return middle, middle.exp()

    def scenario(wrap, x):
        middle, y = wrap(lambda x: checkpoint(block, x, use_reentrant=False))(x)
        return torch.autograd.grad(y.sum() + middle.sum(), (middle, x))

    with pytest.warns(UserWarning, match="goes on from a tensor that is returned"):
        assert_as_in_eager(scenario)


def test_a_batch_of_seeds():
    def scenario(wrap, x):
        function = wrap(lambda x: F.layer_norm(x, [4]).softmax(0))
        return torch.autograd.functional.jacobian(function, x, vectorize=True)

    with pytest.warns(UserWarning, match="the backward runs in eager"):
        assert_as_in_eager(scenario)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("turn", [torch.positive, torch.t], ids=["rows", "columns"])
def test_gradients_that_reuse_a_factorization(turn):
    def function(a, b):
        return a.det() + a.slogdet()[1] + torch.linalg.solve(a, b).square().sum()

    def scenario(wrap, x):
        square = turn(x[:, :3] + 3 * torch.eye(3))
        return torch.autograd.grad(wrap(function)(square, x[:, 3]), x)

    assert_as_in_eager(scenario)
    with pytest.raises(torch.linalg.LinAlgError):
        compiled(function)(torch.zeros(3, 3, requires_grad=True), torch.ones(3))
