"""Exporting a backward pass."""

import copy

import pytest
import torch
import torch.nn.functional as F
from interpreter import interpret
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import lowering

CLOSE = {"atol": 2e-5, "rtol": 2e-4}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4)
        self.each = nn.Conv2d(4, 4, 3, padding=1, groups=4)
        self.head, self.unused = nn.Linear(4, 5), nn.Linear(1, 1)
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x, label):
        x = F.max_pool2d(self.each(self.norm(self.conv(x)).relu()), 2)
        logits = self.head(F.interpolate(x, scale_factor=2.0, mode="bilinear").mean((2, 3)))
        return F.cross_entropy(logits * self.scale, label), logits


def batch(size):
    return torch.randn(size, 3, 9, 8), torch.randint(5, (size,))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_training_step(dynamic):
    torch.manual_seed(0)
    model = Classifier()
    twin, size = copy.deepcopy(model), Dim("batch", min=2)
    shapes = {"x": {0: size}, "label": {0: size}} if dynamic else None
    program = lowering.export(lowering.with_gradients(model), batch(3), dynamic_shapes=shapes)
    assert "aten.upsample_bilinear2d.vec.grad" in [x.name for x in program.composites]
    assert program.weights.keys() <= model.state_dict().keys()
    fast = lowering.compile(program)
    for x, label in (batch(3), batch(5 if dynamic else 3)):
        twin.zero_grad()
        wanted = twin(x, label)
        wanted[0].backward()
        gradients = {name: w.grad for name, w in twin.named_parameters() if w.grad is not None}
        assert_close(fast(x, label), (wanted, gradients), **CLOSE)
    assert_close(dict(fast.state), dict(twin.named_buffers()))


def attend(x, w):
    mask = torch.arange(6) != 2
    return F.scaled_dot_product_attention(x, x[:, :2] * w, x[:, 2:], mask[None], enable_gqa=True)


def sample(x, w):
    return F.grid_sample(x, (x[:, 0, :, :, None] * w[:2]).tanh(), align_corners=False)


PRESERVED = {
    "aten.layer_norm.default": lambda x, w: F.layer_norm(x, [6], w, w * 2),
    "aten.rms_norm.default": lambda x, w: F.rms_norm(x, [6], w),
    "aten.group_norm.default": lambda x, w: F.group_norm(x, 2, w[:4], w[2:]),
    "aten.instance_norm.default": lambda x, w: F.instance_norm(x, weight=w[:4]),
    "aten.batch_norm.default": lambda x, w: F.batch_norm(x, torch.ones(4), torch.ones(4), w[:4]),
    "aten.softmax.int": lambda x, w: (x * w).softmax(1),
    "aten.log_softmax.int": lambda x, w: (x * w).log_softmax(-1),
    "aten.gelu.default": lambda x, w: F.gelu(x * w, approximate="tanh"),
    "aten.scaled_dot_product_attention.default": attend,
    "aten.upsample_nearest2d.vec": lambda x, w: F.interpolate(x * w, (7, 11)),
    "aten.upsample_bicubic2d.vec": lambda x, w: F.interpolate(x * w, None, 1.5, "bicubic"),
    "aten.grid_sampler.default": sample,
}


@pytest.mark.parametrize("name", PRESERVED)
def test_the_gradient_of_a_preserved_op_is_a_composite(name):
    torch.manual_seed(0)
    step = lowering.with_gradients(PRESERVED[name], inputs=["x", "w"])
    args = torch.randn(2, 4, 6, 6), torch.randn(6)
    seed = {"grad_output": torch.randn_like(PRESERVED[name](*args))}
    program = lowering.export(step, args, seed)
    forward, gradient = program.composites
    assert (forward.name, gradient.name) == (name, f"{name}.grad")
    assert gradient.attributes["operand_names"][0] == "grad_output"
    assert_close(interpret(program, *args, **seed), step(*args, **seed), **CLOSE)


def test_the_mask_says_which_operands_get_gradients():
    model = nn.LayerNorm(3)
    model.bias.requires_grad_(False)
    x = torch.randn(2, 3)
    program = lowering.export(lowering.with_gradients(model), (x,), {"grad_output": x * 2})
    attributes = program.composites[1].attributes
    assert attributes["operand_names"] == ["grad_output", "input", "weight", "bias"]
    assert attributes["output_mask"] == [False, True, False]
    plain = lowering.export(
        lowering.with_gradients(model), (x,), {"grad_output": x * 2}, preserve=[]
    )
    assert not plain.composites


class Forces(nn.Module):
    def __init__(self):
        super().__init__()
        self.energy = nn.Sequential(nn.Linear(3, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 1))

    def forward(self, positions):
        with torch.enable_grad():
            positions = positions.detach().requires_grad_()
            total = self.energy(positions[:, None] - positions).sum()
            return -torch.autograd.grad(total, positions, create_graph=self.training)[0]


