import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


def test_training_follows_eager(spy):
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)),
        *(nn.Dropout(0.3), nn.Flatten(), nn.Linear(64, 2)),
    )
    twin, x = copy.deepcopy(model), torch.randn(5, 3, 6, 6)

    def train(module):
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            module(x).square().mean().backward()
            optimizer.step()

    with pytest.warns(UserWarning, match="runs in eager") as caught:
        train(torch.compile(model, backend="lowering"))
    train(twin)
    assert_close(model.state_dict(), twin.state_dict(), atol=1e-5, rtol=1e-4)
    assert len(spy.runs) == 6
    text = " ".join(str(warning.message) for warning in caught)
    assert text.count("aten.dropout") == text.count("aten.batch_norm") == 1


def test_second_order_and_unused_results(spy):
    def function(x, w, unused):
        return (x @ w).tanh().t(), unused * 2, x.argmax(1), x.detach() + 1

    inputs = [torch.randn(3, 3, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    fast = torch.compile(function, backend="lowering")
    results = fast(*inputs)
    assert [result.requires_grad for result in results] == [True, True, False, False]
    results[0].sum().backward()
    assert inputs[2].grad is None
    assert torch.autograd.gradcheck(lambda *args: fast(*args)[:2], inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda *args: fast(*args)[0], inputs, fast_mode=True)
    assert len(spy.programs) == 1


def test_later_writes_do_not_change_the_gradient(spy):
    def gradient(wrap):
        torch.manual_seed(0)
        table, x = nn.Embedding(4, 3), torch.randn(2, 3, requires_grad=True)
        h = x * 1
        y = wrap(lambda h, i: (h + table(i)).square())(h, torch.tensor([1, 3]))
        h.zero_()
        table.weight.data.zero_()
        y.mul_(2).sum().backward()
        return x.grad, table.weight.grad

    assert_close(gradient(torch.compile(backend="lowering")), gradient(lambda f: f))
    assert len(spy.runs) == 1


def test_gradient_of_one_result_by_another(spy):
    def function(x):
        features = (x * 3).relu_()
        return features, features.square().sum()

    x = torch.randn(4, requires_grad=True)
    features, score = torch.compile(function, backend="lowering")(x)
    assert_close(torch.autograd.grad(score, features)[0], 2 * features)
    assert len(spy.runs) == 2


def no_grad_block(x):
    with torch.no_grad():
        scale = x.abs().max()
    return x / scale


def write_after_detach(x):
    return (x * 2).detach().add_(x.sin())


@pytest.mark.parametrize("function", [no_grad_block, write_after_detach])
def test_partly_detached(spy, function):
    x = torch.randn(4, requires_grad=True)
    results = [f(x).sum() for f in (torch.compile(function, backend="lowering"), function)]
    assert_close(*(torch.autograd.grad(result, x) for result in results))
    assert spy.runs


def test_custom_backward_is_kept(spy):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    x = torch.randn(4, requires_grad=True)
    with pytest.warns(UserWarning, match="autograd_function_apply"):
        torch.compile(lambda x: Reversed.apply(x.sin()), backend="lowering")(x).sum().backward()
    assert_close(x.grad, -x.cos())
    assert spy.runs


def test_first_call_under_a_checkpoint(spy):
    x = torch.randn(4, requires_grad=True)
    fast = torch.compile(lambda x: x.sin().exp(), backend="lowering")
    checkpoint(fast, x, use_reentrant=False).sum().backward()
    assert_close(x.grad, x.sin().exp() * x.cos())
    assert len(spy.programs) == 1
