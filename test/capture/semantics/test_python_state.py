"""What a model keeps in Python between calls is state, or is shown not to matter, or is refused."""

import collections
import copy
import dataclasses
import functools
import inspect
import itertools
import logging
import math
import random
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

TABLE = torch.arange(120.0).view(40, 3)


class Model(nn.Module):
    def __init__(self, step, attributes):
        super().__init__()
        self.step = step
        for name, value in copy.deepcopy(attributes).items():
            setattr(self, name, value)

    def forward(self, x):
        return self.step(self, x)


def case(cases, **attributes):
    def add(step):
        cases[step.__name__] = lambda: Model(step, attributes).eval()
        return step

    return add


KEPT, UNSEEN, REFUSED = {}, {}, {}


@case(KEPT, offset=0)
def position(self, x):
    n = x.shape[0]
    y = (
        x
        + TABLE[self.offset : self.offset + n]
        + torch.arange(self.offset, self.offset + n)[:, None]
    )
    self.offset += n
    return y, self.offset


@case(KEPT, last=None)
def delta(self, x):
    y = x.sum(0) if self.last is None else x.sum(0) - self.last
    self.last = x[0]
    return y


@case(KEPT, decay=1.0, total=0, steps=0)
def floats(self, x):
    self.decay *= 0.9
    self.steps += 1
    self.total += x.sum().item()
    return x * self.decay + self.total / self.steps + 0.5**self.steps


@case(KEPT)
def missing(self, x):
    if not hasattr(self, "mean"):
        self.mean = torch.zeros(3)
    self.mean += x.mean(0)
    return x - self.mean


@case(KEPT, steps=0, mean=torch.zeros(3))
def counted(self, x):
    if self.steps == 0:
        self.mean.copy_(x[0])
    elif self.steps % 2:
        self.mean = self.mean * 0.5 + x[0]
    self.steps += 1
    return x - self.mean


@case(KEPT, is_first=True, mode="up")
def flags(self, x):
    y = x * (2 if self.is_first else 3) + (self.mode == "up")
    self.is_first, self.mode = False, "down" if self.mode == "up" else "up"
    return y


@case(KEPT, recent=collections.deque(maxlen=2))
def window(self, x):
    self.recent.append(x.sum(0))
    return torch.stack(list(self.recent)).mean(0)


@case(KEPT, past=torch.zeros(0))
def bounded_past(self, x):
    self.past = torch.cat([self.past, x[0]])[-5:]
    return self.past * 2


@case(KEPT, slots=[torch.zeros(3), torch.ones(3)], at=0)
def ring(self, x):
    y = x + self.slots[self.at]
    self.slots[self.at] = x[0]
    self.at = (self.at + 1) % 2
    return y


@case(KEPT, notes={}, seen=set(), box=types.SimpleNamespace(calls=0))
def containers(self, x):
    self.box.calls += 1
    y = x + self.notes.get("sum", 0) + ("x" in self.seen) + self.box.calls
    self.notes["sum"] = x.sum()
    self.seen.add("x")
    return y


@case(KEPT, cell=nn.GRUCell(3, 3).requires_grad_(False), carry=None)
def recurrent(self, x):
    hidden = self.cell(x[:1], None if self.carry is None else self.carry[0])
    self.carry = (hidden, hidden * 2)
    return hidden + self.carry[1]


@case(KEPT, now=torch.ones(3), before=None)
def outdated(self, x):
    y = x if self.before is None else x + self.before
    self.before, self.now = self.now, self.now + x[0]
    return y


@case(KEPT, layers=[types.SimpleNamespace(steps=0) for _ in range(6)])
def counter_in_each_layer(self, x):
    for layer in self.layers:
        x = x + 1 if layer.steps == 0 else x * 0.5
        layer.steps += 1
    return x


@case(KEPT, is_first=True)
def written_input(self, x):
    x.add_(1 if self.is_first else 2)
    self.is_first = False
    return x * 2


