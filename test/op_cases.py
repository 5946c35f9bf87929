"""Small models with inputs, one per line. Eager PyTorch gives the right value for each.

`STATIC` and `DYNAMIC` map a name to a `Case`. A dynamic case also has `other_args`: inputs of
other sizes that the same program must serve.
"""

# ruff: noqa: E501

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

INF, NAN = math.inf, math.nan
_random = torch.Generator().manual_seed(0)


@dataclass(frozen=True)
class Case:
    model: Callable
    args: tuple
    dynamic_shapes: tuple | None = None
    other_args: tuple[tuple, ...] = ()


def rand(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=_random).to(dtype)


def ints(low, high, *shape, dtype=torch.int64):
    return torch.randint(low, high, shape, generator=_random, dtype=dtype)


def bools(*shape):
    return rand(*shape) > 0


def ramp(*shape, dtype=torch.float32):
    return torch.arange(math.prod(shape)).reshape(shape).to(dtype)


def case(model, *args):
    if isinstance(model, nn.Module):
        for tensor in model.eval().requires_grad_(False).state_dict().values():
            if tensor.is_floating_point():
                # Positive where it is a variance, and never a default that could hide a fault.
                positive = bool((tensor == 1).all())
                tensor.copy_(
                    rand(*tensor.shape).abs() + 0.5 if positive else rand(*tensor.shape) / 2
                )
    return Case(model, args)


def dynamic(model, make, *sizes):
    """`make(*size)` gives the inputs. The dimensions that differ between `sizes` are dynamic."""
    first, *others = (make(*size) for size in sizes)
    shapes = tuple(
        {d: Dim.DYNAMIC for d in range(x.dim()) if any(o[i].shape[d] != x.shape[d] for o in others)}
        for i, x in enumerate(first)
    )
    return Case(case(model).model, first, shapes, tuple(others))


def each(*functions):
    return lambda x: tuple(function(x) for function in functions)


def pairwise(*functions):
    return lambda a, b: tuple(function(a, b) for function in functions)


def resize(**how):
    return lambda x: F.interpolate(x, **how)


def attention(**how):
    return lambda q, k, v, mask=None: F.scaled_dot_product_attention(q, k, v, mask, **how)


def fill_computed(x, n):
    return torch.empty_like(x).fill_(torch.div(n, 3, rounding_mode="floor")), x.new_full((2,), 6.9)


def fill_halves(x):
    buffer = torch.empty_like(x)
    buffer[:2] = x[2:]
    buffer[2:] = -x[:2]
    return buffer


def write_slices(x):
    y = x.clone()
    y[:, 1::2] = 7
    y[-1] += x[0]
    y[0, :2].mul_(3)
    return y


def write_masked(x):
    y = x.clone()
    y[x > 0] = -1.5
    return y


def fake_quantize(x, scales, zeros):
    return (
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -20, 30),
        torch.fake_quantize_per_tensor_affine(x, scales[:1], zeros[:1], -20, 30),
        torch.fake_quantize_per_channel_affine(x.nan_to_num(0, 99, -99), scales, zeros, 0, -20, 30),
    )


def without_grad(x):
    with torch.no_grad():
        return x.sin() + 1


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("offset", ramp(4), persistent=False)
        self.constant = ramp(7)

    def forward(self, ids):
        return self.head(self.embed(ids) + self.offset) * self.constant + torch.tensor([2.0])


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x)


class SmallUNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU())
        self.up = nn.Conv2d(6, 2, 1)

    def forward(self, x):
        skip = self.down(x)
        low = F.interpolate(F.max_pool2d(skip, 2), scale_factor=2.0, mode="bilinear")
        return self.up(torch.cat([low, skip], 1))


