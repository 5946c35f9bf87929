"""Ways to write each op by hand, and look-alikes that mean something else."""

import math

import torch
import torch.nn.functional as F

RMS, LAYER = "aten.rms_norm.default", "aten.layer_norm.default"
GELU, SILU, SOFTMAX = "aten.gelu.default", "aten.silu.default", "aten.softmax.int"
ATTENTION, ROTARY = "aten.scaled_dot_product_attention.default", "lowering.rotary"
EPS, ROOT = 1e-2, math.sqrt(2 / math.pi)


def mean(x, dim=-1):
    return x.mean(dim, keepdim=True)


def centred(x):
    return x - mean(x)


def upcast_rms(x, w, b):
    wide = x.float()
    return w * (wide * torch.rsqrt(mean(wide.pow(2)) + EPS)).to(x.dtype)


def tensorflow_layer_norm(x, w, b):
    factor = torch.rsqrt(x.var(-1, correction=0, keepdim=True) + EPS) * w
    return x * factor + (b - mean(x) * factor)


def moments_layer_norm(x, w, b):
    variance, centre = torch.var_mean(x, -1, correction=0, keepdim=True)
    return (x - centre) * (variance + EPS).rsqrt() * w + b


def layer_norm_of_difference(x, w, b):
    d = centred(x)
    return w * (d / torch.sqrt(mean(d**2) + EPS)) + b


def channels_first(x, w, b):
    d = x - mean(x, 0)
    return w[:2, None, None] * (d / (mean(d * d, 0) + EPS).sqrt()) + b[:2, None, None]


def in_groups(x, w, b):
    g = x.unflatten(-1, (3, 4))
    return (g * torch.rsqrt(mean(g * g) + EPS)).flatten(-2) * w


def in_place(x, w, b):
    y = x.clone()
    return y.mul_(y.square().mean(-1, keepdim=True).add_(EPS).rsqrt_()).mul_(w)


# Each takes x as [2, n, 12], and a weight and a bias as [12].
NORMS = {
    "upcast": (RMS, upcast_rms),
    "weight first": (RMS, lambda x, w, b: w * x * torch.rsqrt(mean(x * x) + EPS)),
    "one plus weight": (RMS, lambda x, w, b: x * (mean(x.square()) + EPS) ** -0.5 * (1 + w)),
    "division": (RMS, lambda x, w, b: x / torch.sqrt(EPS + mean(x**2))),
    "reciprocal": (RMS, lambda x, w, b: (1 / (mean(x**2) + EPS).sqrt()) * x * w),
    "sum": (RMS, lambda x, w, b: x * ((x * x).sum(-1).unsqueeze(-1) / 12 + EPS).rsqrt()),
    "scaled root": (RMS, lambda x, w, b: 12**0.5 * x / (x.pow(2).sum(-1, True) + EPS).sqrt()),
    "vector norm": (RMS, lambda x, w, b: x * (x.norm(2, -1, True) ** 2 / 12 + EPS).rsqrt()),
    "no eps": (RMS, lambda x, w, b: x / (x.norm(2, -1, True) * 12**-0.5)),
    "abs": (RMS, lambda x, w, b: x * (mean(x.abs() ** 2) + EPS).rsqrt().expand_as(x)),
    "two axes": (RMS, lambda x, w, b: x * (mean(x * x, (1, 2)) + EPS).rsqrt() * w),
    "dynamic axis": (RMS, lambda x, w, b: x * ((x * x).sum(1, True) / x.shape[1] + EPS).rsqrt()),
    "tensor eps": (RMS, lambda x, w, b: x * (mean(x * x) + torch.tensor(EPS)).rsqrt()),
    "with bias": (RMS, lambda x, w, b: x * (mean(x * x) + EPS).rsqrt() * w + b),
    "weight by row": (RMS, lambda x, w, b: w[:2, None, None] * x * (mean(x * x) + EPS).rsqrt()),
    "groups": (RMS, in_groups),
    "in place": (RMS, in_place),
    "difference": (LAYER, layer_norm_of_difference),
    "twice": (LAYER, lambda x, w, b: centred(x) * (mean(centred(x) ** 2) + EPS).rsqrt() * w),
    "var": (
        LAYER,
        lambda x, w, b: w * centred(x) / (x.var(-1, False, True) + EPS).sqrt() + b,
    ),
    "std": (LAYER, lambda x, w, b: centred(x) / (x.std(-1, False, True) ** 2 + EPS) ** 0.5),
    "squares": (LAYER, lambda x, w, b: centred(x) * (mean(x * x) - mean(x) ** 2 + EPS).rsqrt()),
    "clamped variance": (
        LAYER,
        lambda x, w, b: centred(x) * ((mean(x * x) - mean(x) ** 2).clamp(0) + EPS).rsqrt(),
    ),
    "tensorflow": (LAYER, tensorflow_layer_norm),
    "moments": (LAYER, moments_layer_norm),
    "channels first": (LAYER, channels_first),
}

