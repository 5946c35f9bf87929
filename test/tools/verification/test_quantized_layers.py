"""A quantized value may be one step from eager's, given eager's inputs to its layer."""

import pytest
import torch
from quantized_models import with_pt2e
from torch import nn
from torch.export import Dim
from torchao import quantization as ao

import lowering
from lowering.tools.verification import trial

Q = torch.ops.quantized_decomposed
X = torch.randn(6, 32, generator=torch.Generator().manual_seed(0))
STEP, SHIFT = 0.05, 0.125
BY_LAYERS = "one step off"


class Shift(nn.Module):
    """A constant for a fault to change."""

    def forward(self, x):
        return x - SHIFT


class Requantize(nn.Module):
    def forward(self, x):
        how = STEP, 3, -128, 127, torch.int8
        return Q.dequantize_per_tensor(Q.quantize_per_tensor(x, *how), *how)


def layers(*between):
    torch.manual_seed(0)
    first, second, last = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 4)
    return nn.Sequential(
        *between, first, Shift(), *between, second, *between, last, nn.Tanh()
    ).eval()


def static():
    return layers(Requantize())


def dynamic():
    return with_pt2e(layers(), (X,), is_dynamic=True)


def per_token():
    model = layers()
    ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(16)))
    return model


@pytest.fixture
def shift_by(tamper):
    def plant(error):
        tamper("linalg", lambda text: text.replace(f"{SHIFT:e}", f"{SHIFT + error:e}"))

    return plant


def verify(model, **options):
    return lowering.verify(model, (X,), interpreter_seconds=0, **options)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("as_program", [False, True])
def test_single_steps_pass_though_they_spread(shift_by, as_program):
    model, shapes = static(), ({0: Dim("rows")},)
    program = lowering.export(model, (X,), dynamic_shapes=shapes)
    shift_by(STEP / 50)
    assert (lowering.compile(program)(X) - model(X)).abs().max() > 1e-3
    subject, options = (program, {}) if as_program else (model, {"dynamic_shapes": shapes})
    # The shifted floats are wrong too, but only their quantized values are compared.
    report = verify(subject, more_calls=[(X[:3],)], **options)
    assert report and BY_LAYERS in str(report), report


def test_two_steps_are_found_and_placed(shift_by):
    shift_by(2 * STEP)
    report = verify(static())
    assert (report.mismatch.op, report.mismatch.module) == ("aten.sub.Tensor", "2")
    assert "the quantized value 'quantize_per_tensor_1'" in str(report)
    assert "is off by up to 2 in" in str(report)


def test_two_steps_in_a_program(shift_by):
    shift_by(2 * STEP)
    report = verify(lowering.export(static(), (X,)))
    assert not report and "the quantized value 'quantize_per_tensor_1'" in str(report)


@pytest.mark.one_in(2)
@pytest.mark.parametrize("kernel", ["conv", "matmul"])
def test_the_cut_model_has_the_products_of_the_whole(kernel, monkeypatch):
    def build(compilation):
        executable = right(compilation)
        kernels.append([x.name for x in executable.kernels if x.name.startswith(kernel)])
        return executable

    right, kernels, x = trial.build_executable, [], torch.randn(1, 16, 8, 8)
    monkeypatch.setattr(trial, "build_executable", build)
    layers = {
        "conv": (nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Conv2d(16, 4, 3)),
        "matmul": (nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 8)),
    }
    model = with_pt2e(nn.Sequential(*layers[kernel]), (x,))
    assert lowering.verify(model, (x,), interpreter_seconds=0)
    whole, cut = kernels
    assert len(whole) == 2 and cut == whole


def test_a_fault_that_needs_the_quantize_in_its_kernel(tamper):
    def spoil_if_fused(text):
        kernels = text.split("lowering.kernel")
        return "lowering.kernel".join(
            kernel.replace("math.tanh", "math.sin") if "xi8>" in kernel else kernel
            for kernel in kernels
        )

    tamper("kernels", spoil_if_fused)
    found = verify(nn.Sequential(nn.Tanh(), Requantize()).eval()).mismatch
    assert found.op == "quantized_decomposed.quantize_per_tensor.default" and found.kernels


@pytest.mark.one_in(3)
@pytest.mark.parametrize("make", [static, dynamic, per_token])
def test_a_wrong_float_after_the_last_quantize(wrong_back_end, make):
    assert verify(make()).mismatch.op == "aten.tanh.default"


@pytest.mark.one_in(2)
@pytest.mark.parametrize("make", [dynamic, per_token])
def test_dynamic_scales(shift_by, make):
    report = lowering.verify(make(), (X,))
    assert report.stages == {"stablehlo": "matches", "compiled": "matches"}, report
    assert BY_LAYERS in str(report)
    shift_by(0.05)
    report = verify(make())
    assert report.mismatch.op == "aten.sub.Tensor" and "the zero point 'getitem" in str(report)


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = static()
        self.register_buffer("cache", torch.zeros(9, 4))
        self.eval()

    def forward(self, x):
        self.cache[2:8] = self.layers(x)
        return {"total": self.cache.sum(0)}


def test_steps_may_reach_a_buffer(shift_by):
    shift_by(STEP / 50)
    report = verify(Cached())
    assert report, report


@pytest.mark.one_in(2)
def test_a_fault_that_only_the_whole_model_has(monkeypatch):
    right = trial.Trial._run_compiled

    def run(self, args, kwargs):
        output, state = right(self, args, kwargs)
        return (output + 0.5 if isinstance(output, torch.Tensor) else output), state

    monkeypatch.setattr(trial.Trial, "_run_compiled", run)
    assert "output is off by up to 0.5" in str(verify(static()))
