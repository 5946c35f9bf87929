"""Writes to inputs, buffers and attributes, over several calls, against eager."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from interpreter import interpret
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering


def ramp(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).view(shape)


def writes_in_many_ways(whole, part, pair, counts, *, out):
    before = whole.clone()
    whole.mul_(2).add_(part[0])
    part[1:, ::2] = -before[:2, :2]
    part.t()[1].fill_(whole.sum())
    pair["a"].copy_(pair["b"][0])
    counts += whole[0] > 10
    counts[-1] = 7.9
    torch.add(before, part, out=out)
    return whole, before, part[1], F.relu(out, inplace=True)


def many_arguments():
    pair = {"a": torch.zeros(2, 4, dtype=torch.int32), "b": ramp(2, 4) / 3}
    return (ramp(3, 4), -ramp(4, 3).t(), pair, torch.arange(4)), {"out": torch.zeros(6, 4)[::2]}


def test_inputs_are_written_and_returned_as_in_eager():
    (args, kwargs), (eager_args, eager_kwargs) = many_arguments(), many_arguments()
    fast = lowering.compile(writes_in_many_ways, args, kwargs)
    assert_close((args, kwargs), (eager_args, eager_kwargs))
    for _ in range(2):
        actual = fast(*args, **kwargs)
        assert_close(actual, writes_in_many_ways(*eager_args, **eager_kwargs))
        assert_close((args, kwargs), (eager_args, eager_kwargs))
    assert actual[0] is args[0] and actual[3] is kwargs["out"]


def write_at(cache, position, x):
    cache[0, position] = x[0]
    cache[1, position : position + 2] = x
    cache[2, ..., position.item() - 1] = 7
    cache.data.mul_(2)
    position += 1


def test_writes_at_a_position_that_a_tensor_holds():
    actual, expected = ((torch.zeros(3, 4, 3), torch.tensor(0), ramp(2, 3)) for _ in "ae")
    fast = lowering.compile(write_at, actual)
    for _ in range(3):
        assert fast(*actual) is write_at(*expected)
        assert_close(actual, expected)
    with pytest.raises(lowering.CheckError):
        fast(*actual)


def test_a_model_may_only_write_and_have_dynamic_sizes():
    def double(x):
        x[:, 1:] *= 2

    fast = lowering.compile(double, (ramp(3, 4),), dynamic_shapes=({0: Dim("n")},))
    for rows in (1, 5):
        x, expected = ramp(rows, 4), ramp(rows, 4)
        assert fast(x) is double(expected)
        assert_close(x, expected)


def write_then_read(a, b):
    a.add_(1)
    return a * b


SHARED = {
    "same": lambda x: (x, x),
    "shifted": lambda x: (x[1:], x[:-1]),
    "transposed": lambda x: (x, x.t()),
}


@pytest.mark.parametrize("name", SHARED)
def test_inputs_that_share_memory_as_in_the_example(name):
    fast = lowering.compile(write_then_read, SHARED[name](ramp(4, 4)))
    x, eager = ramp(4, 4), ramp(4, 4)
    assert_close(fast(*SHARED[name](x)), write_then_read(*SHARED[name](eager)))
    assert_close(x, eager)
    with pytest.raises(lowering.ArgumentError, match="share memory as they did"):
        fast(*(view.clone() for view in SHARED[name](x)))


def test_sharing_that_the_example_lacked_is_refused_only_where_it_shows():
    fast = lowering.compile(write_then_read, (ramp(4), ramp(4)))
    x = ramp(4, 2)
    with pytest.raises(lowering.ArgumentError, match="uses 'b' after it writes to 'a'"):
        fast(x[:, 0], x[:, 0])
    with pytest.raises(lowering.ArgumentError, match="at one address"):
        fast(torch.ones(1).expand(4), ramp(4))
    assert_close(fast(x[:, 0], x[:, 1]), write_then_read(*ramp(4, 2).t()))

    doubled = ramp(4)
    lowering.compile(lambda a, b: a.add_(b), (ramp(4), ramp(4)))(doubled, doubled)
    assert_close(doubled, ramp(4) * 2)


class Memory(nn.Module):
    """Keeps state in every place that a module can."""

    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("rows", torch.zeros(4, 3), persistent=False)
        self.register_buffer("broadcast", torch.zeros(2, 3, dtype=torch.int32))
        self.register_buffer("assigned", torch.ones(3))
        self.linear = nn.Linear(3, 3)
        self.linear.register_buffer("alias", self.rows, persistent=False)
        self.attribute = torch.zeros(3)
        self.history = [torch.zeros(3), torch.zeros(3)]

    def forward(self, x):
        self.rows[self.calls] = self.linear(x)
        self.calls += 1
        self.broadcast.copy_(x * 1.7)
        previous, self.assigned = self.assigned, self.assigned * 0.5 + x
        self.attribute.add_(1)
        self.history[0], self.history[1] = self.history[1], x
        with torch.no_grad():
            self.linear.bias.mul_(0.5)
        total = self.linear.alias.sum(0) + self.attribute + self.history[0]
        return total, previous, self.broadcast * 2


STEPS = list(ramp(4, 3))


@pytest.fixture(scope="module")
def memory():
    torch.manual_seed(0)
    model = Memory().eval()
    eager = copy.deepcopy(model).requires_grad_(False)
    program = lowering.export(model, (STEPS[0],))
    return model, program, lowering.compile(program), [eager(x) for x in STEPS]


@pytest.fixture
def fast(memory):
    memory[2].state.reset()
    return memory[2]


def test_state_carries_over_and_the_model_is_left_alone(memory, fast):
    model, _, _, expected = memory
    assert_close([fast(x) for x in STEPS], expected)
    assert fast.state["calls"] == 4 and fast.state["attribute"].eq(4).all()
    assert model.calls == 0 and not model.attribute.any() and not model.history[1].any()


def test_a_failed_call_leaves_the_state(fast):
    fast.state.update({"calls": torch.tensor(4)})
    with pytest.raises(lowering.CheckError):
        fast(STEPS[0])
    assert fast.state["calls"] == 4 and not fast.state["attribute"].any()


def test_saved_forms_keep_the_state(memory, fast, tmp_path):
    _, program, _, expected = memory
    fast(STEPS[0])
    fast.save(tmp_path / "artifact")
    loaded = lowering.load(tmp_path / "artifact")
    assert_close(loaded(STEPS[1]), expected[1])
    loaded.state.reset()
    assert_close(loaded(STEPS[0]), expected[0])

    program.save(tmp_path / "program")
    again = lowering.compile(tmp_path / "program")
    again.state = fast.state
    assert_close([again(STEPS[1]), fast(STEPS[2])], expected[1:3])


def test_stablehlo_returns_the_new_state(memory):
    _, program, _, expected = memory
    assert_close(interpret(program, STEPS[0]), expected[0])


def test_wrong_state_is_named(fast):
    with pytest.raises(lowering.ArgumentError, match=r"'linear.weight' is not state"):
        fast.state.update({"linear.weight": torch.zeros(3, 3)})
    with pytest.raises(lowering.ArgumentError, match=r"'assigned': expected .*float32\[3\]"):
        fast.state.update({"calls": torch.tensor(1), "assigned": torch.zeros(4)})
    with pytest.raises(lowering.ArgumentError, match=r"state.update"):
        fast.state = {}
    assert fast.state["calls"] == 0


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))
        self.register_buffer("step", torch.ones(()))

    def forward(self):
        return self.calls.add_(self.step) * 1


@pytest.mark.parametrize("is_functional", [False, True])
def test_threads_take_turns_and_new_weights_may_set_the_state(is_functional):
    exported = torch.export.export(Counter(), ())
    fast = lowering.compile(exported.run_decompositions() if is_functional else exported)
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda _: fast().item(), range(40))) == list(range(1, 41))
    fast.update_weights({"step": torch.tensor(2.0)})
    assert fast() == 42
    fast.update_weights({"step": torch.tensor(3.0), "calls": torch.tensor(10.0)})
    assert fast() == 13


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.carry = nn.LSTM(3, 2), (torch.zeros(1, 2), torch.zeros(1, 2))

    def forward(self, x):
        y, self.carry = self.lstm(x, self.carry)
        return y


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_tuple_of_tensors_is_state_even_if_it_starts_as_one_tensor_twice():
    model = Streaming().requires_grad_(False)
    fast = lowering.compile(model, (ramp(1, 3),))
    assert_close([fast(x[None]) for x in STEPS], [model(x[None]) for x in STEPS])
    model.carry = (torch.zeros(1, 2),) * 2
    fast = lowering.compile(model, (ramp(1, 3),))
    assert_close([fast(x[None]) for x in STEPS], [model(x[None]) for x in STEPS])


def test_writes_that_cannot_be_kept_are_named():
    with pytest.raises(lowering.UnsupportedError, match="shape or strides of 'x'"):
        lowering.export(lambda x: x.t_(), (ramp(2, 2),))
    with pytest.raises(lowering.ExportError, match="rank of an input"):
        lowering.export(lambda x: x.unsqueeze_(0), (ramp(2),))
    with pytest.raises(lowering.ExportError, match=r"assigns to a tensor's \.data at "):
        lowering.export(lambda x: setattr(x, "data", x * 2), (ramp(2),))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "model",
    [
        lambda x: x.contiguous().add_(1) * 2,
        lambda x: x.reshape(-1).add_(1) * 2,
        lambda x: (x.flatten(), x.add_(1))[0] * 2,
        lambda x: ((y := x * 2).flatten()[1:].add_(1), y)[1],
    ],
    ids=["contiguous", "reshape", "operand", "intermediate"],
)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_strides_are_checked_where_they_decide_if_a_write_is_to_a_view(model, is_transposed):
    def made(is_transposed):
        return ramp(4, 3).t() if is_transposed else ramp(3, 4)

    fast = lowering.compile(model, (made(is_transposed),))
    x, eager = made(is_transposed), made(is_transposed)
    assert_close((fast(x), x), (model(eager), eager))
    with pytest.raises(lowering.ArgumentError, match="reshape or contiguous"):
        fast(made(not is_transposed))


def test_strides_are_free_where_no_write_shows_a_view():
    def model(x):
        rows = x.new_zeros(3, 4)
        rows.view(6, 2).flatten()[1] = 5
        return x.mul_(2).flatten() + (x + 1).flatten().relu_(), x.contiguous() + rows

    fast = lowering.compile(model, (ramp(3, 4),))
    x, eager = ramp(4, 3).t(), ramp(4, 3).t()
    assert_close((fast(x), x), (model(eager), eager))


def test_a_write_is_refused_where_the_data_decides_if_it_is_to_a_view():
    def model(x):
        rows = x[x[:, 0] > 0]
        return rows.t().flatten().add_(1), rows

    with pytest.raises(lowering.UnsupportedError, match=r"flatten.* a view or a copy"):
        lowering.export(model, (ramp(3, 4),))