SPECIAL = torch.tensor(
    [-INF, -1e4, -2.5, -1.0, -0.5, -0.0, 0.0, 1e-4, 0.5, 1.0, 1.5, 30.0, INF, NAN]
)
FINITE = torch.linspace(-9, 9, 73)
TIES = torch.tensor([[1.0, 3.0, 3.0, 0.0], [NAN, 5.0, NAN, -INF], [-INF, -INF, -INF, -INF]])
SIGNED = torch.tensor([-11, 11, -11, 2**60 + 5, 0, 8]), torch.tensor([4, -4, -4, 3, -2, -4])
MASKED_ROW = torch.tensor([[True, False, True], [False] * 3]).view(2, 1, 1, 3)
QKV = rand(2, 2, 3, 4), rand(2, 2, 5, 4), rand(2, 2, 5, 6)
DIVISIONS = pairwise(
    torch.remainder, torch.floor_divide, torch.fmod, lambda a, b: a.div(b, rounding_mode="trunc")
)
COMPARISONS = pairwise(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge)
PAD_MODES = ("reflect", "replicate", "circular")

# fmt: off
STATIC = {
    # Elementwise
    "arithmetic": case(lambda a, b: (a + b, a - b, a * b, a / b, 2 - a, a.add(b, alpha=3)), rand(2, 1, 3), rand(4, 1)),
    "promotion": case(lambda i, f, d: (i + f, i * 0.5, i / i, f * d, i + True, i * d), ints(1, 9, 3, dtype=torch.int32), rand(3), rand(dtype=torch.float64)),
    "uint8_wraps": case(lambda a, b: (a + b, a - b, a * 3, -a, a // 7, a > b, a >> 1), *(ints(0, 256, 8, dtype=torch.uint8) for _ in "ab")),
    "bool_arithmetic": case(lambda a, b: (a + b, a * b, a ^ b, ~a, a > b, a.sum(), a.maximum(b)), bools(8), bools(8)),
    "remainder_sign": case(DIVISIONS, *SIGNED),
    "remainder_float": case(DIVISIONS, torch.tensor([-5.5, 5.5, 1.0, 6.0, 1.0]), torch.tensor([2.0, -2.0, 0.1, -3.0, 0.0])),
    "remainder_scalar": case(lambda a: (a % 3, a // -3, a % -2.5), ints(-9, 9, 8)),
    "powers": case(lambda x: (x**2, x**3, x**-1, x**0.5, x**0, x**1.7, 2**x, x**x), rand(6).abs()),
    "integer_powers": case(lambda a, b: (a**2, a**b, a**11), ints(-3, 4, 6), ints(0, 4, 6)),
    "comparisons": case(COMPARISONS, SPECIAL[:, None], SPECIAL),
    "comparisons_promote": case(COMPARISONS, ints(-2, 3, 9), torch.tensor(0.5)),
    "logical": case(pairwise(torch.logical_and, torch.logical_or, torch.logical_xor), SPECIAL, ints(0, 2, 14)),
    "bitwise": case(lambda a, b: (a & b, a | 5, a ^ b, ~a, a << b, a >> b), ints(-99, 99, 6), ints(0, 5, 6)),
    "extremes": case(pairwise(torch.maximum, torch.minimum, torch.fmax), SPECIAL[:, None], SPECIAL),
    "exponentials": case(each(torch.exp, torch.expm1, torch.log, torch.log1p, torch.log2, torch.sqrt, torch.rsqrt, torch.reciprocal), SPECIAL),
    "trigonometry": case(each(torch.sin, torch.cos, torch.tan, torch.asin, torch.acos, torch.atan), FINITE / 7),
    "hyperbolic": case(each(torch.sinh, torch.cosh, torch.tanh, torch.asinh, torch.acosh, torch.atanh), SPECIAL),
    "rounding": case(each(torch.floor, torch.ceil, torch.round, torch.trunc, torch.sign, torch.abs, torch.neg), SPECIAL),
    "classify": case(each(torch.isnan, torch.isinf, torch.isfinite, torch.nan_to_num), SPECIAL),
    "erf": case(torch.erf, torch.cat([FINITE, SPECIAL])),
    "erf_f64": case(torch.erf, torch.cat([FINITE, SPECIAL]).double()),
    "activations": case(each(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, torch.sigmoid, F.hardsigmoid, F.softplus), SPECIAL),
    "gated_activations": case(each(F.silu, F.mish, F.hardswish, F.logsigmoid, F.softsign, F.celu), FINITE),
    "prelu": case(nn.PReLU(3), rand(2, 3, 4)),
    "glu": case(F.glu, rand(2, 6)),
    "gelu": case(lambda x: (F.gelu(x), F.gelu(x, approximate="tanh")), torch.cat([FINITE, torch.tensor([-1e4, 1e4])])),
    "casts": case(lambda x: (x.int(), x.bool(), x.double(), x.long().to(torch.uint8), (x > 0).float()), FINITE),
    "where": case(lambda c, a: (torch.where(c, a, 0), torch.where(c, 1, 2.5), a.masked_fill(c, -INF)), bools(2, 3), rand(3).expand(2, 3)),
    "clamp": case(lambda x: (x.clamp(-1, 1), x.clamp(min=0), x.clamp(max=x.flip(0)), x.clamp(2, 1)), SPECIAL),
    "scalars_0d": case(lambda x: (x + 1, x.sum(), x.softmax(0), x.argmax(), x.cumsum(0), x[None]), rand()),
    "zero_size": case(lambda x: (x + 1, x.sum(0), x.prod(0), x.T @ x, torch.cat([x, x.new_ones(1, 3)])), rand(0, 3)),
    # Shapes
    "views": case(lambda x: (x.view(6, 4), x.permute(2, 0, 1), x.mT.reshape(-1), x[:, None].squeeze(1), x.flatten(1)), rand(2, 3, 4)),
    "expand_repeat": case(lambda x: (x.expand(2, 3, 4), x.repeat(2, 2, 3), x.repeat_interleave(2, 0)), rand(3, 1)),
    "slices": case(lambda x: (x[1:], x[:, -3:-1], x[:, ::2], x[-1], x[:, 2:99], x[:, 4:2], x[:, -99:2]), rand(3, 5)),
    "cat_stack": case(lambda a, b: (torch.cat([a, b], -1), torch.stack([a, a], 1)), rand(2, 3), ints(0, 9, 2, 1)),
    "split": case(lambda x: (*x.split([1, 3], 1), *x.chunk(3, 1), *x.unbind(0)), ramp(2, 4)),
    "rolls": case(
        lambda x: (
            x.roll(-7),
            x.roll((1, 9, -1, 2), (0, 1, 2, 3)),
            x.roll((1, 2, 0), (-1, 3, 1)),
            x[:0].roll(1, 0),
        ),
        rand(2, 3, 4, 5),
    ),
    "flip_roll": case(lambda x: (x.flip(0, -1), x.roll(2, 1)), rand(3, 5)),
    "pad_negative": case(lambda x: F.pad(x, (3, -1, -2, 1), value=-4.5), ramp(2, 5, 4)),
    "pad_modes": case(lambda x: tuple(F.pad(x, (2, 1, 0, 2), mode=mode) for mode in PAD_MODES), ramp(1, 2, 4, 5)),
    "pixel_shuffle": case(lambda x: F.pixel_shuffle(x, 2), rand(1, 8, 2, 3)),
    "unfold": case(lambda x: (x.unfold(2, 3, 2), F.unfold(x, 2), x.diagonal(1, 2, 3)), rand(1, 2, 5, 4)),
    "fill_computed": case(fill_computed, ramp(2, 3, dtype=torch.int32), torch.tensor(20)),
    "fill_halves": case(fill_halves, ramp(4, 3)),
    "write_slices": case(write_slices, rand(3, 5)),
    "write_masked": case(write_masked, rand(3, 5)),
    "no_grad": case(without_grad, rand(3)),
    "creation": case(lambda x: (x + torch.arange(4), torch.arange(1, 2, 0.25), torch.arange(9, 0, -2), x.new_ones(2), torch.eye(3)), rand(4)),
    "triangles": case(lambda x: (x.tril(), x.triu(1), x.tril(-1)), rand(2, 3, 4)),
    # Reductions
    "sums": case(lambda x: (x.sum(), x.sum((0, -1), keepdim=True), x.mean(1), x.mean(), x.prod(2)), rand(2, 3, 4)),
    "integer_sums": case(lambda x: (x.sum(), x.amax(0), x.amin(1), x.cumsum(1)), ints(-99, 99, 3, 7, dtype=torch.int8)),
    "arg_extremes": case(lambda x: (*x.max(1), *x.min(0, keepdim=True), x.argmax(), x.argmin(1), x.amax(1), x.min()), TIES),
    "variance": case(lambda x: (x.var(), x.std(1), *torch.var_mean(x, 0, correction=0)), rand(4, 5) + 10),
    "vector_norms": case(lambda x: (x.norm(), x.norm(1, 0), x.norm(INF, 1), x.norm(3, 1), F.normalize(x)), rand(4, 5)),
    "any_all": case(lambda x: (x.any(), x.all(), x.any(1), x.all(0, keepdim=True)), bools(3, 2)),
    "running_totals": case(lambda x: (x.cumsum(1), x.cumprod(0)), rand(3, 11)),
    "softmax": case(lambda x: (x.softmax(-1), x.softmax(0), x.log_softmax(1)), rand(3, 4, 5) * 30),
    "softmax_dtype": case(lambda x: x.softmax(1, dtype=torch.float64), rand(3, 4)),
    "variance_of_large_values": case(lambda x: ((x + 1e6).var(1), (x * 1e25).std()), ints(-9, 9, 3, 7).float()),
    "running_extremes": case(lambda x: (*x.cummax(1), *x.cummin(0), x.logcumsumexp(1)), TIES),
    "distances": case(lambda a, b: (torch.cdist(a, b, 1), torch.cdist(a[:0], b, INF), F.pdist(a, 3), a.dist(b[0])), rand(3, 4), rand(2, 4)),
    "fake_quantize": case(fake_quantize, torch.cat([FINITE, SPECIAL]).view(3, -1), torch.tensor([0.1, 0.5, 0.03]), ints(-5, 5, 3, dtype=torch.int32)),
    "histogram": case(lambda x, edges: (*x.histogram(5), *x.histogram(edges, density=True)), FINITE, torch.tensor([-3.0, 0.0, 0.5, 9.0])),
    # Products
    "8_bit_products": case(lambda x, w, s: (torch._int_mm(w, w.T), torch._weight_int8pack_mm(x, w, s)), rand(3, 32) / 99, ints(-128, 128, 4, 32, dtype=torch.int8), rand(4)),
    "linear": case(nn.Linear(5, 3), rand(2, 4, 5)),
    "matmul": case(lambda a, m, v: (a @ m, a @ v, v @ m, v @ v, m.T @ a.mT, a[:, None] @ a.mT), rand(2, 3, 4), rand(4, 5), rand(4)),
    "addmm": case(lambda c, a, b: (torch.addmm(c, a, b, beta=0.5, alpha=2), torch.addmm(c * NAN, a, b, beta=0)), rand(4), rand(2, 3), rand(3, 4)),
    "einsum": case(lambda a, b: torch.einsum("bij,bkj->bki", a, b), rand(2, 3, 4), rand(2, 5, 4)),
    "integer_matmul": case(torch.mm, ints(-9, 9, 2, 3), ints(-9, 9, 3, 4)),
    "conv1d": case(nn.Conv1d(2, 3, 3, stride=2, padding=2, dilation=2), rand(2, 2, 9)),
    "conv2d_groups": case(nn.Conv2d(4, 6, (3, 2), stride=(1, 2), padding=(1, 0), groups=2), rand(1, 4, 5, 6)),
    "conv2d_depthwise": case(nn.Conv2d(3, 3, 3, padding=1, groups=3, bias=False), rand(3, 5, 5)),
    "conv2d_same": case(nn.Conv2d(2, 2, (2, 3), padding="same"), rand(1, 2, 4, 4)),
    "conv3d": case(nn.Conv3d(2, 2, 2, padding=1), rand(1, 2, 3, 3, 3)),
    "conv_transpose": case(nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), rand(1, 4, 3, 4)),
    "conv_transpose_cropped": case(nn.ConvTranspose1d(2, 3, 2, 3, padding=3, dilation=2), rand(1, 2, 5)),
    # Pools
    "max_pool": case(lambda x: (F.max_pool2d(x, 2), F.max_pool2d(x, 3, 2, 1), F.max_pool1d(x[0], 2, 1, dilation=2)), rand(1, 2, 7, 6)),
    "max_pool_ceil": case(lambda x: (F.max_pool2d(x, 3, 2, ceil_mode=True), F.max_pool2d(x, 2, 3, 1, ceil_mode=True)), rand(1, 2, 6, 5)),
    "avg_pool": case(lambda x: (F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.avg_pool3d(x, 2, divisor_override=3)), rand(1, 2, 7, 6)),
    "avg_pool_ceil": case(lambda x: F.avg_pool2d(x, 4, stride=3, padding=1, ceil_mode=True), ramp(1, 1, 9, 6)),
    "adaptive_avg_pool": case(lambda x: tuple(F.adaptive_avg_pool2d(x, size) for size in (1, (3, 2), (4, 3), (7, 4))), rand(1, 2, 6, 4)),
    "adaptive_max_pool": case(lambda x: tuple(F.adaptive_max_pool2d(x, size) for size in (1, (3, 2), (4, 3))), rand(1, 2, 6, 4)),
    # Indexing
    "tied_embedding": case(Tied(), ints(0, 7, 2, 3)),
    "gather": case(lambda x, i: (x.gather(1, i), x.index_select(0, i[0])), rand(4, 5), ints(0, 4, 3, 2)),
    "index_negative": case(lambda x, i: (x[i], x[:, i], x[i, i], x[i, :, i[0]], x[:, i, i]), rand(3, 4, 5), ints(-3, 3, 2, 4)),
    "one_hot": case(lambda i: F.one_hot(i, 5), ints(0, 5, 4)),
    # Norms
    "layer_norm": case(nn.LayerNorm((3, 4)), rand(2, 3, 4) + 5),
    "layer_norm_bias_only": case(lambda x, b: F.layer_norm(x, (4,), None, b), rand(3, 4), rand(4)),
    "rms_norm": case(nn.RMSNorm(4), rand(3, 4) * 1e-3),
    "group_norm": case(nn.GroupNorm(2, 6), rand(2, 6, 3, 2)),
    "instance_norm": case(nn.InstanceNorm2d(3, affine=True), rand(2, 3, 4, 2)),
    "instance_norm_tracked": case(nn.InstanceNorm1d(3, track_running_stats=True), rand(2, 3, 4)),
    "batch_norm": case(nn.BatchNorm2d(3), rand(2, 3, 4, 2)),
    "batch_norm_plain": case(nn.BatchNorm1d(3, affine=False), rand(4, 3)),
    "batch_norm_untracked": case(nn.BatchNorm1d(3, track_running_stats=False), rand(4, 3)),
    # Attention
    "attention": case(attention(), *QKV),
    "attention_causal": case(attention(is_causal=True, scale=0.3), *QKV),
    "attention_float_mask": case(attention(), *QKV, rand(3, 5)),
    "attention_masked_row": case(attention(), *(rand(2, 2, 3, 4) for _ in "qkv"), MASKED_ROW),
    "attention_gqa": case(attention(enable_gqa=True), rand(1, 4, 3, 4), rand(1, 2, 5, 4), rand(1, 2, 5, 4)),
    "attention_3d": case(attention(), rand(2, 3, 4), rand(1, 5, 4), rand(1, 5, 2)),
    "multihead_attention": case(SelfAttention(), rand(2, 3, 8)),
    "transformer_layer": case(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), rand(2, 3, 8)),
    "lstm": case(nn.LSTM(3, 4), rand(3, 2, 3)),
    "gru": case(nn.GRU(3, 4, bidirectional=True), rand(2, 2, 3)),
    # Resize
    "nearest_same_size": case(resize(scale_factor=(1.15, 1.75)), ramp(1, 2, 5, 4)),
    "nearest_double_size": case(resize(scale_factor=2.3), ramp(1, 1, 3, 3)),
    "nearest_large_output": case(resize(scale_factor=(1.15, 2.009)), ramp(1, 1, 5, 100)),
    "nearest_explicit_scale": case(resize(scale_factor=1.7), ramp(1, 1, 5, 7)),
    "nearest_whole_scale": case(lambda x: F.interpolate(x.tanh(), scale_factor=3), rand(2, 3, 4, 5)),
    "nearest_1d": case(resize(scale_factor=1.15), ramp(1, 2, 5)),
    "nearest_f64": case(lambda x: (F.interpolate(x, scale_factor=2.7, mode="nearest-exact"), F.interpolate(x[None], scale_factor=(1.0, 2.7), mode="nearest-exact")), ramp(1, 1, 38, dtype=torch.float64)),
    "nearest_3d": case(resize(size=(3, 2, 5)), ramp(1, 1, 2, 3, 4)),
    "nearest_uint8": case(resize(size=(4, 7)), ramp(1, 2, 5, 3, dtype=torch.uint8)),
    "nearest_exact": case(resize(size=(7, 3), mode="nearest-exact"), ramp(1, 1, 5, 8)),
    "linear_1d": case(resize(scale_factor=0.6, mode="linear"), rand(1, 2, 9)),
    "bilinear_fractional": case(resize(scale_factor=1.3, mode="bilinear"), rand(1, 2, 5, 9)),
    "bilinear_same_size": case(resize(scale_factor=(1.15, 2.0), mode="bilinear"), rand(1, 2, 5, 3)),
    "align_corners": case(resize(size=(7, 4), mode="bilinear", align_corners=True), rand(2, 1, 3, 6)),
    "align_corners_to_one": case(resize(size=(1, 4), mode="bilinear", align_corners=True), rand(1, 1, 3, 1)),
    "trilinear": case(resize(scale_factor=1.5, mode="trilinear"), rand(1, 1, 2, 3, 4)),
    "bicubic": case(resize(scale_factor=(1.15, 1.7), mode="bicubic"), rand(1, 2, 5, 4)),
    "bicubic_aligned": case(resize(size=(3, 7), mode="bicubic", align_corners=True), rand(1, 1, 5, 4)),
    "grid_sample": case(lambda x, grid: F.grid_sample(x, grid, align_corners=False), rand(1, 2, 3, 4), rand(1, 2, 2, 2)),
    "antialias": case(resize(size=(4, 5), mode="bilinear", antialias=True), ramp(1, 2, 13, 17).sin()),
    "uint8_bilinear": case(resize(size=(7, 9), mode="bilinear"), (ramp(1, 3, 16, 20) * 37 % 251).to(torch.uint8)),
    "area": case(resize(size=(3, 2), mode="area"), rand(1, 2, 5, 4)),
    "small_unet": case(SmallUNet(), rand(1, 2, 4, 6)),
    # Half precision
    "float16": case(lambda x: (x * 0.1 + x, x.sum(1), x.softmax(1), x @ x.T, x > 0.1), rand(3, 8, dtype=torch.float16)),
    "bfloat16": case(lambda x: (F.gelu(x), x.mean(), F.layer_norm(x, (8,))), rand(3, 8, dtype=torch.bfloat16)),
}

DYNAMIC = {
    "dynamic_gelu": dynamic(lambda x: F.gelu(x).sum(1), lambda n: (rand(n, 5),), (3,), (1,), (6,)),
    "dynamic_broadcast": dynamic(lambda a, b: a[:, None] * b + a.shape[0], lambda n, m: (rand(n), rand(m)), (3, 4), (1, 5), (2, 1)),
    "dynamic_views": dynamic(lambda x: (x.view(-1, 2), x.mT.flatten(), x.repeat(2, 1, 1)), lambda n, m: (rand(n, m, 4),), (2, 3), (5, 1), (1, 2)),
    "dynamic_slices": dynamic(lambda x: (x[1:], x[-1], x[::2], x[:2], x.flip(0)), lambda n: (rand(n, 3),), (6,), (9,)),
    "dynamic_cat": dynamic(lambda a, b: torch.cat([a, b, a]), lambda n, m: (rand(n, 2), rand(m, 2)), (3, 4), (1, 2)),
    "dynamic_pad": dynamic(lambda x: (F.pad(x, (1, 2)), F.pad(x, (2, 1), mode="reflect"), F.pad(x, (0, x.shape[1]))), lambda n: (rand(2, n),), (5,), (3,)),
    "dynamic_write": dynamic(write_slices, lambda n, m: (rand(n, m),), (3, 6), (4, 9)),
    "dynamic_reductions": dynamic(lambda x: (x.mean(0), x.var(0), x.argmax(0), x.cumsum(0), x.softmax(0)), lambda n: (rand(n, 3),), (4,), (7,)),
    "dynamic_mask": dynamic(lambda x: (x @ x.T).tril() + torch.arange(x.shape[0]) / x.shape[0], lambda n: (rand(n, 3),), (4,), (1,), (5,)),
    "dynamic_embedding": dynamic(Tied(), lambda b, n: (ints(0, 7, b, n),), (2, 3), (1, 1), (3, 5)),
    "dynamic_index": dynamic(lambda x, i: (x[i], x[:, i], x.gather(0, i[:, None].abs())), lambda n, m: (rand(n, n), ints(-2, 3, m)), (4, 3), (5, 2)),
    "dynamic_attention": dynamic(attention(is_causal=True), lambda b, n: tuple(rand(b, 2, n, 4) for _ in "qkv"), (2, 3), (1, 1), (3, 6)),
    "dynamic_transformer": dynamic(nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), lambda b, n: (rand(b, n, 8),), (2, 3), (3, 4)),
    "dynamic_group_norm": dynamic(nn.GroupNorm(2, 4), lambda b, n: (rand(b, 4, n),), (2, 3), (1, 5)),
    "dynamic_conv": dynamic(nn.Sequential(nn.Conv2d(2, 2, 3, 2, 1), nn.ConvTranspose2d(2, 1, 2, 2)), lambda h, w: (rand(1, 2, h, w),), (6, 7), (5, 8)),
    "dynamic_pools": dynamic(lambda x: (F.max_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.adaptive_avg_pool2d(x, 1)), lambda h, w: (rand(1, 2, h, w),), (6, 7), (9, 6)),
    "dynamic_nearest": dynamic(resize(scale_factor=1.5), lambda h, w: (rand(1, 2, h, w),), (4, 5), (3, 8)),
    "dynamic_nearest_shortcut": dynamic(resize(scale_factor=1.125), lambda h, w: (rand(1, 1, h, w),), (5, 9), (9, 7), (5, 120)),
    "dynamic_resize_like": dynamic(lambda x, ref: ref + F.interpolate(x, size=ref.shape[2:], mode="bilinear"), lambda b, n, h, w: (rand(b, 3, n, 5), rand(b, 3, h, w)), (2, 4, 9, 7), (1, 6, 3, 5)),
    "dynamic_unet": dynamic(SmallUNet(), lambda h, w: (rand(1, 2, h, w),), (4, 6), (6, 4)),
}
# fmt: on

CASES = STATIC | DYNAMIC
