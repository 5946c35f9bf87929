import pytest
import torch

import lowering
from lowering.capture.tracing import extent

X = torch.ones(2)


def nested(levels):
    return [nested(levels - 1)] if levels else X


def innermost(value):
    return innermost(value[0]) if isinstance(value, list) else value + 1


def test_containers_may_nest_up_to_the_limit():
    argument = nested(extent.MOST_CONTAINER_LEVELS)
    assert lowering.compile(innermost, (argument,))(argument).tolist() == [2, 2]
    with pytest.raises(lowering.ArgumentError, match="nest more than 32 containers"):
        lowering.export(innermost, ([argument],))


def test_results_have_the_same_limit():
    def wrap(x, levels):
        return [wrap(x, levels - 1)] if levels else x + 1

    assert innermost(lowering.compile(wrap, (X, 32))(X, 32)).tolist() == [3, 3]
    with pytest.raises(lowering.UnsupportedError, match="results nest more than 32"):
        lowering.export(wrap, (X, 33))


def chain(levels):
    module = torch.nn.ReLU()
    for _ in range(levels):
        module = torch.nn.Sequential(module)
    return module


def test_modules_may_nest_up_to_the_limit():
    assert lowering.compile(chain(64), (X,))(-X).tolist() == [0, 0]
    for levels in (65, 5000):
        with pytest.raises(lowering.UnsupportedError, match="nests more than 64 modules"):
            lowering.export(chain(levels), (X,))


def test_a_container_that_holds_itself_is_refused():
    cycle = {"x": X}
    cycle["left"] = cycle["right"] = cycle
    with pytest.raises(lowering.ArgumentError, match="nest more than 32 containers"):
        lowering.export(lambda a: a["x"], (), {"a": cycle})


def test_an_endless_python_loop_is_refused_at_its_line(monkeypatch):
    def endless(x):
        while True:
            x = x + 1

    monkeypatch.setattr(extent, "MOST_NODES", 100)
    line = endless.__code__.co_firstlineno + 2
    with pytest.raises(lowering.UnsupportedError, match=f"100 ops .*test_extent.py:{line}. Export"):
        lowering.export(endless, (X,))


class Branches(torch.nn.Module):
    def forward(self, x):
        def inner(x):
            return torch.cond(x[1] > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

        return torch.cond(x[0] > 0, inner, lambda x: x + 1, (x,))


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MOST_NODES", 15, "more than 15 ops"), ("MOST_CONTROL_LEVELS", 1, "more than 1 loops")],
)
def test_the_subgraphs_of_an_exported_program_count(monkeypatch, limit, value, message):
    exported = torch.export.export(Branches(), (X,))
    monkeypatch.setattr(extent, limit, value)
    with pytest.raises(lowering.UnsupportedError, match=message):
        lowering.export(exported)
