"""Weights of 4 bits are held two to a byte, and zero points that are all 0 not at all."""

import pytest
import safetensors.torch
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.testing import assert_close
from torchao import quantization as ao

import lowering
from lowering.calling import weight_forms
from lowering.codegen.handover import forms_of_weights

Q = torch.ops.quantized_decomposed
X = torch.linspace(-1, 1, 14).view(2, 7)


def every_nibble(start=0):
    """An odd number of them."""
    return (torch.arange(start, start + 35).view(5, 7) % 16 - 8).to(torch.int8)


class Layer(nn.Module):
    def __init__(self, read=None, persistent=True):
        super().__init__()
        self.read = read or Layer.linear
        self.register_buffer("steps", every_nibble(), persistent)
        self.register_buffer("zeros", torch.zeros(5, dtype=torch.int64), persistent)
        self.register_buffer("scales", torch.linspace(0.1, 0.5, 5))

    def linear(self, x, ends=(-8, 7)):
        weight = Q.dequantize_per_channel(self.steps, self.scales, self.zeros, 0, *ends, torch.int8)
        return x @ weight.T

    def forward(self, x):
        return self.read(self, x)


def through_views(m, x):
    steps = m.steps.view(7, 5).T
    return x @ Q.dequantize_per_channel(steps, m.scales, m.zeros, 0, -8, 7, torch.int8).T


def in_a_loop(m, x):
    return lowering.loop_for(3, lambda i, x: m.linear(x + i), [x], 0)


def in_a_branch(m, x):
    return torch.cond(x.sum() < 1, m.linear, lambda x: x[:, :5].clone(), (x,))


@pytest.mark.one_in(2)
@pytest.mark.parametrize(
    ("read", "steps", "zeros"),
    [
        (through_views, "nibbles", "zeros"),
        (in_a_loop, "nibbles", "zeros"),
        (in_a_branch, "nibbles", "zeros"),
        (lambda m, x: m.linear(x) + m.linear(x, (-8, 8)), "plain", "zeros"),
        (lambda m, x: m.linear(x) + m.steps.sum(1) + m.zeros, "plain", "plain"),
    ],
)
def test_only_dequantizers_may_read_them(read, steps, zeros):
    model = Layer(read)
    fast = lowering.compile(model, (X,))
    forms = {spec.name: spec.form for spec in fast.artifact.weight_specs}
    assert forms == {"steps": steps, "zeros": zeros, "scales": "plain"}
    assert_close(fast(X), model(X))


def test_the_first_value_is_in_the_low_half():
    values = torch.tensor([1, -2, -8], dtype=torch.int8)
    assert weight_forms.encode("nibbles", values, "").view(torch.uint8).tolist() == [0xE1, 0x08]


def test_each_compilation_looks_at_the_values():
    model = Layer()
    program = lowering.export(model, (X,))
    assert_close(lowering.compile(program)(X), model(X))
    model.steps[4, 6], model.zeros[2] = 8, 1
    assert set(forms_of_weights(program)) == {"plain"}
    assert_close(lowering.compile(program)(X), model(X))


@pytest.mark.parametrize("framework", ["torch", "numpy"])
@pytest.mark.parametrize("persistent", [True, False])
def test_new_weights_must_fit(tmp_path, framework, persistent):
    model = Layer(persistent=persistent)
    lowering.compile(model, (X,)).save(tmp_path)
    fast = lowering.load(tmp_path, framework=framework)
    model.scales *= 2
    fast.update_weights(model.state_dict())
    assert_close(torch.as_tensor(fast(X)), model(X))

    model.steps = every_nibble(3).T.contiguous().T
    weights = dict(model.named_buffers())
    fast.update_weights(weights)
    for name, wrong, message in [
        ("steps", model.steps + 1, "'steps' holds a value outside -8 to 7"),
        ("steps", model.steps - 1, "'steps' holds a value outside -8 to 7"),
        ("zeros", torch.arange(5), "'zeros' holds a zero point other than 0"),
    ]:
        with pytest.raises(lowering.ArgumentError, match=message):
            fast.update_weights(weights | {"scales": -model.scales, name: wrong})
    assert_close(torch.as_tensor(fast(X)), model(X))


def test_another_machine_prepares_the_packed_form(tmp_path, monkeypatch):
    model = Layer()
    with monkeypatch.context() as patch:
        patch.setattr("lowering.execution.loaded.why_not_runnable", lambda _: "it is elsewhere")
        lowering.compile(model, (X,)).save(tmp_path)
    stored = safetensors.torch.load_file(tmp_path / "constants.safetensors")
    assert (stored["weight.steps"].nbytes, stored["weight.zeros"].nbytes) == (18, 0)
    assert_close(lowering.load(tmp_path)(X), model(X))


def test_a_saved_program_holds_two_to_a_byte(tmp_path):
    model = Layer()
    lowering.export(model, (X,)).save(tmp_path)
    assert safetensors.torch.load_file(tmp_path / "weights.safetensors")["steps"].nbytes == 18
    assert_close(lowering.export(tmp_path).weights, dict(model.named_buffers()))


def test_torch_compile_follows_weights_that_no_longer_fit():
    model = Layer()
    fast = torch.compile(model, backend="lowering")
    for change in (model.scales.neg_, lambda: model.zeros.add_(1), lambda: model.steps.add_(9)):
        change()
        assert_close(fast(X), model(X))


@pytest.mark.parametrize(
    "config", [ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), ao.Int8WeightOnlyConfig()]
)
def test_torchao_tensors_are_new_weights(config):
    old, new = (nn.Sequential(nn.Linear(64, 5)).eval() for _ in range(2))
    for model in (old, new):
        ao.quantize_(model, config)
    x = torch.randn(2, 64)
    fast = lowering.compile(old, (x,))
    assert not fast.artifact.weights
    fast.update_weights(new.state_dict())
    assert_close(fast(x), new(x))
    fast.update_weights({**lowering.export(new, (x,)).weights, **old.state_dict()})
    assert_close(fast(x), old(x))
    with pytest.raises(lowering.ArgumentError, match=r"lacks 0\.parametrizations\.weight"):
        fast.update_weights(nn.Sequential(nn.Linear(64, 5)).state_dict())