@case(KEPT, steps=0, time=0.0)
def plain_numbers(self, x):
    self.steps, self.time = self.steps + 1, self.time + 0.1
    logging.debug(f"step {self.steps:3d}")
    is_int = isinstance(self.steps, int) and type(self.steps) is int
    return x / math.sqrt(self.steps) + math.sin(self.time) + is_int


@case(KEPT, filled=0, keys=torch.zeros(20, 3))
def attention_over_a_cache(self, x):
    self.keys[self.filled : self.filled + x.shape[0]] = x
    self.filled += x.shape[0]
    keys = self.keys[None, : self.filled]
    return nn.functional.scaled_dot_product_attention(x[None], keys, keys)


@case(KEPT, steps=0, taps=nn.Buffer(torch.tensor(2), persistent=False))
def beside_a_fixed_buffer(self, x):
    self.steps += 1
    return sum(x * turn for turn in range(int(self.taps))) + self.steps


@case(KEPT)
def made_on_first_use(self, x):
    if not hasattr(self, "inner"):
        self.inner = Model(position, {"offset": 0})
        self.register_buffer("level", x[0].clone(), persistent=False)
    return self.inner(x)[0] * self.level.mul_(0.5)


@case(KEPT, sides=[[0], [0]], current=None)
def alternating_holders(self, x):
    if self.current is not None:
        self.current[0] += 1
    self.current = self.sides[self.current is self.sides[0]]
    return x + self.sides[0][0] * 10 + self.sides[1][0]


@case(REFUSED, rows=torch.zeros(2, 3), row=None)
def write_through_a_kept_view(self, x):
    if self.row is not None:
        self.row.add_(x[0])
    self.row = self.rows[0]  # 'row'
    return x + self.rows


@case(REFUSED, first=None, second=None)
def one_list_in_two_places(self, x):
    if self.first is None:
        self.first = self.second = []  # 'first'
    self.first.append(1)
    return x + len(self.second)


@case(REFUSED, rows=torch.zeros(2, 3), row=None)
def kept_view(self, x):
    self.rows.add_(x[0])
    y = x if self.row is None else x + self.row
    self.row = self.rows[0]  # 'row'
    return y


@case(KEPT, rows=torch.zeros(2, 3), is_first=True)
def later_write_through_views(self, x):
    if not self.is_first:
        self.rows.flatten().narrow(0, 1, 3).add_(x[0])
    self.is_first = False
    return x.sum(0) + self.rows


@case(UNSEEN, calls=0, recent=[])
def bounded_log(self, x):
    self.calls += 1
    logging.debug("call %d" % self.calls)  # noqa: UP031
    self.recent.append(x)
    if len(self.recent) > 100:
        self.recent.pop(0)
    return x if random.random() < 0.5 and self.training else x + ramp_of(3)


@functools.cache
def ramp_of(length):
    return torch.arange(length)


@case(UNSEEN, calls=0, last=None, shape=None, history=[], times=collections.deque(maxlen=50))
def notes(self, x):
    self.calls += 1
    self.last = self.extra = y = x.relu()
    self.shape = x.shape
    self.history.append(y)
    self.times.append(self.calls)
    return y


@case(UNSEEN, table=None)
def lazy_table(self, x):
    if self.table is None:
        self.table = torch.zeros(3).type_as(x)
        self.table[1:] = torch.tensor([1.0, 2.0]).sin()
    return x + self.table


@case(UNSEEN, length=0, table=None)
def table_for_a_length(self, x):
    if self.length != x.shape[0]:
        self.length, self.table = x.shape[0], torch.arange(x.shape[0]).cos()
    return x * self.table[:, None]


@case(UNSEEN, calls=0, text="")
def progress(self, x):
    self.calls += 1
    if self.calls % 100 == 0:
        self.text = "another hundred"
    return x + 1


@case(UNSEEN, tally=np.zeros(2), ids=itertools.count(), rng=np.random.default_rng(0))
def idle_draws(self, x):
    self.tally[0] += 1
    self.name = next(self.ids)
    chance = self.rng.normal()
    if (self.training and chance > 0) or random.random() < 0.0 or np.random.rand() > 1:
        return x
    return x + 1