ACTIVATIONS = {
    "erf": (GELU, lambda x, *_: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))),
    "half last": (GELU, lambda x, *_: x * (torch.erf(x * 0.70710678) + 1) / 2),
    "erfc": (GELU, lambda x, *_: 0.5 * x * torch.erfc(-x / 2**0.5)),
    "ndtr": (GELU, lambda x, *_: x * torch.special.ndtr(x)),
    "multiplied out": (GELU, lambda x, *_: x / 2 + x / 2 * (x / torch.tensor(2.0).sqrt()).erf()),
    "tanh": (GELU, lambda x, *_: 0.5 * x * (1 + torch.tanh(ROOT * (x + 0.044715 * x.pow(3))))),
    "factored": (
        GELU,
        lambda x, *_: 0.5 * x * (1 + torch.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x))),
    ),
    "by sigmoid": (GELU, lambda x, *_: x * torch.sigmoid(2 * ROOT * (x + 0.044715 * x**3))),
    "gated": (GELU, lambda x, w, b: w * 0.5 * x * (1 + torch.erf(x * 0.5**0.5))),
    "sigmoid": (SILU, lambda x, *_: x * x.sigmoid()),
    "exp": (SILU, lambda x, *_: x / (1 + torch.exp(-x))),
    "silu by tanh": (SILU, lambda x, *_: 0.5 * x * (1 + torch.tanh(x / 2))),
    "swiglu": (SILU, lambda x, w, b: w * x * torch.sigmoid(x)),
    "softmax": (SOFTMAX, lambda x, *_: (e := (x - x.amax(1, True)).exp()) / e.sum(1, True)),
}


def rounded_statistic(x, w, b):
    return x * (mean(x * x).bfloat16().float() + EPS).rsqrt()


def other_axis(x, w, b):
    square = x.transpose(0, 1).reshape(-1, 24)[:, :4].reshape(-1, 2, 2)
    return square * (square.pow(2).mean(-1)[:, None] + EPS).rsqrt()


