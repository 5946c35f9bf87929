"""What cannot be compiled runs in eager, and the rest is compiled all the same."""

import re

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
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
    assert f"aten.linalg_eig.default at {__file__}:{line} runs in eager" in message
    assert len(spy.runs) == 6


def writes_input(x):
    y = x.sin()
    x[0].add_(y[1])
    return x * y


def draws(x):
    torch.rand(2)
    y = F.dropout(x.sin().t(), 0.4) + torch.rand_like(x.cos().t()) * torch.randn(3)
    return F.dropout1d(y, 0.5) + y.clone().uniform_()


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


def draws_by_the_data(x):
    return torch.bernoulli(x.sigmoid()) * torch.randn(3)


def seeded(function):
    torch.manual_seed(3)
    x = torch.randn(3, 3)
    return function(x), x, torch.rand(1)


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    "function", [writes_input, draws, uses_half, uses_autocast, uses_meta, checkpoints]
)
def test_code_that_is_one_partition(spy, function):
    result = seeded(torch.compile(function, backend="lowering", fullgraph=True))
    assert_close(result, seeded(function))
    assert len(spy.runs) == 1


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("function", "subject"),
    [
        (uses_complex, "complex numbers"),
        (draws_in_a_loop, "loop_for .* an op inside it is random"),
        (draws_by_the_data, "bernoulli.* depends on the data"),
    ],
)
def test_refused_code(spy, function, subject):
    with pytest.warns(UserWarning, match="lowering: ") as caught:
        result = seeded(torch.compile(function, backend="lowering", fullgraph=True))
    assert_close(result, seeded(function))
    assert any(re.search(subject, message) for message in messages(caught))
    assert spy.runs


def test_transforms(spy):
    function = torch.vmap(torch.func.grad(lambda x: x.softmax(0)[0]))
    x = torch.randn(3, 4)
    assert_close(torch.compile(function, backend="lowering")(x), function(x))
    assert len(spy.runs) == 1


def test_forward_mode_sees_every_op():
    fast, x = torch.compile(lambda x: x.sin() * 2, backend="lowering"), torch.randn(3)
    fast(x)
    with forward_ad.dual_level(), pytest.warns(UserWarning, match="forward-mode AD"):
        result = fast(forward_ad.make_dual(x, torch.ones(3)))
        assert_close(forward_ad.unpack_dual(result).tangent, x.cos() * 2)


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
    with pytest.warns(UserWarning, match="lowering: aten.cos.default at .* no cosine today"):
        result = torch.compile(lambda x: x.sin().exp().cos(), backend="lowering")(x)
    assert_close(result, x.sin().exp().cos())
    assert len(spy.runs) == 2


def test_missing_tool_is_reported(monkeypatch, tmp_path):
    monkeypatch.setenv("LOWERING_TOOLS_DIR", str(tmp_path))
    x = torch.randn(4)
    with pytest.warns(UserWarning, match="runs in eager: .*lowering-opt"):
        assert_close(torch.compile(lambda x: x.sin(), backend="lowering")(x), x.sin())
