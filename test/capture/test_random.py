"""Random ops in an exported model."""

import math

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close

import lowering

COUNT = 20_000


def word_pair(key, counter):
    """Threefry-2x32, in Python's integers."""
    mask, keys = 2**32 - 1, [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    a, b = counter[0] + keys[0], (counter[1] + keys[1]) & mask
    for group in range(5):
        for distance in [(13, 15, 26, 6), (17, 29, 16, 24)][group % 2]:
            a = (a + b) & mask
            b = ((b << distance | b >> (32 - distance)) & mask) ^ a
        a, b = (a + keys[(group + 1) % 3]) & mask, (b + keys[(group + 2) % 3] + group + 1) & mask
    return a, b


def documented(seed, call, stream, count):
    key = word_pair(word_pair(divmod(seed, 2**32)[::-1], (call, 0)), (stream, 0))
    return torch.tensor([word_pair(key, (i, 0))[0] >> 8 for i in range(count)]) / 2**24


def two_draws(x):
    return torch.rand_like(x), torch.rand(3)


def test_the_numbers_follow_the_documented_formula():
    assert word_pair((0, 0), (0, 0)) == (0x6B200159, 0x99BA4EFE)  # The authors' known answer.
    x, seed = torch.ones(5), 2**40 + 7
    fast = lowering.compile(two_draws, (x,), dynamic_shapes=({0: Dim("n")},))
    fast.state.update({"random_seed": seed})
    for call, size in enumerate((5, 37)):
        wanted = documented(seed, call, 0, size), documented(seed, call, 1, 3)
        assert_close(fast(torch.ones(size)), wanted, atol=0, rtol=0)
    assert fast.state["random_calls"] == 2


def test_every_target_and_thread_count_gives_the_same(tmp_path):
    x = torch.ones(300, 500)
    program = lowering.export(two_draws, (x,))
    fast = lowering.compile(program, threads=1)
    first = fast(x)
    others = [{"threads": 3}, {"target": "xla"}, {"target": "cuda-sim"}]
    for settings in others:
        assert_close(lowering.compile(program, **settings)(x), first, atol=0, rtol=0)
    fast.save(tmp_path / "saved")
    assert_close(lowering.load(tmp_path / "saved")(x), fast(x), atol=0, rtol=0)
    fast.state.reset()
    assert_close(fast(x), first, atol=0, rtol=0)


WEIGHTS = torch.tensor([1.0, 0.0, 3.0, 4.0])
DRAWS = {
    "rand": lambda x: torch.rand(COUNT, dtype=torch.float64),
    "half": lambda x: torch.rand_like(x, dtype=torch.bfloat16),
    "randn": torch.randn_like,
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "bernoulli_": lambda x: x.clone().bernoulli_(0.8),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "normal_": lambda x: x.clone().normal_(1, 2),
    "normal": lambda x: torch.normal(x, x * 3),
    "exponential_": lambda x: x.clone().exponential_(2),
    "log_normal_": lambda x: x.clone().log_normal_(0, 0.5),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "cauchy_": lambda x: x.clone().cauchy_(1, 2),
    "multinomial": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 1),
    "second of two": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 2)[:, 1],
    "replacement": lambda x: torch.multinomial(x[:4] * WEIGHTS, COUNT, True),
    "randperm": lambda x: torch.randperm(COUNT).diff(),
}


def test_distributions_are_eagers():
    def draw_all(x):
        return {name: draw(x) for name, draw in DRAWS.items()}

    torch.manual_seed(0)
    x = torch.ones(COUNT)
    ours, theirs = lowering.compile(draw_all, (x,))(x), draw_all(x)
    for name in DRAWS:
        assert (ours[name].shape, ours[name].dtype) == (theirs[name].shape, theirs[name].dtype)
        a, b = (each[name].flatten().double().sort().values for each in (ours, theirs))
        ranks = [torch.searchsorted(each, torch.cat([a, b]), right=True) for each in (a, b)]
        # Kolmogorov and Smirnov's distance, which equal distributions pass all but once in 10^5.
        assert (ranks[0] - ranks[1]).abs().max() / COUNT < 2.5 * math.sqrt(2 / COUNT), name


def test_in_a_branch():
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: torch.rand_like(x), lambda x: x * 2, (x,))

    x = torch.ones(4)
    assert_close(lowering.compile(function, (x,))(x), documented(0, 0, 0, 4))


def test_refusals():
    def looping(x):
        return lowering.loop_for(2, lambda i, x: x + torch.rand(4), (x,))

    x = torch.ones(4)
    with pytest.raises(lowering.UnsupportedError, match=r"aten.rand.* inside a loop"):
        lowering.export(looping, (x,))
    with pytest.raises(lowering.UnsupportedError, match=r"aten.poisson.* it is random"):
        lowering.export(torch.poisson, (x,))
    with pytest.raises(lowering.ArgumentError, match="draws random numbers"):
        lowering.verify(two_draws, (x,))
    with pytest.raises(lowering.CheckError, match=r"must be in \[0, 1\]"):
        lowering.compile(torch.bernoulli, (x,))(x * 2)
