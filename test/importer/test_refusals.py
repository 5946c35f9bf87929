"""What `export` says about models and arguments that it cannot take."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lowering import export
from lowering.errors import ArgumentError, ExportError, FormatError, UnsupportedError
from lowering.importer.export import import_torch
from lowering.program.source import Source

X = torch.arange(24.0).view(1, 2, 3, 4)


OPS = ("poisson", "_standard_gamma", "binomial")


def three_faults(x):
    noise = torch.poisson(x)
    noisy = noise.relu() + torch._standard_gamma(x)
    return torch.binomial(x, noisy.sigmoid())


def test_one_error_lists_every_op_with_its_line():
    with pytest.raises(UnsupportedError) as caught:
        export(three_faults, (X,))
    heading, *lines = str(caught.value).splitlines()
    assert heading == "cannot lower 3 ops:"
    first = inspect.getsourcelines(three_faults)[1] + 1
    for offset, (line, op) in enumerate(zip(lines, OPS, strict=True)):
        assert op in line
        assert f"{__file__}:{first + offset}:" in line


REFUSED = {
    "random": (lambda x: torch.poisson(x), "random"),
    "complex": (lambda x: (x * 1j).cumprod(0), "cumprod.*on complex numbers"),
    "float8": (lambda x: x.to(torch.float8_e4m3fnuz), "float8_e4m3fnuz is not supported"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_names_its_cause(name):
    model, cause = REFUSED[name]
    with pytest.raises(UnsupportedError, match=cause):
        export(model, (X.clone(),))


def test_torch_ir_shows_ops_that_cannot_be_lowered():
    assert "torch.aten.poisson" in import_torch(Source(three_faults, (X,)), [])


@pytest.mark.parametrize(
    "model",
    [
        nn.Dropout(0.1),
        nn.Dropout2d(0.1),
        nn.BatchNorm2d(2),
        nn.InstanceNorm2d(2, track_running_stats=True),
        lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1),
        torch.no_grad()(lambda x: F.dropout(x)),
    ],
)
def test_training_mode_names_eval(model):
    with pytest.raises(ExportError, match=r"\.eval\(\)"):
        export(model, (X,))


def test_dropout_of_zero_is_not_active():
    assert "return %arg0" in str(export(nn.Dropout(0.0), (X,)))


def test_capture_failure_names_the_line_and_prints_nothing(capfd):
    with pytest.raises(ExportError, match=r"could not capture the model at .*test_refusals.py:\d+"):
        export(lambda x: x + 1 if x.sum() > 0 else x, (X,))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("model", "args", "message"),
    [
        (nn.ReLU(), X, "tuple of example inputs"),
        (nn.ReLU(), None, "needs a tuple"),
        (nn.ReLU(), (X, X), "do not fit"),
        (nn.ReLU, (X,), "expected a module"),
        ("missing.pt2", None, "no file missing.pt2"),
    ],
)
def test_bad_arguments_are_named(model, args, message):
    with pytest.raises(ArgumentError, match=message):
        export(model, args)


def test_unreadable_pt2(tmp_path):
    (tmp_path / "model.pt2").write_text("not an archive")
    with pytest.raises(FormatError, match=r"not a readable \.pt2"):
        export(tmp_path / "model.pt2")


def test_a_model_with_no_line_of_the_users_is_located_in_pytorchs_module():
    model = torch.nn.Sequential(torch.nn.Dropout())
    with pytest.raises(ExportError, match=r"dropout\.py:\d+ in module '0'"):
        export(model, (torch.ones(3),))
