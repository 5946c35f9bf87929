"""The steps that random models are made of.

A maker takes a generator and a tensor. It returns a module, or a description and a function of
some of `x`, that tensor, `y`, another one, and `n`, a small 0-d integer. Every step is continuous
in `x` and `y`, so that rounding cannot change a result by much. Choices come from `n` alone.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn
from torch._higher_order_ops import while_loop

import lowering

# Around the vector and tile sizes of every target.
SIZES = (1, 2, 3, 5, 7, 8, 9, 13, 16, 17, 24, 33, 40)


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
            ("add", lambda x, y: x + y),
            ("add", lambda x, y: x + y),
            ("mul", lambda x, y: x * y),
            ("maximum", lambda x, y: x.maximum(y)),
            (f"cat {dim}", lambda x, y: torch.cat([x, y], dim)),
            ("matmul", lambda x, y: x @ y.mT / x.shape[-1]),
            (f"attention {causal}", attend),
        ]
    )


def order(rng, x):
    dim, descending, shift = rng.randrange(x.dim()), rng.random() < 0.5, rng.randint(-3, 3)
    return rng.choice(
        [
            (f"sort {dim} {descending}", lambda x: x.sort(dim=dim, descending=descending).values),
            (f"cumsum {dim}", lambda x: x.cumsum(dim) / 4),
            (f"cumsum in float64 {dim}", lambda x: x.double().cumsum(dim).float() / 4),
            (f"cummax {dim}", lambda x: x.cummax(dim).values),
            (f"roll {dim} {shift}", lambda x: x.roll(shift, dim)),
        ]
    )


def write(rng, x):
    """Keeps the shape. `x` is often read again, so it may not always be updated in place."""
    dim, step, start = rng.randrange(x.dim()), rng.choice([1, 2, 3]), rng.choice([0, 1])
    how = rng.choice(["sum", "amax", "mean"])

    def places(x, n):
        return (torch.arange(x.shape[dim]) * step + n) % x.shape[dim]

    def spread(x, n):
        return places(x, n).reshape(-1, *[1] * (x.dim() - 1 - dim)).expand_as(x)

    def assign_slice(x):
        cut, x = (*[slice(None)] * dim, slice(start, None, step)), x.clone()
        x[cut] = x[cut].flip(dim).tanh()
        return x

    def assign_row(x, n):
        return x.index_copy(dim, n.reshape(1) % x.shape[dim], x.mean(dim, keepdim=True))

    return rng.choice(
        [
            (f"index_add {dim} {step}", lambda x, n: x.index_add(dim, places(x, n), x.sin())),
            (f"scatter {how} {dim}", lambda x, n: x.scatter_reduce(dim, spread(x, n), -x, how)),
            (f"gather {dim} {step}", lambda x, n: x.gather(dim, spread(x, n))),
            (f"where {dim} {step}", lambda x, n: x.where(spread(x, n) % 2 == 0, x.flip(dim))),
            (f"assign slice {dim} {start} {step}", assign_slice),
            (f"assign row {dim}", assign_row),
        ]
    )


def select(rng, x):
    """Through a tensor whose size depends on the data, and may be 0."""
    dim, period = rng.randrange(x.dim()), rng.choice([2, 3, 5])

    def pick(x, n):
        places = (torch.arange(x.shape[dim]) % period < n).nonzero()[:, 0]
        return x.index_add(dim, places, x.index_select(dim, places).cos())

    def mask(x, n):
        kept = x.transpose(0, dim)[torch.arange(x.shape[dim]) % period < n]
        return x + kept.tanh().sum(0, keepdim=True).transpose(0, dim) / 4

    return rng.choice([(f"pick {dim} {period}", pick), (f"mask {dim} {period}", mask)])


def block(rng, x, depth):
    """A description and a function of `x` and `n` that keeps the shape, for a body."""
    dim = rng.randrange(x.dim())
    own = [
        (f"softmax {dim}", lambda x: x.softmax(dim)),
        (f"center {dim}", lambda x: x - x.mean(dim, keepdim=True)),
        (f"flip {dim}", lambda x: x.flip(dim)),
        ("gram", lambda x: (x @ x.transpose(-1, -2)).tanh() @ x / x.shape[-2]),
        ("same", lambda x: x),
    ]
    makers = [order, write, write, select, *[lambda *_: rng.choice(own)] * 4]
    makers += [lambda rng, x: control(rng, x, depth + 1)] * (depth == 0)
    steps = [rng.choice(makers)(rng, x) for _ in range(rng.choice([1, 2]))]
    steps = [(name, function, "n" in parameters_of(function)) for name, function in steps]

    def run(x, n):
        for _, function, takes_count in steps:
            x = function(x, n) if takes_count else function(x)
        # PyTorch wants a body's results to be new tensors with equal strides.
        return x.clone(memory_format=torch.contiguous_format)

    return f"[{'; '.join(name for name, _, _ in steps)}]", run


def control(rng, x, depth=0):
    (first_name, first), (second_name, second) = block(rng, x, depth), block(rng, x, depth)
    limit, dim = rng.choice([0, 1, 2]), rng.randrange(x.dim())

    def branch(x, n):
        return torch.cond(n > limit, first, second, (x.contiguous(), n.clone()))

    def repeat(x, n):
        x = x.contiguous()

        # The two carries change places, so neither can be written over the other.
        def body(i, a, b):
            return i + 1, (first(b, i) + x) / 2, second(a, n)

        _, a, b = while_loop(lambda i, a, b: i < n, body, (torch.zeros_like(n), x.clone(), x.sin()))
        return a - b

    def collect(x, n):
        pieces = lowering.loop_for(n, lambda i, x: first(x, i), (x,), dim)
        return x + pieces.sum(dim, keepdim=True) / 8

    return rng.choice(
        [
            (f"cond {limit} {first_name} {second_name}", branch),
            (f"while {first_name} {second_name}", repeat),
            (f"loop_for {dim} {first_name}", collect),
        ]
    )


def parameters_of(function):
    code = function.__code__
    return code.co_varnames[: code.co_argcount]


LAYERS = (conv, conv, norm, pool, resize, linear, activation, softmax, move, move, move, reduce)
LAYERS += (combine,) * 6
MAKERS = {
    "layers": LAYERS,
    "indexing": (*LAYERS, *(order, write, write) * 4, select, select),
    "control": (*LAYERS, order, write, select, *(control,) * 5),
}
