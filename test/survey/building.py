"""Builds a small model of a type, with inputs on which it runs in eager."""

import traceback
from pathlib import Path

import torch
import transformers
from survey import catalogue, configs, inputs
from torch.utils import _pytree as pytree

_MOST_WEIGHTS, _MOST_PIXELS = 80_000_000, 2_000_000


class Unbuilt(Exception):
    pass


class WithSizes(torch.nn.Module):
    """Holds the inputs that only give the sizes of other inputs."""

    def __init__(self, model, sizes):
        super().__init__()
        self.model, self.training = model, False
        for name, value in sizes.items():
            self.register_buffer(name, value)

    def forward(self, **given):
        return self.model(**given, **dict(self.named_buffers(recurse=False)))


def build(name, dtype=torch.float32):
    """Gives the model, a function that draws inputs, and why they lack images, if they do.

    The widths stay as they are if tiny ones do not fit together.
    """
    problems = []
    for narrow in (True, False):
        try:
            return _with_inputs(_model(name, narrow), dtype)
        except Exception as error:
            problems.append(str(error) if isinstance(error, Unbuilt) else describe(error))
    raise Unbuilt("; with its own widths: ".join(problems))


def describe(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "/models/" in f.filename]
    frame = frames[-1] if frames else frame
    text = " ".join(str(error).split())[:200]
    return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}: {text}"


def _model(name, narrow):
    kind = catalogue.model_class(name)
    config = configs.small(transformers.CONFIG_MAPPING[name](), narrow)
    config._attn_implementation = "eager"
    with torch.device("meta"):
        weights = sum(weight.numel() for weight in kind(config).parameters())
    if weights > _MOST_WEIGHTS:
        raise Unbuilt(f"it has {weights:,} weights")
    torch.manual_seed(0)
    model = kind(config).float().eval().requires_grad_(False)
    # Fresh weights are tiny, biases zero and norms' scales one, which would hide most faults.
    for weight in model.parameters():
        if weight.is_floating_point() and weight.numel():
            weight.add_(torch.randn_like(weight), alpha=_spread(weight))
    for path, buffer in model.named_buffers():
        if path.endswith(("running_mean", "running_var")):
            buffer.add_(torch.rand_like(buffer), alpha=0.2)
    return model


def _spread(weight):
    """An image must not fade in a deep convolutional net, or all of a detector's scores tie."""
    if weight.dim() > 3:
        wanted = 1.5 / weight[0].numel()
        return max(wanted - weight.square().mean().item(), wanted / 10) ** 0.5
    return min(0.1, weight.shape[-1] ** -0.5) if weight.dim() > 1 else 0.1


def _with_inputs(model, dtype):
    model, problems = model.to(dtype), []
    for make in inputs.makers(model):
        try:
            whole, draw = _tried(model, make, dtype)
        except Exception as error:
            problems.append(describe(error))
        else:
            is_blind = problems and all(name in inputs.TEXT for name in draw())
            return whole, draw, problems[0] if is_blind else None
    raise Unbuilt(
        " / ".join(dict.fromkeys(problems[:1] + problems[-1:])) or "it has unknown inputs"
    )


def _tried(model, make, dtype):
    def draw():
        drawn = {name: value for name, value in make().items() if name not in sizes}
        return {k: v.to(dtype) if v.is_floating_point() else v for k, v in drawn.items()}

    sizes = {name: value for name, value in make().items() if name in inputs.SIZES}
    if any(value.numel() > _MOST_PIXELS for value in make().values()):
        raise ValueError("its images are large")
    whole = WithSizes(model, sizes) if sizes else model
    results = [x for x in pytree.tree_leaves(whole(**draw())) if isinstance(x, torch.Tensor)]
    if any(x.isnan().any() for x in results):
        raise ValueError("eager gives NaN")
    return whole, draw
