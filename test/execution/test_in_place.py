"""State and written inputs are updated where they are, and a failure puts them back."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from execution.test_from_c import assert_results, build, run
from execution.test_interrupt import ENDLESS, count, interrupt, press_ctrl_c, signals_to
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

pytestmark = pytest.mark.cpu_only


def arguments():
    table = torch.arange(216.0).view(3, 3, 6, 4).clone()
    return table, -torch.arange(24.0).view(3, 2, 4), torch.tensor([4, 1])


def slices(table, x, _):
    table[1, :, 2:4] = x
    table[:1, :2, 3:5] = x[:2]
    table[2, 1, 0] = 7
    table.view(9, 6, 4)[6:, 1:3] += x


def indices(table, x, rows):
    table[1].index_copy_(1, rows, x)
    table[2, :, rows] = x
    table[0, :, rows] += x
    table[0, 0].index_add_(0, rows * 0, x[0])


def start_from_data(table, x, rows):
    start = rows[0].item()
    torch._check(start >= 0)
    torch._check(start <= 4)
    table[0, :, start : start + 2] = x


def read_before_the_write(table, x, _):
    old = table[0, :, 1:3].clone()
    table[0, :, 1:3] = x
    return old + 1


@pytest.mark.one_in(2)
@pytest.mark.usefixtures("guarded")
@pytest.mark.parametrize("write", [slices, indices, start_from_data, read_before_the_write])
def test_a_write_costs_only_its_own_size_and_can_be_undone(write):
    def model(table, x, rows, picked):
        return write(table, x, rows), table.flatten()[table[0, 0, 0, :1].long() + picked]

    picked = torch.tensor([0])
    fast = lowering.compile(model, (*arguments(), picked))
    whole = [x.name for x in fast.kernels if "_3x3x6x4" in x.name or "_9x6x4" in x.name]
    assert whole
    assert all(name.endswith("_in_place") for name in whole)

    ours, eager = arguments(), arguments()
    with pytest.raises(lowering.CheckError):
        fast(*ours, picked + 999)
    assert_close(ours, eager)
    assert_close(fast(*ours, picked), model(*eager, picked))
    assert_close(ours, eager)


def put(table, row, x):
    table[row] = x.flip(0)
    return table.sum()


def test_inputs_that_cannot_be_written_where_they_are():
    row = torch.tensor([0])
    fast = lowering.compile(put, (torch.zeros(4, 64), row, torch.ones(1, 64)))
    for make in (
        lambda x: (x, row, x[:1]),
        lambda x: (x.T.contiguous().T, row, x[1:2] * 2),
    ):
        ours, eager = (make(torch.arange(256.0).view(4, 64)) for _ in range(2))
        assert_close((fast(*ours), ours), (put(*eager), eager))


def test_autograd_and_numpy_see_the_write():
    row, x = torch.tensor([1]), torch.ones(1, 3)
    fast = lowering.compile(put, (torch.zeros(2, 3), row, x))
    table, array = torch.zeros(2, 3), np.zeros((2, 3), np.float32)
    product = (torch.ones(3, requires_grad=True) * table).sum()
    fast(table, row, x), fast(array, row, x)
    assert array.sum() == 3
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_each_case_of_sizes_writes_in_place():
    def model(table, spare, x):
        table[: x.shape[0]] = x
        if x.shape[0] == 1:
            spare.copy_(table * 2)
        return table.sum(0)

    example = torch.zeros(9, 4), torch.zeros(9, 4), torch.ones(3, 4)
    fast = lowering.compile(model, example, dynamic_shapes=(None, None, {0: Dim("n", max=9)}))
    assert sum(x.calls for x in fast.kernels if x.name.endswith("_in_place")) == 2
    ours, eager = ([torch.zeros(9, 4), torch.ones(9, 4)] for _ in range(2))
    for x in map(torch.randn, ((5, 4), (1, 4), (0, 4), (9, 4))):
        assert_close((fast(*ours, x), ours), (model(*eager, x), eager))


class Log(nn.Module):
    """Writes, and then loops for as long as it is told to."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(8, 4))
        self.register_buffer("length", torch.tensor(0))

    def forward(self, n):
        self.rows.index_fill_(0, self.length[None], 1)
        self.length += 1
        return count(n + self.rows.sum().long())


@pytest.fixture(scope="module")
def log():
    return lowering.compile(Log(), (torch.tensor(1),))


def filled(state):
    return state["rows"].sum().item() / 4, state["length"].item()


def test_a_tensor_that_was_read_stays_as_it_was(log):
    log.state.reset()
    assert any(kernel.name.endswith("_in_place") for kernel in log.kernels)
    before, whole = log.state["rows"], copy.copy(log.state)
    log(torch.tensor(1))
    log.state["rows"].fill_(5)
    interrupt(log, ENDLESS)
    assert (before.any(), filled(whole), filled(log.state)) == (False, (0, 0), (1, 1))


def test_a_handler_and_another_threads_child_see_no_running_write(log):
    def in_a_child():
        if not (child := os.fork()):
            log(torch.tensor(1))
            os._exit(filled(log.state) != (1, 1))
        return os.waitpid(child, 0)[1]

    def look():
        with ThreadPoolExecutor(1) as pool:
            seen.extend([filled(log.state), pool.submit(in_a_child).result()])
        press_ctrl_c()

    seen = []
    log.state.reset()
    with pytest.raises(KeyboardInterrupt), signals_to(lambda: seen or seen.append(0) or look()):
        log(ENDLESS)
    assert seen == [0, (0, 0), 0]


def test_lowering_run_gives_a_written_input_as_a_result(tmp_path):
    table, row, x = torch.zeros(4, 3), torch.tensor([2]), torch.ones(1, 3)
    lowering.compile(put, (table, row, x)).save(folder := tmp_path / "put")
    process = run([build(folder, tmp_path / "program")], folder, table, row, x)
    assert_results(process, (put(table, row, x), table))