def test_a_model_that_returns_its_own_gradient():
    model, x = Forces().eval(), torch.randn(5, 3)
    assert_close(lowering.compile(model, (x,))(x * 2), model(x * 2), **CLOSE)
    assert lowering.verify(model, (x,))


def test_training_through_such_a_gradient():
    step, x, seed = lowering.with_gradients(Forces()), torch.randn(5, 3), torch.randn(5, 3)
    fast = lowering.compile(step, (x,), {"grad_output": seed})
    assert_close(fast(x, grad_output=seed), step(x, grad_output=seed), atol=1e-4, rtol=1e-3)


def test_what_autograd_is_told_is_obeyed():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return -gradient

    def function(x):
        with torch.no_grad():
            scale = x.abs().max()
        hooked = x * 1
        hooked.register_hook(lambda gradient: gradient * 10)
        return (Reversed.apply(x.sin()) / scale + x.detach() * x + hooked).sum()

    step, x = lowering.with_gradients(function, ["x"]), torch.randn(4)
    assert_close(lowering.compile(step, (x,))(x), step(x))


def test_a_step_that_updates_its_weights():
    class Descent(nn.Linear):
        def forward(self, x):
            loss = super().forward(x).square().mean()
            gradients = torch.autograd.grad(loss, [self.weight, self.bias])
            with torch.no_grad():
                for weight, gradient in zip((self.weight, self.bias), gradients, strict=True):
                    weight -= 0.1 * gradient
            return loss

    model, x = Descent(3, 2), torch.randn(8, 3)
    fast = lowering.compile(model, (x,))
    assert_close([fast(x) for _ in range(4)], [model(x) for _ in range(4)])
    assert_close(dict(fast.state), model.state_dict())


def test_dropout_uses_one_mask_in_both_passes():
    step = lowering.with_gradients(lambda x: F.dropout(x, 0.25), ["x"])
    x = torch.ones(4000)
    y, gradients = lowering.compile(step, (x,), {"grad_output": x * 2})(x, grad_output=x * 2)
    assert_close(gradients["x"], y * 2)
    assert (y == 0).float().mean() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lowering.with_gradients(nn.Linear(2, 2)), r"shape \[2\]; return a scalar loss"),
        (lambda: lowering.with_gradients(lambda x: x.sum()), "has no gradient"),
        (lambda: lowering.with_gradients(lambda x: x, ["y"]), r"some of \['x'\]"),
        (
            lambda: lambda x: x.requires_grad_().sum().backward(),
            "calls backward at .*autograd.grad",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(lowering.Error, match=message):
        lowering.export(make(), (torch.ones(2),))


def viewed_after_attention(x):
    heads = x.view(2, 5, 2, 4).transpose(1, 2)
    mixed = F.scaled_dot_product_attention(heads, heads * 2, heads + 1).transpose(1, 2)
    turned = F.layer_norm(F.linear(mixed.reshape(2, 5, 8), x[0]).transpose(0, 1), [5])
    return (F.silu(turned) * F.mish(turned)).sum()


@pytest.mark.parametrize("preserve", [lowering.DEFAULT_PRESERVE, []], ids=["whole", "loose"])
def test_views_of_gradients(preserve):
    step, x = lowering.with_gradients(viewed_after_attention, ["x"]), torch.randn(2, 5, 8)
    fast = lowering.compile(step, (x,), preserve=preserve)
    assert_close(fast(x), step(x), atol=2e-4, rtol=2e-4)


def test_gradients_that_a_trace_would_lose_are_refused():
    def loop(x):
        return (x + lowering.loop_for(2, lambda i, x: x.sin()[:1], (x,))).sum()

    with pytest.raises(lowering.UnsupportedError, match=r"through loop_for at .*test_gradients"):
        lowering.export(lowering.with_gradients(loop, ["x"]), (torch.ones(2),))
    model = Classifier()
    with torch.inference_mode(), pytest.raises(lowering.UnsupportedError, match="outside"):
        lowering.export(lowering.with_gradients(model), batch(2))
    model.scale.register_hook(lambda gradient: gradient * 2)
    with pytest.raises(lowering.UnsupportedError, match="'scale' has a hook"):
        lowering.export(lowering.with_gradients(model), batch(2))


def test_the_mode_reaches_the_model():
    model = Classifier()
    lowering.with_gradients(model).eval()
    assert not (model.training or model.norm.training)


def test_verify_compares_running_statistics_and_leaves_them():
    model = Classifier()
    report = lowering.verify(lowering.with_gradients(model), batch(3))
    assert report and "not compared" not in str(report)
    assert not model.norm.running_mean.any()
