"""A model can be called while another thread compiles it, and its replica behaves as it does."""

import copy
import functools
import itertools
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from meanwhile import elsewhere
from torch import nn
from torch.testing import assert_close

import lowering
from lowering.capture.objects.replica import replica
from lowering.capture.patches import hooks

X = torch.arange(6.0).reshape(3, 2)


class Net(nn.Module):
    def __init__(self, step=None):
        super().__init__()
        self.a, self.b = nn.Linear(2, 2), nn.Linear(2, 2)
        self.step = step(self) if step else None

    def forward(self, x):
        x = self.a(x)
        return self.step(x) if self.step else self.second(x)

    def second(self, x):
        return self.b(x)


class Keeper:
    def __init__(self, layer):
        self.layer, self.last = layer, None

    def __call__(self, x):
        self.last = self.layer(x)
        return self.last


def tied():
    model = Net()
    model.b.weight = model.a.weight
    return model


def hooked():
    model = Net()
    model.a.register_forward_hook(lambda _, __, y: y + model.b.bias)
    return model


def closed_over():
    model = Net(lambda self: Keeper(self.b))
    return lambda x: model(x)


def normed(norm):
    model = Net()
    norm(model.a)
    return model


GLOBAL = Net(lambda self: Keeper(self.b))
MODELS = {
    "tied": tied,
    "hook": hooked,
    "closure": closed_over,
    "global": lambda: lambda x: GLOBAL(x),
    "bound": lambda: Net(lambda self: Keeper(self.b)).forward,
    "method": lambda: Net(lambda self: self.second),
    "lambda": lambda: Net(lambda self: lambda x: self.b(x)),
    "default": lambda: Net(lambda self: lambda x, layer=self.b: layer(x)),
    "partial": lambda: Net(lambda self: functools.partial(Net.second, self)),
    "object": lambda: Net(lambda self: Keeper(self.b)),
    "proxy": lambda: Net(lambda self: Keeper(weakref.proxy(self.b))),
    "weak": lambda: Net(lambda self: lambda x, ref=weakref.ref(self): ref().b(x)),  # noqa: B008
    "parametrized": lambda: normed(nn.utils.parametrizations.weight_norm),
    "old_norm": lambda: normed(nn.utils.weight_norm),
    "marked": lambda: Net(lambda self: lowering.composite("acme.second")(self.second)),
    "compiled": lambda: Net(lambda self: torch.compile(self.second, backend="eager")),
    "fx": lambda: torch.fx.symbolic_trace(Net()),
}


def assert_named(program, model):
    """No parameter has become a constant, which `update_weights` would leave as it is."""
    parameters = {x.data_ptr() for x in model.parameters()}
    names = {name for name, x in program.weights.items() if x.data_ptr() in parameters}
    assert names and names <= model.state_dict().keys()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.one_in(len(MODELS) // 3)
@pytest.mark.parametrize("name", MODELS)
def test_calls_during_an_export(name):
    model = MODELS[name]()
    expected, results = model(X), []

    def call_too(create, *args, **kwargs):
        results.append(elsewhere(lambda: model(X)))
        return create(*args, **kwargs)

    with hooks.new_nodes(call_too):
        program = lowering.export(model, (X,), preserve=[])
    assert all(type(x) is torch.Tensor and torch.equal(x, expected) for x in results)
    assert_close(lowering.compile(program)(X), expected)
    if isinstance(model, nn.Module):
        assert_named(program, model)


def test_no_module_is_shared_and_every_tensor_is():
    for name in ("tied", "hook", "method", "lambda", "default", "partial", "proxy", "weak"):
        model = MODELS[name]()
        twin, expected = replica(model), model(X)
        assert [*map(id, twin.parameters())] == [*map(id, model.parameters())]
        model.b.bias = nn.Parameter(torch.ones(2))
        assert torch.equal(twin(X), expected), name


SEEN = {}


class ReadsWhatAHookSaw(Net):
    def __init__(self):
        super().__init__()
        self.seen = SEEN
        self.a.register_forward_hook(self.keep)

    def keep(self, _module, _args, result):
        SEEN["a"] = result

    def forward(self, x):
        self.a(x)
        return self.seen["a"] * 2


class UsesItsGlobalName(Net):
    def forward(self, x):
        return NAMED.b(self.a(x))


NAMED = UsesItsGlobalName()


@pytest.mark.parametrize("model", [ReadsWhatAHookSaw(), NAMED], ids=["dict", "module"])
def test_what_a_method_reaches_by_a_global_stays_one_object(model):
    model(X + 1)
    program = lowering.export(model, (X,))
    assert_named(program, model)
    assert_close(lowering.compile(program)(X), model(X))


def test_a_branch_sees_the_replica_of_a_global():
    def model(x):
        GLOBAL.step.last = x + 5
        return torch.cond(x.sum() > 0, lambda: GLOBAL.step.last * 2, lambda: -GLOBAL.step.last)

    GLOBAL(X)
    assert_close(lowering.compile(model, (X,))(X), (X + 5) * 2)


def test_objects_that_a_copy_would_spoil_are_shared():
    class Owns:
        def __init__(self):
            self.handle = 1

        def __del__(self):
            pass

    class Sentinel:
        pass

    model = Net()
    model.held = [Owns(), Sentinel(), threading.Lock(), torch.float32, nn.functional.max_pool1d]
    model.thread = threading.Thread(target=lambda: model(X))
    twin = replica(model)
    assert twin.a is not model.a
    assert twin.held is not model.held
    assert all(a is b for a, b in zip(twin.held, model.held, strict=True))


def test_tables_follow_their_keys_and_handles_their_hooks():
    model = Net()
    model.tables = types.SimpleNamespace(by_module={model.a: 1}, by_id={id(model.a): 2})
    model.handle = model.a.register_forward_hook(lambda *_: None)
    hooks_before = copy.copy(model.a._forward_hooks)
    twin = replica(model)
    assert (twin.tables.by_module[twin.a], twin.tables.by_id[id(twin.a)]) == (1, 2)
    twin.handle.remove()
    assert not twin.a._forward_hooks
    assert model.a._forward_hooks == hooks_before


SETTINGS, JOBS, CALLS = {"gain": 2, "limits": [1]}, [], []


class ReadsGlobals(Net):
    def forward(self, x):
        CALLS.append(1)
        y = x * SETTINGS.get("gain") if len(JOBS) < 9 and "off" not in SETTINGS else x
        return y + SETTINGS["limits"][0]


def test_another_threads_changes_to_what_the_model_only_reads_stay():
    count = itertools.count()

    def work():
        SETTINGS["note"] = "kept"
        SETTINGS["limits"].append(5)
        JOBS.append("job")

    def change_too(create, *args, **kwargs):
        if args[1:2] == ("call_function",) and not next(count):
            pool.submit(work).result()
        return create(*args, **kwargs)

    with ThreadPoolExecutor(1) as pool, hooks.new_nodes(change_too):
        program = lowering.export(ReadsGlobals(), (X,))
    assert (SETTINGS, JOBS, CALLS) == ({"gain": 2, "limits": [1, 5], "note": "kept"}, ["job"], [])
    assert_close(lowering.compile(program)(X), X * 2 + 1)
