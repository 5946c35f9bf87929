"""What cannot be compiled runs in eager, and the rest is compiled all the same."""

import re

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import lowering
from lowering.pipeline import stages

SCALE = [2.0]


@torch.library.custom_op("dynamo_test::scaled", mutates_args=())
def scaled(x: torch.Tensor) -> torch.Tensor:
    return x * SCALE[0]


@scaled.register_fake
def _(x):
    return torch.empty_like(x)


def messages(caught):
    return [str(w.message) for w in caught if str(w.message).startswith("lowering: ")]


@pytest.mark.one_in(2)
def test_missing_op_is_named_once(spy):
    def function(x):
        y = torch.linalg.eigvals(x.tanh()).abs().relu_().diag() * 0.1
        return torch.linalg.eigvals(y).abs() + x

    fast = torch.compile(function, backend="lowering")
    with pytest.warns(UserWarning) as caught:
        for size in (3, 4):
            x = torch.randn(size, size)
            assert_close(fast(x), function(x))
    (message,) = messages(caught)
    line = function.__code__.co_firstlineno + 1
    assert f"aten.linalg_eigvals.default at {__file__}:{line} runs in eager" in message
    assert len(spy.runs) == 6


def writes_input(x):
    y = x.sin()
    x[0].add_(y[1])
    return x * y


def draws(x):
    torch.rand(2)
    return x.sin() + torch.rand_like(x) * torch.randn(3)


def uses_half(x):
    return (x.sin().half() * 3 + 1).float()


def uses_autocast(x):
    y = x.sin()
    with torch.autocast("cpu"):
        return y @ y


def uses_meta(x):
    return x.sin(), (x.to("meta") + 1).shape


def uses_complex(x):
    return torch.fft.rfft(x.sin()).conj().cumprod(0).abs() + 1


def draws_in_a_loop(x):
    return lowering.loop_for(2, lambda i, x: x + torch.rand(3), (x.sin(),))


def checkpoints(x):
    return checkpoint(torch.cos, x.sin(), use_reentrant=False)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("function", "subject"),
    [
        (writes_input, "add_ at .* writes to an input"),
        (draws, "aten.rand.* it is random"),
        (uses_half, "torch.float16"),
        (uses_autocast, "autocast"),
        (uses_meta, "code on meta"),
        (uses_complex, "complex numbers"),
        (draws_in_a_loop, "aten.rand.* it is random"),
        (checkpoints, "checkpoint at .* higher-order op"),
    ],
)
def test_refused_code(spy, function, subject):
    def run(f):
        torch.manual_seed(3)
        x = torch.randn(3, 3)
        return f(x), x, torch.rand(1)

    with pytest.warns(UserWarning, match="lowering: ") as caught:
        result = run(torch.compile(function, backend="lowering", fullgraph=True))
    assert_close(result, run(function))
    assert any(re.search(subject, message) for message in messages(caught))
    assert spy.runs


def test_transforms():
    function = torch.vmap(torch.func.grad(lambda x: x.sin().sum()))
    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="torch.func transform"):
        assert_close(torch.compile(function, backend="lowering")(x), x.cos())


def test_custom_op_is_opaque_unless_named(spy, monkeypatch):
    def function(x):
        return scaled(x.sin())

    x, fast = torch.randn(4), torch.compile(function, backend="lowering")
    with pytest.warns(UserWarning, match="dynamo_test.scaled.default"):
        fast(x)
    monkeypatch.setitem(globals(), "SCALE", [5.0])
    assert_close(fast(x), x.sin() * 5)
    options = {"preserve": [*lowering.DEFAULT_PRESERVE, scaled]}
    assert_close(torch.compile(function, backend="lowering", options=options)(x), x.sin() * 5)
    assert [c.name for c in spy.programs[-1].composites] == ["dynamo_test.scaled.default"]


def test_failure_that_names_no_op_is_narrowed_down(spy, monkeypatch):
    build = stages.Compilation.build

    def without_cosine(self):
        if "stablehlo.cosine" in str(self.program()):
            raise lowering.UnsupportedError("no cosine today")
        return build(self)

    monkeypatch.setattr(stages.Compilation, "build", without_cosine)
    x = torch.randn(4)
    with pytest.warns(UserWarning, match="lowering: cos at .* no cosine today"):
        result = torch.compile(lambda x: x.sin().exp().cos(), backend="lowering")(x)
    assert_close(result, x.sin().exp().cos())
    assert len(spy.runs) == 1


def test_missing_tool_is_reported(monkeypatch, tmp_path):
    monkeypatch.setenv("LOWERING_TOOLS_DIR", str(tmp_path))
    x = torch.randn(4)
    with pytest.warns(UserWarning, match="runs in eager: .*lowering-opt"):
        assert_close(torch.compile(lambda x: x.sin(), backend="lowering")(x), x.sin())