# With words of the reason that `explain` gives, where they look alike enough for one.
LOOK_ALIKES = {
    "eps outside": ("after it takes the root", lambda x, *_: x / (mean(x * x).sqrt() + EPS)),
    "unbiased": ("unbiased", lambda x, *_: centred(x) / (x.var(-1, keepdim=True) + EPS).sqrt()),
    "sum for mean": ("scaled", lambda x, *_: x * ((x * x).sum(-1, True) + EPS).rsqrt()),
    "fourth power": ("mean square", lambda x, *_: x * (mean(x**4) + EPS).rsqrt()),
    "not centred": ("centred", lambda x, *_: x / (x.var(-1, False, True) + EPS).sqrt()),
    "half centred": ("centred", lambda x, *_: centred(x) * (mean(x * x) + EPS).rsqrt()),
    "two means": ("", lambda x, *_: (x - mean(x, 0)) / (x.var(-1, False, True) + EPS).sqrt()),
    "other tensor": ("does not divide", lambda x, *_: x.sin() * (mean(x * x) + EPS).rsqrt()),
    "other axis": ("same axes", other_axis),
    "clamped": ("mean square", lambda x, *_: x * (mean(x * x).clamp(max=1e4) + EPS).rsqrt()),
    "rounded": ("rounds to 16 bits", rounded_statistic),
    "times root": ("", lambda x, *_: x * (mean(x * x) + EPS).sqrt()),
    "rounding trick": ("", lambda x, *_: ((x + 1e6) - 1e6) * (mean(x * x) + EPS).rsqrt()),
    "squared root": ("", lambda x, *_: x.sqrt() ** 2 * x.sigmoid()),
    "quick gelu": ("sigmoid(1.702 * x)", lambda x, *_: x * torch.sigmoid(1.702 * x)),
    "other cubic": (
        "another function",
        lambda x, *_: 0.5 * x * (1 + torch.tanh(ROOT * (x + 0.0447 * x**3))),
    ),
    "short root": ("another function", lambda x, *_: 0.5 * x * (1 + torch.erf(x / 1.414))),
    "other half": ("scaled", lambda x, *_: 0.51 * x * (1 + torch.erf(x / 2**0.5))),
    "minus erf": ("scaled", lambda x, *_: 0.5 * x * (1 - torch.erf(x / 2**0.5))),
    "erf for tanh": ("", lambda x, *_: 0.5 * x * (1 + torch.erf(ROOT * (x + 0.044715 * x**3)))),
    "gate of another": ("", lambda x, *_: x * torch.sigmoid(x.flip(-1))),
    "unshifted softmax": ("", lambda x, *_: x.exp() / x.exp().sum(-1, True)),
}


def halves(x):
    first, second = x.chunk(2, -1)
    return torch.cat((-second, first), -1)


def twice(table):
    return torch.cat((table, table), -1)


def by_halves(x, c, s):
    a, b = x[..., :4], x[..., 4:]
    return torch.cat((a * c - b * s, b * c + a * s), -1)


def by_pairs(x, c, s):
    a, b = x.unflatten(-1, (4, 2)).unbind(-1)
    return torch.stack((a * c - b * s, a * s + b * c), -1).flatten(-2)


def every_two(x, c, s):
    turned = torch.stack((-x[..., 1::2], x[..., ::2]), -1).flatten(-2)
    return x * c.repeat_interleave(2, -1) + turned * s.repeat_interleave(2, -1)


def assigned(x, c, s):
    result = torch.zeros_like(x)
    result[..., 0::2] = x[..., 0::2] * c - x[..., 1::2] * s
    result[..., 1::2] = x[..., 1::2] * c + x[..., 0::2] * s
    return result


def pairs_to_halves(x, c, s):
    a, b = x[..., ::2], x[..., 1::2]
    return torch.cat((a * c - b * s, a * s + b * c), -1)


def part_of_head(x, c, s):
    a, b, rest = x.split([2, 2, 4], -1)
    c, s = c[:, :2], s[:, :2]
    return torch.cat((a * c - b * s, a * s + b * c, rest), -1)


def by_matrices(x, c, s):
    matrices, pairs = (
        torch.stack([c, -s, s, c], -1).unflatten(-1, (2, 2)),
        x.unflatten(-1, (4, 1, 2)),
    )
    return (matrices[..., 0] * pairs[..., 0] + matrices[..., 1] * pairs[..., 1]).flatten(-2)


def as_complex(x, c, s):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (4, 2)))
    return torch.view_as_real(pairs * torch.complex(c.float(), s.float())).flatten(-2).to(x.dtype)


def length_first(x, c, s):
    x = x.transpose(1, 2)
    return x * twice(c)[:, None] + halves(x) * twice(s)[:, None]


def flipped(x, c, s):
    pairs = x.unflatten(-1, (2, 4))
    return pairs * c[:, None] + pairs.flip(-2) * torch.stack((-s, s), -2)