@case(UNSEEN, scale=None)
def numpy_table(self, x):
    if self.scale is None:
        self.scale = np.random.RandomState(0).rand(3)
    return x * torch.from_numpy(self.scale).float()


@case(UNSEEN, everything=torch.zeros(0, 3), spread=None)
def collected(self, x):
    self.everything = torch.cat([self.everything, x])
    self.spread = torch.distributions.Normal(x, 1.0, validate_args=False)
    return x + 1


@case(REFUSED, history=[])
def history(self, x):
    self.history.append(x)  # 'history'
    return sum(self.history)


@case(REFUSED, past=torch.zeros(0, 3))
def growing(self, x):
    self.past = torch.cat([self.past, x])  # 'past'
    return self.past.sum(0)


@case(REFUSED, steps=0)
def loop_count(self, x):
    for _ in range(self.steps):
        x = x + 1
    self.steps += 1  # 'steps'
    return x


@case(REFUSED, phase=np.zeros(3))
def array(self, x):
    self.phase += 1  # 'phase'
    return x + torch.from_numpy(self.phase)


@case(REFUSED, values=iter([1, 2, 3]))
def iterator(self, x):
    return x + next(self.values)  # iterator 'values'


@case(REFUSED)
def python_random(self, x):
    return x + 1 if random.random() < 0.5 else x  # random number


@case(REFUSED, rng=np.random.default_rng(0))
def numpy_random(self, x):
    return x + torch.from_numpy(self.rng.normal(size=3))  # random number


@case(REFUSED, steps=0, extra={"3": 5})
def number_as_text(self, x):
    self.steps += 1  # 'steps'
    return x + self.extra.get(f"{self.steps}", 0)


@case(REFUSED, history=[])
def length_of_a_history(self, x):
    self.history.append(x)  # 'history'
    if len(self.history) > 100:
        return x
    return x + 1


@case(REFUSED, count=None)
def closure(self, x):
    calls = 0

    def count():
        nonlocal calls
        calls += 1  # 'calls'
        return calls

    self.count = self.count or count
    return x * self.count()


@case(REFUSED, last=None)
def other_results(self, x):
    y, self.last = self.last, x + 1  # 'last'
    return y


def assert_same_calls(fast, eager, lengths):
    for length in lengths:
        x = torch.randn(length, 3)
        y = x.clone()
        assert_close((fast(x), x), (eager(y), y))


def compiled(model, is_dynamic):
    shapes = ({0: Dim("n", min=2, max=9)},) if is_dynamic else None
    return lowering.compile(model, (torch.randn(2, 3),), dynamic_shapes=shapes)


@pytest.mark.one_in(len(KEPT) | 1)
@pytest.mark.parametrize("name", KEPT)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_state_in_python_is_kept(name, is_dynamic):
    model = KEPT[name]()
    fast = compiled(model, is_dynamic)
    lengths = (3, 2, 5, 4, 2) if is_dynamic else (2,) * 5
    assert_same_calls(fast, model, lengths)
    fast.state.reset()
    assert_same_calls(fast, KEPT[name](), lengths[:2])


@pytest.mark.one_in(len(UNSEEN) | 1)
@pytest.mark.parametrize("name", UNSEEN)
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_changes_that_no_call_sees_leave_no_state(name, is_dynamic):
    model = UNSEEN[name]()
    fast = compiled(model, is_dynamic)
    assert not fast.state
    assert_same_calls(fast, model, (3, 2, 2) if is_dynamic else (2, 2))


