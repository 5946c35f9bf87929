"""The operators that are timed. A case makes its module and inputs only when it is asked for."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from bench.workloads import Fn, Workload

Input = tuple[int, ...] | Callable[[], torch.Tensor]

ROWS, TALL, TOKENS = (512, 1024), (4096, 1024), (8, 128, 768)
IMAGE, SMALL, BATCH = (1, 64, 112, 112), (1, 256, 28, 28), (8, 128, 28, 28)
PHOTO, VOLUME, SOUND = (1, 3, 1080, 1920), (1, 16, 16, 56, 56), (1, 256, 2000)
HEADS = (1, 3)  # Of attention: their number and their size.


@dataclass(frozen=True)
class Case:
    name: str
    operator: Callable[..., Any]  # A function of the inputs, or a `Layer`.
    inputs: tuple[Input, ...]  # A shape stands for normal floats.
    fixed: tuple[int, ...] = ()  # Axes that no model makes dynamic.

    def load(self) -> Workload:
        torch.manual_seed(0)
        inputs = tuple(each() if callable(each) else torch.randn(each) for each in self.inputs)
        module = self.operator() if isinstance(self.operator, Layer) else Fn(self.operator)
        return module.eval(), inputs


class Layer(partial[nn.Module]):
    pass


def case(
    name: str, operator: Callable[..., Any], *inputs: Input, fixed: tuple[int, ...] = ()
) -> Case:
    return Case(name, operator, inputs, fixed)


def below(end: int, *shape: int, dtype: torch.dtype = torch.int64) -> Input:
    return partial(torch.randint, end, shape, dtype=dtype)


def positive(*shape: int) -> Input:
    return lambda: torch.rand(shape) + 0.5


def distinct(*shape: int) -> Input:
    """Eager leaves the order of ties open."""
    count = math.prod(shape)
    return lambda: torch.special.ndtri((torch.randperm(count) + 0.5) / count).reshape(shape)


def typed(dtype: torch.dtype, *shape: int) -> Input:
    return partial(torch.randn, shape, dtype=dtype)


def mask(*shape: int) -> Input:
    return below(2, *shape, dtype=torch.bool)


def elementwise() -> Iterator[Case]:
    for name in ("exp", "tanh", "sigmoid", "erf", "sin", "cos", "tan", "atan", "expm1", "round"):
        yield case(name, getattr(torch, name), ROWS)
    for name in ("log", "log1p", "sqrt", "rsqrt", "lgamma"):
        yield case(name, getattr(torch, name), positive(*ROWS))
    for name in ("relu", "gelu", "silu", "mish", "elu", "softplus", "hardswish", "logsigmoid"):
        yield case(name, getattr(F, name), ROWS)
    for name in ("add", "div", "pow", "atan2", "maximum", "remainder", "lt"):
        yield case(name, getattr(torch, name), positive(*ROWS), positive(*ROWS))
    yield case("sin_log_pow", lambda x: x.sin() + x.log() + x.pow(1.7), positive(*ROWS))
    yield case("exp_float64", torch.exp, typed(torch.float64, *ROWS))
    yield case("add_bfloat16", torch.add, *[typed(torch.bfloat16, *TALL)] * 2)
    yield case("mul_complex", torch.mul, *[typed(torch.complex64, *ROWS)] * 2)
    yield case("add_channels", torch.add, IMAGE, (64, 1, 1))
    yield case("relu_image", torch.relu, IMAGE)
    yield case("where", torch.where, mask(*ROWS), ROWS, ROWS)
    yield case("masked_fill", lambda x, m: x.masked_fill(m, 0), (8, 12, 128, 128), mask(128, 128))
    yield case("divide_integers", lambda x: x // 7, below(10**6, *ROWS))
    yield case("to_half", torch.Tensor.half, TALL)
    yield case("bytes_to_floats", lambda x: x / 255, below(256, *PHOTO, dtype=torch.uint8))
    yield case("prelu", Layer(nn.PReLU, 64), IMAGE)
    yield case("glu", F.glu, TOKENS)


def reductions() -> Iterator[Case]:
    for name in ("sum", "mean", "amax", "argmax", "var", "norm"):
        reduce = getattr(torch, name)
        yield case(name, reduce, TALL)
        yield case(f"{name}_rows", partial(reduce, dim=1), TALL)
        yield case(f"{name}_columns", partial(reduce, dim=0), TALL)
    yield case("sum_triples", partial(torch.sum, dim=1), (500_000, 3))
    yield case("sum_three_columns", partial(torch.sum, dim=0), (500_000, 3))
    yield case("mean_pixels", partial(torch.mean, dim=(2, 3)), BATCH)
    yield case("mean_channels", partial(torch.mean, dim=1), IMAGE)
    yield case("var_mean_batch", partial(torch.var_mean, dim=(0, 2, 3)), BATCH)
    yield case("argmax_channels", partial(torch.argmax, dim=1), (1, 21, 256, 256))
    yield case("argmax_logits", partial(torch.argmax, dim=1), (1, 150_000))
    yield case("max_rows", partial(torch.max, dim=1), TALL)
    yield case("any", torch.any, mask(*TALL))
    yield case("count_nonzero", torch.count_nonzero, mask(*TALL))
    yield case("logsumexp", partial(torch.logsumexp, dim=1), ROWS)
    yield case("cumsum_rows", partial(torch.cumsum, dim=1), ROWS)
    yield case("cumsum_columns", partial(torch.cumsum, dim=0), ROWS)
    yield case("cumsum_integers", partial(torch.cumsum, dim=0), below(4, 1_000_000))
    yield case("cumprod", lambda x: (1 + x / 64).cumprod(1), ROWS)
    yield case("cummax", partial(torch.cummax, dim=1), ROWS)
    yield case("cross_entropy", F.cross_entropy, (256, 32_000), below(32_000, 256))
    yield case("mse_loss", F.mse_loss, TALL, TALL)
    yield case("binary_cross_entropy", F.binary_cross_entropy_with_logits, ROWS, positive(*ROWS))
    yield case("cosine_similarity", F.cosine_similarity, ROWS, ROWS)


def norms() -> Iterator[Case]:
    yield case("softmax", partial(torch.softmax, dim=-1), (8, 12, 128, 128))
    yield case("softmax_logits", partial(torch.softmax, dim=-1), (1, 150_000))
    yield case("softmax_columns", partial(torch.softmax, dim=0), ROWS)
    yield case("softmax_channels", partial(torch.softmax, dim=1), (1, 21, 256, 256))
    yield case("softmax_short", partial(torch.softmax, dim=-1), (65_536, 8))
    yield case("softmax_transposed", lambda x: x.T.softmax(-1), ROWS)
    yield case("log_softmax", partial(torch.log_softmax, dim=-1), (256, 32_000))
    yield case("layer_norm", Layer(nn.LayerNorm, 768), TOKENS)
    yield case("layer_norm_channels", lambda x: F.layer_norm(x.permute(0, 2, 3, 1), (64,)), IMAGE)
    yield case("rms_norm", Layer(nn.RMSNorm, 768), TOKENS)
    yield case("group_norm", Layer(nn.GroupNorm, 32, 128), BATCH)
    yield case("instance_norm", Layer(nn.InstanceNorm2d, 64), IMAGE)
    yield case("batch_norm", Layer(nn.BatchNorm2d, 64), IMAGE)
    yield case("normalize", F.normalize, ROWS)


def ranking() -> Iterator[Case]:
    yield case("topk_logits", partial(torch.topk, k=50), distinct(4, 150_000))
    yield case("topk_one_row", partial(torch.topk, k=1000), distinct(200_000))
    yield case("topk_experts", partial(torch.topk, k=4), distinct(4096, 64))
    yield case("topk_half", partial(torch.topk, k=512), distinct(*ROWS))
    yield case("sort", torch.sort, distinct(64, 4096))
    yield case("sort_one_row", torch.sort, distinct(500_000))
    yield case("sort_short", torch.sort, distinct(16_384, 16))
    yield case("sort_columns", partial(torch.sort, dim=0), distinct(*ROWS))
    yield case("sort_integers", partial(torch.sort, stable=True), below(1000, 200_000))
    yield case("median", torch.median, distinct(*ROWS))
    yield case("median_rows", partial(torch.median, dim=1), distinct(*ROWS))
    yield case("kthvalue", partial(torch.kthvalue, k=100), distinct(*ROWS))
    yield case("unique", torch.unique, below(5000, 100_000))
    yield case("searchsorted", torch.searchsorted, lambda: torch.randn(4096).sort()[0], (100_000,))


def indexing() -> Iterator[Case]:
    yield case("embedding", Layer(nn.Embedding, 50_000, 768), below(50_000, 8, 128))
    yield case("embedding_bag", Layer(nn.EmbeddingBag, 50_000, 64), below(50_000, 512, 40))
    yield case(
        "embedding_bag_offsets",
        Layer(nn.EmbeddingBag, 50_000, 64, mode="sum"),
        below(50_000, 20_480),
        partial(torch.arange, 0, 20_480, 40),
    )
    yield case("index_rows", lambda x, i: x[i], TALL, below(4096, 1024))
    yield case("index_columns", lambda x, i: x[:, i], ROWS, below(1024, 512))
    yield case("gather", lambda x, i: x.gather(1, i), ROWS, below(1024, *ROWS))
    yield case("scatter_add", lambda x, i: x.scatter_add(1, i, x), ROWS, below(1024, *ROWS))
    yield case(
        "index_add",
        lambda x, i, y: x.index_add(0, i, y),
        (4096, 128),
        below(4096, 20_000),
        (20_000, 128),
    )
    yield case("bincount", torch.bincount, below(1000, 1_000_000))
    yield case("histc", partial(torch.histc, bins=100, min=-4, max=4), ROWS)
    yield case("nonzero", torch.nonzero, mask(*ROWS))
    yield case("masked_select", torch.masked_select, ROWS, mask(*ROWS))
    yield case("masked_rows", lambda x, m: x[m], TALL, mask(4096))
    yield case("one_hot", partial(F.one_hot, num_classes=1000), below(1000, 1024))
    yield case("repeat_interleave", lambda x: x.repeat_interleave(4, 1), ROWS)


def movement() -> Iterator[Case]:
    yield case("transpose", lambda x: x.T.contiguous(), TALL)
    yield case("transpose_int64", lambda x: x.T.contiguous(), below(9, *ROWS))
    yield case("split_heads", lambda x: x.transpose(1, 2).contiguous(), (8, 128, 12, 64))
    yield case("channels_to_last", lambda x: x.permute(0, 2, 3, 1).contiguous() + 1, PHOTO)
    yield case("cat_channels", lambda x, y: torch.cat([x, y], 1), IMAGE, IMAGE)
    yield case("cat_columns", lambda x, y: torch.cat([x, y], 1), ROWS, ROWS)
    yield case("stack_pairs", lambda x, y: torch.stack([x, y], -1), ROWS, ROWS)
    yield case("every_other", lambda x: x[..., ::2, ::2].contiguous(), IMAGE)
    for mode in ("constant", "reflect", "replicate", "circular"):
        yield case(f"pad_{mode}", partial(F.pad, pad=(2, 2, 2, 2), mode=mode), IMAGE)
    yield case("flip", lambda x: x.flip(-1), IMAGE)
    yield case("roll", lambda x: x.roll((3, 3), (2, 3)), IMAGE)
    yield case("repeat", lambda x: x.repeat(2, 2), ROWS)
    yield case("tril", torch.tril, (1024, 1024))
    yield case("pixel_shuffle", Layer(nn.PixelShuffle, 2), IMAGE)
    yield case("pixel_unshuffle", Layer(nn.PixelUnshuffle, 2), IMAGE)
    yield case("unfold", Layer(nn.Unfold, 3, padding=1), SMALL)
    yield case("fold", Layer(nn.Fold, 56, 3, padding=1), (1, 288, 3136))


def products() -> Iterator[Case]:
    yield case("linear", Layer(nn.Linear, 768, 768), TOKENS)
    yield case("linear_one_row", Layer(nn.Linear, 2048, 2048), (1, 2048))
    yield case("matmul", torch.matmul, (512, 512), (512, 512))
    yield case("matmul_transposed", lambda x, y: x @ y.T, ROWS, ROWS)
    yield case("matmul_deep", lambda x, y: x.T @ y, (20_000, 64), (20_000, 64))
    yield case("matmul_few_rows", torch.matmul, (4, 2048), (2048, 2048))
    yield case("matmul_float64", torch.matmul, *[typed(torch.float64, 512, 512)] * 2)
    yield case("matmul_int32", torch.matmul, *[below(9, 256, 256, dtype=torch.int32)] * 2)
    yield case("vector_matrix", torch.matmul, (2048,), (2048, 2048))
    yield case("matrix_vector", torch.matmul, TALL, (1024,))
    yield case("dot", torch.dot, (2_000_000,), (2_000_000,))
    yield case("bmm", torch.bmm, (96, 128, 64), (96, 64, 128))
    yield case("bmm_tiny", torch.bmm, (20_000, 3, 3), (20_000, 3, 3))
    yield case("cdist", torch.cdist, (512, 128), (512, 128))
    attention = F.scaled_dot_product_attention
    yield case("attention", attention, *[(2, 12, 256, 64)] * 3, fixed=HEADS)
    yield case(
        "attention_causal", partial(attention, is_causal=True), *[(1, 8, 1024, 64)] * 3, fixed=HEADS
    )
    yield case(
        "attention_one_query", attention, (1, 16, 1, 64), *[(1, 16, 2048, 64)] * 2, fixed=HEADS
    )
    yield case(
        "attention_one_key_head",
        partial(attention, enable_gqa=True),
        (1, 8, 1, 128),
        *[(1, 1, 4096, 128)] * 2,
        fixed=HEADS,
    )
    yield case("lstm", Layer(nn.LSTM, 256, 256), (100, 8, 256))
    yield case("gru", Layer(nn.GRU, 256, 256), (100, 1, 256))


def convolutions() -> Iterator[Case]:
    yield case("conv_3x3", Layer(nn.Conv2d, 64, 64, 3, padding=1), IMAGE)
    yield case("conv_1x1", Layer(nn.Conv2d, 256, 256, 1), SMALL)
    yield case("conv_stem", Layer(nn.Conv2d, 3, 64, 7, 2, 3), (1, 3, 224, 224))
    yield case("conv_patches", Layer(nn.Conv2d, 3, 768, 16, 16), (1, 3, 224, 224))
    yield case("conv_strided", Layer(nn.Conv2d, 128, 256, 3, 2, 1), BATCH)
    yield case("conv_dilated", Layer(nn.Conv2d, 256, 128, 3, padding=4, dilation=4), SMALL)
    yield case("conv_grouped", Layer(nn.Conv2d, 256, 256, 3, padding=1, groups=32), SMALL)
    yield case("conv_groups_of_4", Layer(nn.Conv2d, 128, 128, 3, padding=1, groups=32), BATCH)
    yield case("conv_to_rgb", Layer(nn.Conv2d, 64, 3, 3, padding=1), IMAGE)
    yield case("conv_depthwise", Layer(nn.Conv2d, 64, 64, 3, padding=1, groups=64), IMAGE)
    yield case("conv_depthwise_7", Layer(nn.Conv2d, 256, 256, 7, padding=3, groups=256), SMALL)
    yield case("conv_blur", Layer(nn.Conv2d, 3, 3, 5, padding=2, groups=3), (1, 3, 512, 512))
    yield case(
        "conv_float64",
        Layer(nn.Conv2d, 256, 64, 3, padding=1, dtype=torch.float64),
        typed(torch.float64, *SMALL),
    )
    yield case("conv1d", Layer(nn.Conv1d, 256, 256, 3, padding=1), SOUND)
    yield case("conv1d_waveform", Layer(nn.Conv1d, 1, 512, 10, 5), (1, 1, 16_000))
    yield case("conv1d_depthwise", Layer(nn.Conv1d, 256, 256, 31, padding=15, groups=256), SOUND)
    yield case("conv3d", Layer(nn.Conv3d, 16, 32, 3, padding=1), VOLUME)
    up = partial(Layer, nn.ConvTranspose2d, 64, 64)
    yield case("conv_transposed", up(4, 2, 1), (1, 64, 64, 64))
    yield case("conv_transposed_grouped", up(4, 2, 1, groups=4), (1, 64, 64, 64))
    yield case("conv_transposed_depthwise", up(4, 2, 1, groups=64), (1, 64, 64, 64))
    yield case("conv_transposed_dilated", up(3, 2, 1, dilation=3), (1, 64, 64, 64))
    yield case("conv1d_transposed", Layer(nn.ConvTranspose1d, 256, 128, 16, 8, 4), (1, 256, 400))


def images() -> Iterator[Case]:
    yield case("max_pool", Layer(nn.MaxPool2d, 3, 2, 1), IMAGE)
    yield case("max_pool_indices", Layer(nn.MaxPool2d, 2, return_indices=True), IMAGE)
    yield case("max_pool_13", Layer(nn.MaxPool2d, 13, 1, 6), SMALL)
    yield case("max_pool1d", Layer(nn.MaxPool1d, 2), SOUND)
    yield case("max_pool3d", Layer(nn.MaxPool3d, 2), VOLUME)
    yield case("avg_pool", Layer(nn.AvgPool2d, 2), IMAGE)
    yield case("avg_pool_3", Layer(nn.AvgPool2d, 3, 1, 1), SMALL)
    yield case("adaptive_avg_pool", Layer(nn.AdaptiveAvgPool2d, 6), SMALL)
    yield case("adaptive_max_pool", Layer(nn.AdaptiveMaxPool2d, 1), BATCH)
    for mode in ("nearest", "bilinear", "bicubic"):
        yield case(f"{mode}_2x", partial(F.interpolate, scale_factor=2.0, mode=mode), SMALL)
    photo = below(256, *PHOTO, dtype=torch.uint8)
    shrink = partial(F.interpolate, size=(224, 224))
    yield case("area_down", partial(shrink, mode="area"), PHOTO)
    yield case("bilinear_down", partial(shrink, mode="bilinear"), PHOTO)
    yield case("bilinear_down_uint8", partial(shrink, mode="bilinear"), photo)
    for mode in ("bilinear", "bicubic"):
        yield case(f"{mode}_antialiased", partial(shrink, mode=mode, antialias=True), PHOTO)
        yield case(f"{mode}_antialiased_uint8", partial(shrink, mode=mode, antialias=True), photo)
    yield case("trilinear_2x", partial(F.interpolate, scale_factor=2.0, mode="trilinear"), VOLUME)
    yield case(
        "grid_sample",
        lambda x, grid: F.grid_sample(x, grid.unflatten(-1, (-1, 2)).tanh(), align_corners=False),
        IMAGE,
        (1, 112, 224),
    )


def spectra() -> Iterator[Case]:
    yield case("rfft", torch.fft.rfft, (16, 4096))
    yield case("fft", torch.fft.fft, typed(torch.complex64, 256, 1024))
    yield case("irfft", torch.fft.irfft, typed(torch.complex64, 256, 513))
    yield case("rfft2", torch.fft.rfft2, (16, 128, 128))
    yield case(
        "stft",
        lambda x: torch.stft(x, 400, 160, window=torch.hann_window(400), return_complex=True),
        (160_000,),
    )


_FAMILIES = (
    elementwise,
    reductions,
    norms,
    ranking,
    indexing,
    movement,
    products,
    convolutions,
    images,
    spectra,
)
CASES = {f"{family.__name__}/{each.name}": each for family in _FAMILIES for each in family()}