# Each takes x as [2, 3, n, 8], and two tables as [n, 4].
ROTATIONS = {
    "halves": lambda x, c, s: x * twice(c) + halves(x) * twice(s),
    "times one": lambda x, c, s: x * twice(c) * 1.0 + halves(x) * twice(s) * 1.0,
    "commuted": lambda x, c, s: twice(s) * halves(x) + twice(c) * x,
    "other way": lambda x, c, s: x * twice(c) - halves(x) * twice(s),
    "addcmul": lambda x, c, s: torch.addcmul(x * twice(c), halves(x), twice(s)),
    "rolled": lambda x, c, s: x * twice(c) + x.roll(4, -1) * torch.cat((-s, s), -1),
    "wider tables": lambda x, c, s: (x * twice(c).float() + halves(x) * twice(s).float()).to(x),
    **{
        function.__name__: function
        for function in (
            *(by_halves, by_pairs, every_two, assigned, pairs_to_halves, part_of_head),
            *(by_matrices, as_complex, length_first, flipped),
        )
    },
}

NO_ROTATIONS = {
    "same sign": lambda x, c, s: x * twice(c) + x.roll(4, -1) * twice(s),
    "rolled by three": lambda x, c, s: x * twice(c) + x.roll(3, -1) * torch.cat((-s, s), -1),
    "not swapped": lambda x, c, s: (
        x * twice(c) + torch.cat((-x[..., :4], x[..., 4:]), -1) * twice(s)
    ),
    "uneven": lambda x, c, s: x * twice(c) + torch.cat((-x[..., 3:], x[..., :3]), -1) * twice(s),
    "weighted sum": lambda x, c, s: (w := c[0, :2])[0] * x + w[1] * x.sin(),
    "spectrum": lambda x, c, s: torch.view_as_real(torch.fft.fft(x)),
    "another tensor": lambda x, c, s: x * twice(c) + halves(x.flip(0)) * twice(s),
}

LOWEST = torch.finfo(torch.float32).min


def repeated(x):
    b, h, n, d = x.shape
    return x[:, :, None].expand(b, h, 3, n, d).reshape(b, 3 * h, n, d)


def scores(q, k):
    return q @ repeated(k).transpose(-1, -2) * 0.3


def weigh(s, v):
    return s.softmax(-1, dtype=torch.float32).to(v.dtype) @ repeated(v)


def later(q, k, offset=1):
    return torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).triu(offset)


def apart(q, k):
    return torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])


def lowest(x):
    return torch.finfo(x.dtype).min


def in_three_dimensions(q, k, v, m):
    q3, k3, v3 = (x.flatten(0, 1) for x in (q, repeated(k), repeated(v)))
    s = torch.bmm(q3 * 0.3, k3.transpose(1, 2)).unflatten(0, (2, 6))
    s = s + torch.zeros_like(m, dtype=q.dtype).masked_fill(~m, lowest(q))
    return torch.bmm(s.flatten(0, 1).softmax(-1), v3)


def by_einsum(q, k, v, m):
    q, k, v = (x.transpose(1, 2) for x in (q, repeated(k), repeated(v)))
    weights = (torch.einsum("bqhd,bkhd->bhqk", q, k) / 3).softmax(-1)
    return torch.einsum("bhqk,bkhd->bqhd", weights, v)


def in_five_dimensions(q, k, v, m):
    s = q.unflatten(1, (2, 3)) @ k[:, :, None].mT
    return s.masked_fill(later(q, k), -math.inf).softmax(-1) @ v[:, :, None]


def heads_as_rows(q, k, v, m):
    s = (q.reshape(2, 2, -1, 8) @ k.mT).reshape(2, 6, q.shape[2], -1)
    return s.softmax(-1).reshape(2, 2, -1, k.shape[2]) @ v


def exact_scores(q, k):
    """The same in any order of steps. A later, coarse rounding would magnify their last bit."""
    return (q * 64).round() @ repeated((k * 64).round()).mT * 2**-14


def with_sinks(q, k, v, m):
    s = torch.cat([scores(q, k), q[:1, :, :1, :1].expand(2, -1, q.shape[2], 1)], -1)
    return s.softmax(-1)[..., :-1] @ repeated(v)


def softmax_by_hand(q, k, v, m):
    s = scores(q, k)
    e = (s - s.max(-1, keepdim=True).values).exp()
    return e / e.sum(-1, keepdim=True) @ repeated(v)


