"""One trace stands for every iteration, so a body that Python makes differ is refused."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import lowering

N, X = torch.tensor(3), torch.arange(1.0, 3.0)


def counts(n, x):
    count = 0

    def body(_):
        nonlocal count
        count += 1
        return x * (count // 3)

    return lowering.loop_for(n, body, ())


def doubles(n, x):
    last = x + 1

    def body(_):
        nonlocal last
        last = last * 2
        return last

    return lowering.loop_for(n, body, ())


def appends(n, x):
    seen = []
    return lowering.loop_for(n, lambda i: seen.append(i) or x + 1, ()) + len(seen)


def iterates(n, x):
    factors = iter([1, 2, 3])
    return lowering.loop_for(n, lambda _: x * next(factors), ())


@pytest.mark.parametrize(
    ("model", "name"),
    [(counts, "count"), (doubles, "last"), (appends, "seen.1"), (iterates, "factors")],
)
def test_what_an_iteration_leaves_for_the_next_is_named(model, name):
    with pytest.raises(lowering.ArgumentError, match=rf"side_effects.py:\d+: .* carries '{name}'"):
        lowering.export(model, (N, X))


def test_a_tensor_of_the_body_cannot_be_read_after_the_loop():
    def model(n, x):
        kept = {"last": x}
        return lowering.loop_for(n, lambda i: kept.update(last=x * i) or x, ()), kept["last"] + 1

    with pytest.raises(lowering.ArgumentError, match=r"'kept\.last' is read after"):
        lowering.export(model, (N, X))


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_assignment_that_the_next_iteration_does_not_see():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.last = nn.utils.weight_norm(nn.Linear(2, 2)), None

        def step(self, i, x):
            self.last = self.layer(x * i)
            return self.last + torch.tensor([1.0, 2.0])

        def forward(self, n, x):
            return lowering.loop_for(n, self.step, (x,))

    model = Model()
    assert_close(lowering.compile(model, (N, X))(N + 1, X), model(N + 1, X))
