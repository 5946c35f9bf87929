"""Seeded random models with awkward shapes."""

import math
import random

import torch
import torch.nn.functional as F
from torch import nn

# Around the vector and tile sizes of every target.
SIZES = (1, 2, 3, 5, 7, 8, 9, 13, 16, 17, 24, 33, 40)


class Graph(nn.Module):
    """Applies each step to earlier values, and returns those at `results`."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList()
        self.steps, self.results = [], []

    def forward(self, x):
        values = [x]
        for _, function, sources in self.steps:
            values.append(function(*(values[source] for source in sources)))
        return tuple(values[result] for result in self.results)

    def __repr__(self):
        lines = (f"{i + 1}: {name}{sources}" for i, (name, _, sources) in enumerate(self.steps))
        return "\n".join([*lines, f"results: {self.results}"])


def conv(rng, x):
    rank, channels = x.dim() - 2, x.shape[1]
    groups = rng.choice([1, 1, 1, channels, math.gcd(channels, 4)])
    kind = rng.choice(["Conv", "Conv", "Conv", "ConvTranspose"])
    window = [rng.choice([1, 1, 2, 3, 3, 5]) for _ in range(rank)]
    return getattr(nn, f"{kind}{rank}d")(
        channels,
        groups * rng.choice(SIZES if groups < 5 else (1, 2)),
        window,
        stride=[rng.choice([1, 1, 2, 3]) for _ in window],
        padding=[rng.randrange(size) for size in window],
        dilation=[rng.choice([1, 1, 2]) for _ in window],
        groups=groups,
        bias=rng.random() < 0.5,
    )


def norm(rng, x):
    layer = rng.choice(
        [
            lambda: getattr(nn, f"BatchNorm{max(x.dim() - 2, 1)}d")(x.shape[1]),
            lambda: nn.LayerNorm(x.shape[-rng.choice([1, 1, 2]) :], eps=0.1),
            lambda: nn.RMSNorm(x.shape[-1], eps=0.1),
            lambda: nn.GroupNorm(math.gcd(x.shape[1], 4), x.shape[1], eps=0.1),
        ]
    )()
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return layer


def pool(rng, x):
    window = rng.choice([1, 2, 3])
    kind = getattr(nn, f"{rng.choice(['Max', 'Avg'])}Pool{x.dim() - 2}d")
    return kind(window, rng.choice([1, 2]), rng.randint(0, window // 2))


def resize(rng, x):
    linear = {3: ["linear"], 4: ["bilinear", "bicubic"], 5: ["trilinear"]}[x.dim()]
    mode = rng.choice(["nearest", "nearest-exact", *linear])
    corners = None if "nearest" in mode else rng.random() < 0.3
    if rng.random() < 0.5:
        return nn.Upsample(
            scale_factor=rng.choice([0.5, 2.0, 3.0]), mode=mode, align_corners=corners
        )
    return nn.Upsample([rng.choice(SIZES) for _ in x.shape[2:]], mode=mode, align_corners=corners)


def linear(rng, x):
    return nn.Linear(x.shape[-1], rng.choice(SIZES), bias=rng.random() < 0.7)


def activation(rng, x):
    return rng.choice([nn.ReLU, nn.GELU, nn.Tanh, nn.SiLU, nn.Hardswish, nn.Sigmoid])()


def softmax(rng, x):
    return rng.choice([nn.Softmax, nn.LogSoftmax])(rng.choice([-1, rng.randrange(x.dim())]))


def move(rng, x):
    dim, order = rng.randrange(x.dim()), rng.sample(range(x.dim()), x.dim())
    parts = rng.choice([2, 3, 4, 8])
    start, step = rng.choice([0, 1, 2]), rng.choice([1, 1, 2, 3])
    cut = (*[slice(None)] * dim, slice(start, None, step))
    pads = [rng.randint(-1, 3) for _ in range(rng.choice([2, 4]))]
    picks = torch.tensor([rng.randrange(x.shape[dim]) for _ in range(rng.choice(SIZES))])
    return rng.choice(
        [
            (f"permute {order}", lambda x: x.permute(order)),
            (f"permute {order}", lambda x: x.permute(order)),
            (f"flatten {dim}", lambda x: x.flatten(dim, dim + 1)),
            (f"unflatten {dim} {parts}", lambda x: x.unflatten(dim, (-1, parts))),
            (f"unsqueeze {dim}", lambda x: x.unsqueeze(dim)),
            (f"slice {dim} {start} {step}", lambda x: x[cut]),
            (f"flip {dim}", lambda x: x.flip(dim)),
            (f"pad {pads}", lambda x: F.pad(x, pads, value=float(start))),
            (f"index_select {dim}", lambda x: x.index_select(dim, picks)),
        ]
    )


def reduce(rng, x):
    name = rng.choice(["mean", "sum", "amax", "amin"])
    dims, keep = rng.sample(range(x.dim()), rng.choice([1, 1, 2])), rng.random() < 0.7
    return f"{name} {dims} {keep}", lambda x: getattr(x, name)(dims, keepdim=keep)


def combine(rng, x):
    dim, causal = rng.randrange(x.dim()), rng.random() < 0.5

    def attend(x, y):
        return F.scaled_dot_product_attention(x.tanh(), y.tanh(), y, is_causal=causal)

    return rng.choice(
        [
            ("add", torch.add),
            ("add", torch.add),
            ("mul", torch.mul),
            ("maximum", torch.maximum),
            (f"cat {dim}", lambda x, y: torch.cat([x, y], dim)),
            ("matmul", lambda x, y: x @ y.mT / x.shape[-1]),
            (f"attention {causal}", attend),
        ]
    )


MAKERS = (conv, conv, norm, pool, resize, linear, activation, softmax, move, move, move, reduce)
MAKERS += (combine,) * 8


def random_graph(seed, length=12):
    """Returns the model and its input. A step that eager refuses is drawn again."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = [rng.choice([1, 2, 3])] + [rng.choice(SIZES) for _ in range(rng.choice([2, 3, 3]))]
    graph, values, used = Graph(), [torch.randn(shape)], set()
    while len(graph.steps) < length:
        maker = rng.choice(MAKERS)
        sources = [max(len(values) - rng.choice([1, 1, 1, 2, 3]), 0)]
        sources += [rng.randrange(len(values))] * (maker is combine)
        try:
            step = maker(rng, values[sources[0]])
            if isinstance(step, nn.Module):
                step = (repr(step), step.eval().requires_grad_(False))
            value = step[1](*(values[source] for source in sources))
        except (AttributeError, IndexError, KeyError, RuntimeError, ValueError):
            continue
        if 2 <= value.dim() <= 5 and 0 < value.numel() < 100_000 and value.abs().max() < 100:
            if isinstance(step[1], nn.Module):
                graph.layers.append(step[1])
            graph.steps.append((*step, sources))
            values.append(value)
            used.update(sources)
    graph.results = [i for i in range(len(values)) if i not in used or rng.random() < 0.1]
    return graph.eval(), values[0]