def by_baddbmm(q, k, v, m):
    bias = apart(q, k).to(q.dtype) * 0.1
    s = torch.baddbmm(bias, q.flatten(0, 1), repeated(k).flatten(0, 1).mT, beta=0.5, alpha=0.3)
    return s.softmax(-1) @ repeated(v).flatten(0, 1)


# Each takes queries as [2, 6, n, 8], keys as [2, 2, m, 8], values as [2, 2, m, 5] and a boolean
# mask as [2, 1, n, m], in which one row is false. With the attributes that it must get.
ATTENTIONS = {
    "plain": ({"enable_gqa": True, "scale": 0.3}, lambda q, k, v, m: weigh(scores(q, k), v)),
    "causal": (
        {"is_causal": True},
        lambda q, k, v, m: weigh(scores(q, k).masked_fill(later(q, k), -math.inf), v),
    ),
    "causal by sum": (
        {"is_causal": True},
        lambda q, k, v, m: weigh(
            torch.where(apart(q, k) >= 0, 0, lowest(q)).to(q) + scores(q, k), v
        ),
    ),
    "causal by triu": (
        {"is_causal": True},
        lambda q, k, v, m: weigh(
            scores(q, k) + q.new_full((q.shape[2], k.shape[2]), -math.inf).triu(1), v
        ),
    ),
    "causal by product": (
        {"is_causal": True},
        lambda q, k, v, m: weigh(scores(q, k) + later(q, k).to(q) * lowest(q), v),
    ),
    "one key later": (
        {"is_causal": False},
        lambda q, k, v, m: weigh(scores(q, k).masked_fill(later(q, k, 2), -math.inf), v),
    ),
    "without itself": (
        {"is_causal": False},
        lambda q, k, v, m: weigh(scores(q, k).masked_fill(later(q, k, 0), -math.inf), v),
    ),
    "window": (
        {"is_causal": False},
        lambda q, k, v, m: weigh(
            scores(q, k).masked_fill(later(q, k) | (apart(q, k) > 3), -math.inf), v
        ),
    ),
    "mild causal": (
        {"is_causal": False},
        lambda q, k, v, m: weigh(scores(q, k) + later(q, k).to(q) * -4, v),
    ),
    "nan rows": ({}, lambda q, k, v, m: weigh(scores(q, k).masked_fill(~m, -math.inf), v)),
    "nan rows by sum": ({}, lambda q, k, v, m: weigh(scores(q, k) + m.to(q).log(), v)),
    "mean rows": ({}, lambda q, k, v, m: weigh(scores(q, k) + (~m).to(q) * lowest(q), v)),
    "filled": (
        {"masked_score": -8.0},
        lambda q, k, v, m: weigh(torch.where(m, scores(q, k), -8.0), v),
    ),
    "bias and mask": (
        {},
        lambda q, k, v, m: weigh((scores(q, k) + apart(q, k).to(q)).masked_fill(~m, -math.inf), v),
    ),
    "padded then filled": (
        {"is_causal": False},
        lambda q, k, v, m: weigh(
            (scores(q, k) + (~m).to(q) * lowest(q)).masked_fill(later(q, k), lowest(q)), v
        ),
    ),
    "bias then causal": (
        {"is_causal": True},
        lambda q, k, v, m: weigh(
            (scores(q, k) + m.to(q).log()).masked_fill(later(q, k), -math.inf), v
        ),
    ),
    "filled with zero": (
        {"masked_score": 0.0},
        lambda q, k, v, m: weigh(scores(q, k).masked_fill(m, 0), v),
    ),
    "causal by zero": (
        {"is_causal": False},
        lambda q, k, v, m: weigh(scores(q, k).masked_fill(later(q, k), 0), v),
    ),
    "added and taken away": (
        {},
        lambda q, k, v, m: weigh(
            exact_scores(q, k) + later(q, k).to(q) * -6e4 + later(q, k).to(q) * 6e4, v
        ),
    ),
    "two additions": (
        {},
        lambda q, k, v, m: weigh(scores(q, k) + apart(q, k).to(q) + (~m).to(q) * -100, v),
    ),
    "soft cap": (
        {"softcap": 2.0},
        lambda q, k, v, m: weigh(torch.tanh(scores(q, k) / 2) * 2 + (~m).to(q) * lowest(q), v),
    ),
    "one key head": (
        {"enable_gqa": True},
        lambda q, k, v, m: (q @ k[:, :1].mT).softmax(-1) @ v[:, :1],
    ),
    "heads in turn": (
        {"enable_gqa": True},
        lambda q, k, v, m: (q @ k.repeat(1, 3, 1, 1).mT).softmax(-1) @ v.repeat(1, 3, 1, 1),
    ),
    "keys and values differ": (
        {"enable_gqa": False},
        lambda q, k, v, m: scores(q, k).softmax(-1) @ v.repeat(1, 3, 1, 1),
    ),
    "transposed": (
        {"enable_gqa": True},
        lambda q, k, v, m: repeated(v).mT @ (repeated(k) @ q.mT).softmax(-2),
    ),
    "one head": ({}, lambda q, k, v, m: (q[0, 0] @ k[0, 0].T).softmax(1) @ v[0, 0]),
    "three dimensions": ({"enable_gqa": True}, in_three_dimensions),
    "einsum": ({"enable_gqa": True}, by_einsum),
    "five dimensions": ({"enable_gqa": True, "is_causal": True}, in_five_dimensions),
    "heads as rows": ({"enable_gqa": True}, heads_as_rows),
    "sinks": ({}, with_sinks),
}

