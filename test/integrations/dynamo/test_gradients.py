import copy

import pytest
import torch
import torch.nn.functional as F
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

    train(torch.compile(model, backend="lowering"))
    train(twin)
    assert_close(model.state_dict(), twin.state_dict(), atol=1e-5, rtol=1e-4)
    assert (len(spy.programs), len(spy.runs)) == (2, 6)


def test_second_order_and_unused_results():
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
    assert len(spy.runs) == 2


def test_gradient_of_one_result_by_another(spy):
    def function(x):
        features = (x * 3).relu_()
        return features, features.square().sum()

    x = torch.randn(4, requires_grad=True)
    features, score = torch.compile(function, backend="lowering")(x)
    assert_close(torch.autograd.grad(score, features)[0], 2 * features)
    assert len(spy.runs) == 3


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
    torch.compile(lambda x: Reversed.apply(x.sin()), backend="lowering")(x).sum().backward()
    assert_close(x.grad, -x.cos())
    assert spy.runs


def test_first_call_under_a_checkpoint(spy):
    x = torch.randn(4, requires_grad=True)
    fast = torch.compile(lambda x: x.sin().exp(), backend="lowering")
    checkpoint(fast, x, use_reentrant=False).sum().backward()
    assert_close(x.grad, x.sin().exp() * x.cos())
    assert len(spy.programs) == 2


def test_an_unused_result_spoils_no_gradient():
    def function(x):
        first, second = (x * 2).chunk(2)
        return x.sin(), x.abs().sqrt(), first + 1, second + 1

    x = torch.tensor([0.0, 1.0], requires_grad=True)
    results = torch.compile(function, backend="lowering")(x)
    (results[0].sum() + results[3].sum()).backward()
    assert_close(x.grad, x.cos() + torch.tensor([0.0, 2.0]))


def test_a_gradient_penalty_sees_the_same_dropout_and_statistics():
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.GELU())
    twin, x = copy.deepcopy(model), torch.randn(6, 4, requires_grad=True)
    for each in (torch.compile(model, backend="lowering"), twin):
        torch.manual_seed(1)
        y = each(x)
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (slope.square().sum() + y.mean()).backward()
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
    assert_close(model.state_dict(), twin.state_dict())


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.mix = nn.Embedding(11, 8, padding_idx=0), nn.Linear(8, 24)

    def forward(self, ids):
        heads = self.mix(self.table(ids)).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        logits = F.linear(F.layer_norm(mixed, [8]), self.table.weight)
        return F.cross_entropy(logits.flatten(0, 1), ids.flatten(), ignore_index=3)


class Images(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
            *(nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.Upsample(scale_factor=2.0, mode="bilinear")),
            *(nn.Conv2d(8, 4, 1), nn.GroupNorm(2, 4), nn.AvgPool2d(2)),
        )


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (Tied, lambda n: torch.randint(11, (n, n + 3))),
        (Images, lambda n: torch.randn(n, 3, 4 * n + 9, 5 * n + 8)),
    ],
)
def test_one_compile_trains_at_every_size(spy, make, draw):
    model = make()
    fast = torch.compile(model, backend="lowering", dynamic=True)
    for size in (4, 5, 6):
        x = draw(size)
        got, wanted = (
            torch.autograd.grad(f(x).sin().sum(), model.parameters()) for f in (fast, model)
        )
        assert_close(got, wanted, atol=1e-3, rtol=1e-3)
    assert (len(spy.programs), len(spy.runs)) == (2, 6)


def test_saved_tensors_are_freed_between_parts_of_the_backward(spy, monkeypatch):
    monkeypatch.setattr("lowering.integrations.dynamo.saving._SLACK_BYTES", 1)
    model = nn.Sequential(*(x for _ in range(4) for x in (nn.Conv2d(16, 16, 3, 1, 1), nn.Tanh())))
    fast, x = torch.compile(model, backend="lowering"), torch.randn(1, 16, 12, 12)
    got, wanted = (torch.autograd.grad(f(x).sum(), model.parameters()) for f in (fast, model))
    assert_close(got, wanted, atol=1e-4, rtol=1e-4)
    assert len(spy.runs) > 2


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "make",
    [
        lambda weights: torch.optim.AdamW(weights, lr=0.01),
        lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9, foreach=True),
    ],
)
def test_an_optimizers_step_is_one_partition(spy, make):
    model, x = nn.Linear(4, 3), torch.randn(5, 4)
    twin = copy.deepcopy(model)
    ours, theirs = make(model.parameters()), make(twin.parameters())
    steps = (model, torch.compile(ours.step, backend="lowering")), (twin, theirs.step)
    for _ in range(4):
        spy.runs.clear()
        for each, step in steps:
            each.zero_grad()
            each(x).square().sum().backward()
            step()
    assert_close(model.state_dict(), twin.state_dict())
    assert len(spy.runs) == 1


def test_a_large_step_is_cut_between_parameters(spy, monkeypatch):
    monkeypatch.setattr("lowering.integrations.dynamo.updates._LEAST_BYTES", 100)

    def step(weights, speeds):
        for weight, speed in zip(weights, speeds, strict=True):
            weight.sub_(speed.mul_(0.5).add_(weight))

    ours = [[torch.randn(16) for _ in range(3)] for _ in range(2)]
    theirs = copy.deepcopy(ours)
    torch.compile(step, backend="lowering")(*ours)
    step(*theirs)
    assert_close(ours, theirs)
    assert len(spy.runs) == 3
