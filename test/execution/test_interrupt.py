"""A signal whose handler raises ends a call, wherever that is. Any other leaves it alone.

Each long call here would take minutes or never end.
"""

import contextlib
import os
import resource
import signal

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

ENDLESS = torch.tensor(2**62)


@contextlib.contextmanager
def signals_to(handler):
    """Every 20 ms of the process's time, and so only once a call is under way."""
    previous = signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def press_ctrl_c():
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.default_int_handler(signal.SIGINT, None)


def interrupt(fast, *args):
    with pytest.raises(KeyboardInterrupt), signals_to(press_ctrl_c):
        fast(*args)


def count(n):
    def step(i, noise):
        return i + 1, (noise * 5 + i) % 1009

    return torch.while_loop(lambda i, _: i < n, step, (torch.tensor(0), torch.tensor(1)))[1]


class Iterating(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, n, x):
        self.calls += 1
        return torch.while_loop(lambda i, _: i < n, lambda i, x: (i + 1, x.sin()), (n * 0, x))[1]


def all_pairs(x):
    return (x[:, None] * x).sin().sum()


def attend(x):
    heads = x.view(1, 1, -1, 1).expand(1, 1, -1, 4)
    return F.scaled_dot_product_attention(heads, heads, heads)


def compile_for_any_length(function, **options):
    shapes = ({0: Dim.DYNAMIC},)
    return lowering.compile(function, (torch.ones(9),), dynamic_shapes=shapes, **options)


@pytest.mark.parametrize("target", ["cpu", "cuda-sim"])
def test_a_loop_without_kernels(target):
    fast, few = lowering.compile(count, (ENDLESS,), target=target), torch.tensor(200)
    before = fast(few)
    interrupt(fast, ENDLESS)
    assert fast(few) == before


def test_a_loop_of_kernels_keeps_its_state_and_no_memory():
    x, once = torch.ones(2**23), torch.tensor(1)
    fast = lowering.compile(Iterating(), (once, x))
    fast(once, x)
    interrupt(fast, ENDLESS, x)
    held = resident_bytes()
    for _ in range(3):
        interrupt(fast, ENDLESS, x)
    assert resident_bytes() - held < x.nbytes
    assert fast.state["calls"] == 1
    assert_close(fast(once, x), x.sin())


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * resource.getpagesize()


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (all_pairs, {}),
        (attend, {"threads": 1}),
        (attend, {"threads": 3}),
        (attend, {"target": "cuda-sim"}),
    ],
    ids=lambda x: getattr(x, "__name__", None),
)
def test_one_long_kernel(function, options):
    fast, short = compile_for_any_length(function, **options), torch.rand(70)
    interrupt(fast, torch.rand(2**21))
    assert_close(fast(short), function(short))


def test_loops_that_poll_take_each_element_once():
    def serial(x):
        whole = x.long()
        counts = torch.zeros(9).index_add(0, whole, x)
        return whole.sum(), x.argmax(), x.softmax(0), x.sort().values, counts

    fast = compile_for_any_length(serial)
    for length in (4096, 4097, 300_001):
        x = torch.randint(8, (length,)).float()
        x[-1] = 8
        assert_close(fast(x), serial(x), rtol=1e-4, atol=0)


def test_a_handler_that_returns_leaves_the_call_alone():
    fast = compile_for_any_length(attend, threads=2)
    x, other, seen = torch.rand(4000), torch.rand(700), []
    meanwhile = fast(other)
    # Until a call is so long that the handler runs during it, and not just before and after.
    while len(seen) < 3:
        x = torch.rand(len(x) * 3 // 2)
        assert len(x) < 200_000
        seen.clear()
        with signals_to(lambda: seen.append(fast(other))):
            result = fast(x)
    assert torch.equal(result, fast(x))
    assert all(torch.equal(result, meanwhile) for result in seen)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_that_a_handler_forks_does_not_wait_for_its_parents_threads():
    fast, children = compile_for_any_length(attend, threads=2), []

    def fork():
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if child := os.fork():
            children.append(child)
            raise KeyboardInterrupt

    x = torch.rand(2**21)
    try:
        with pytest.raises(KeyboardInterrupt), signals_to(fork):
            fast(x)
    except RuntimeError as error:
        os._exit(7 if "forked" in str(error) else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(children[0], 0)[1]) == 7