# In half precision these round at other steps than the op.
ATTENTIONS_IN_FLOAT32 = {
    "softmax by hand": ({}, softmax_by_hand),
    "baddbmm": ({"scale": 0.3}, by_baddbmm),
    "temperature": ({}, lambda q, k, v, m: weigh(scores(q, k) * q[:1, :, :1, :1], v)),
    "scaled keys": ({"scale": 0.25}, lambda q, k, v, m: weigh(q @ (repeated(k).mT / 4), v)),
    "scaled last": ({}, lambda q, k, v, m: weigh((scores(q, k) + (~m) * -3.0) * 2, v)),
    "shifted": ({}, lambda q, k, v, m: weigh((s := scores(q, k)) - s.amax(-1, True), v)),
    "floor": (
        {},
        lambda q, k, v, m: weigh((scores(q, k) + m.float().log()).maximum(torch.tensor(LOWEST)), v),
    ),
    "filled then added": (
        {},
        lambda q, k, v, m: weigh(scores(q, k).masked_fill(later(q, k), LOWEST) + ~m * LOWEST, v),
    ),
}


def returning_weights(q, k, v, m):
    weights = scores(q, k).softmax(-1)
    return weights @ repeated(v), weights


NO_ATTENTIONS = {
    "over queries": ("does not sum", lambda q, k, v, m: scores(q, k).softmax(-2) @ repeated(v)),
    "over heads": ("does not run", lambda q, k, v, m: scores(q, k).softmax(1) @ repeated(v)),
    "returned": ("returned", returning_weights),
    "masked after": ("aten.mul", lambda q, k, v, m: scores(q, k).softmax(-1) * m @ repeated(v)),
    "relu": ("aten.relu", lambda q, k, v, m: weigh(scores(q, k).relu(), v)),
    "clamped": ("aten.clamp", lambda q, k, v, m: weigh(scores(q, k).clamp(-1e4, 1e4), v)),
    "times mask": ("varies with the key", lambda q, k, v, m: weigh(scores(q, k) * m, v)),
    "capped after": ("after a mask", lambda q, k, v, m: weigh((scores(q, k) + m).tanh(), v)),
    "rounded scores": ("float16", lambda q, k, v, m: weigh(scores(q, k).half().float(), v)),
    "rounded weights": (
        "rounded",
        lambda q, k, v, m: F.softmax(scores(q, k), -1).bfloat16().float() @ repeated(v),
    ),
    "own mask": (
        "read elsewhere",
        lambda q, k, v, m: weigh((s := scores(q, k)).masked_fill(s < mean(s), -math.inf), v),
    ),
}
