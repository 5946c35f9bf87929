import os
import signal

import pytest
import torch

import lowering

LARGE = torch.ones(300, 300)  # PyTorch copies this on several threads.


@pytest.fixture(autouse=True)
def two_torch_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def holds_in_child(check):
    if not (child := os.fork()):
        signal.alarm(60)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


class Relay(lowering.Backend):
    def compile(self, program):
        return lowering.compile(program)


@pytest.mark.parametrize("target", ["cpu", Relay()], ids=str)
def test_a_child_can_write_to_a_large_input(target):
    fast, x = lowering.compile(lambda x: x.add_(1) * 2, (LARGE.clone(),), target=target), LARGE * 1
    fast(x)
    assert holds_in_child(lambda: fast(x).unique().tolist() == [6])
    assert fast(x).unique().tolist() == [6]


def test_xla_refuses_in_a_child():
    fast = lowering.compile(torch.neg, (LARGE,), target="xla")

    def is_refused():
        with pytest.raises(lowering.UnsupportedError, match="after fork"):
            fast(LARGE)
        return True

    assert holds_in_child(is_refused)