@pytest.mark.one_in(len(REFUSED) // 3)
@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_has_the_name_and_the_line(name):
    model = REFUSED[name]()
    lines, first = inspect.getsourcelines(model.step)
    line, text = next((first + i, x) for i, x in enumerate(lines) if "# " in x)
    with pytest.raises(
        lowering.ExportError, match=f"{text.split('# ')[1].strip()}.* at .*:{line},"
    ):
        lowering.export(model, (torch.ones(2, 3),))


def test_python_state_is_reset_saved_and_loaded(tmp_path):
    def step(self, x):
        self.offset += 2
        return delta(self, x) + self.offset

    model, inputs = Model(step, {"offset": 1, "last": None}), torch.randn(3, 2, 3)
    lowering.export(model, (inputs[0],)).save(tmp_path / "program")
    assert (model.offset, model.last) == (1, None)
    fast, expected = lowering.compile(tmp_path / "program"), [model(x) for x in inputs]
    assert_close(fast(inputs[0]), expected[0])
    assert fast.state["offset"] == 3 and fast.state["last"].equal(inputs[0, 0])
    fast.save(tmp_path / "artifact")
    loaded = lowering.load(tmp_path / "artifact")
    assert_close(loaded(inputs[1]), expected[1])
    loaded.state.update({"offset": 105})
    assert_close(loaded(inputs[2]), expected[2] + 100)
    loaded.state.reset()
    assert_close(loaded(inputs[0]), expected[0])


CALLS = 0


def test_variables_and_class_attributes_are_state():
    class Tally:
        __slots__ = ("own",)
        shared = 0.5

    tally, local = Tally(), 0
    tally.own = 7

    def count(memo={"calls": 0}):  # noqa: B006
        global CALLS
        nonlocal local
        CALLS, local, memo["calls"] = CALLS + 1, local + 10, memo["calls"] + 100
        Tally.shared, tally.own = Tally.shared * 2, tally.own - 1
        return torch.zeros(()) + CALLS + local + memo["calls"] + Tally.shared + tally.own

    def model(x):
        return x + count()

    x = torch.zeros(2)
    fast = lowering.compile(model, (x,))
    assert (CALLS, local, Tally.shared, tally.own) == (0, 0, 0.5, 7)
    assert_close([fast(x) for _ in range(3)], [model(x) for _ in range(3)])


@pytest.mark.one_in(12)
def test_a_table_that_is_rebuilt_for_longer_inputs_follows_earlier_calls():
    def step(self, x):
        if x.shape[0] > self.length:
            self.length = x.shape[0]
            self.table = torch.arange(self.length) / self.length
        return x * self.table[: x.shape[0], None]

    model = Model(step, {"length": 0, "table": None})
    assert_same_calls(compiled(model, is_dynamic=True), model, (3, 2, 5, 4))


def prompt_then_tokens(self, x):
    if x.shape[0] > 1:
        self.position, self.summary, self.peak = x.shape[0], x.sum(0), x.amax(0)
        return x
    self.position += 1
    return x + self.position + self.peak + (0 if self.summary is None else self.summary)


def prompt_length(self, x):
    if x.shape[0] > 1:
        self.position = x.shape[0]
    return x if x.shape[0] > 1 else x + self.position


@pytest.mark.one_in(3)
@pytest.mark.parametrize("step", [prompt_length, prompt_then_tokens, position])
def test_a_call_sees_what_one_of_another_size_left(step):
    attributes = {"position": 0, "offset": 0, "summary": None, "peak": torch.zeros(3)}
    model, shapes = Model(step, attributes), ({0: Dim("n", max=9)},)
    fast = lowering.compile(model, (torch.ones(2, 3),), dynamic_shapes=shapes)
    assert_same_calls(fast, model, (1, 4, 1, 0, 1, 3, 1))


def assert_room(rows):
    if rows > 5:  # PyTorch itself makes a check of this form.
        raise ValueError("full")


@pytest.mark.one_in(2)
@pytest.mark.parametrize("is_at_once", [False, True])
def test_a_call_fails_where_the_model_would_raise(is_at_once):
    def step(self, x):
        if is_at_once:
            assert_room(self.used + x.shape[0])
        elif self.used + x.shape[0] > 5 and not self.training:
            raise ValueError("full")
        self.used += x.shape[0]
        return x + 1

    model = Model(step, {"used": 0}).eval()
    fast = compiled(model, is_dynamic=False)
    assert_same_calls(fast, model, (2, 2))
    with pytest.raises(lowering.CheckError, match=None if is_at_once else "raises ValueError"):
        fast(torch.ones(2, 3))
    assert fast.state["used"] == 4


@pytest.mark.one_in(12)
def test_a_call_fails_where_an_int_outgrows_64_bits():
    def step(self, x):
        self.seed = self.seed * 6364136223846793005 % 1000000007
        return x + self.seed % 7

    model = Model(step, {"seed": 1})
    fast = compiled(model, is_dynamic=False)
    assert_same_calls(fast, model, (2,))
    with pytest.raises(lowering.CheckError, match=r"test_python_state.*more than 64 bits"):
        fast(torch.ones(2, 3))


@dataclasses.dataclass
class Record:
    total: torch.Tensor


torch.export.register_dataclass(Record)


def test_changes_to_arguments_reach_the_caller(tmp_path):
    def model(batch, seen, record):
        batch["out"] = batch.pop("x") * 2
        batch["parts"].reverse()
        seen.pop(0)
        seen += [batch["out"] + 1, "done"]
        record.total = record.total + batch["out"]
        return batch

    def arguments():
        a, b, c = torch.arange(6.0).view(3, 2)
        return {"x": a, "parts": [b, c]}, [c + 1, b + 1], Record(a + 5)

    lowering.compile(model, arguments()).save(tmp_path)
    fast, ours, theirs = lowering.load(tmp_path), arguments(), arguments()
    kept = ours[1][1]
    assert fast(*ours) is ours[0] and ours[1][0] is kept
    model(*theirs)
    assert ours[1].pop() == theirs[1].pop()
    assert_close((ours[:2], ours[2].total), (theirs[:2], theirs[2].total))
    batch, seen, record = arguments()
    with pytest.raises(lowering.ArgumentError, match="'seen': the model changes it"):
        fast(batch, tuple(seen), record)
    with pytest.raises(lowering.ExportError, match=r"'argument 1.0' at .*return the new value"):
        lowering.export(lambda x, seen: seen.append(object()), (torch.ones(2), []))


@pytest.mark.one_in(12)
def test_verify_compares_a_model_with_python_state_and_changed_arguments():
    model = KEPT["position"]()
    report = lowering.verify(lambda x, seen: seen.append(x * 2) or model(x), (torch.ones(2, 3), []))
    assert str(report).count("matches eager") == 2


@pytest.mark.one_in(12)
def test_a_cache_with_sliding_windows_is_refused_as_an_argument():
    transformers = pytest.importorskip("transformers")
    config = transformers.MistralConfig(num_hidden_layers=1, sliding_window=4)
    cache = transformers.StaticCache(config, max_cache_len=16)
    cache.early_initialization(1, 1, 2, torch.float32, "cpu")
    with pytest.raises(lowering.ExportError, match=r"layers\.0\..* at .*sliding windows"):
        lowering.export(lambda x, cache: cache.update(x, x, 0), (torch.ones(1, 1, 1, 2), cache))


class KeepsAFunction(torch.nn.Module):
    def __init__(self, make, keeps_first):
        super().__init__()
        self.make, self.keeps_first, self.function = make, keeps_first, None

    def forward(self, x):
        if self.function is None or not self.keeps_first:
            self.function = self.make(x * 2)
        return x + self.function()


@pytest.mark.parametrize(
    "make",
    [
        lambda y: lambda: y,
        lambda y: lambda own=y: own,
        lambda y: functools.partial(torch.neg, y),
        lambda y: y.neg,
    ],
)
def test_a_function_that_holds_an_earlier_calls_tensor_is_refused(make):
    x = torch.ones(3)
    with pytest.raises(lowering.Error, match=r"'function'.*earlier call"):
        lowering.export(KeepsAFunction(make, keeps_first=True), (x,))
    model = KeepsAFunction(make, keeps_first=False)
    fast = lowering.compile(model, (x,))
    for given in (x, x + 1):
        torch.testing.assert_close(fast(given), model(given))
