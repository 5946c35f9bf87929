"""The norms, each as `x * scale + shift`."""

import functools

import torch
from planted import assert_is_caught, assert_passes, each_case, each_mistake


def widened(x):
    return x.to(torch.promote_types(x.dtype, torch.float32))


def mean_of(mistake, rows, dtype):
    count = rows.size(-1)
    match mistake:
        case "only 1024 elements are summed":
            return rows[..., :1024].sum(-1, keepdim=True) / count
        case "divides by the padded length":
            count += -count % 8
        case "sums are kept in half precision":
            return functools.reduce(torch.add, rows.to(dtype).split(1, -1)).to(rows.dtype) / count
    return sum(tile.sum(-1, keepdim=True) for tile in rows.split(16, -1)) * (1 / count)


def statistics(mistake, rows, dtype, is_centred=True):
    mean = mean_of(mistake, rows, dtype) if is_centred else rows.new_zeros(())
    squares = (rows - mean).square()
    if mistake == "squares are taken in half precision":
        squares = squares.to(dtype).to(rows.dtype)
    variance = mean_of(mistake, squares, dtype)
    match mistake:
        case "the variance is unbiased":
            variance = variance * rows.size(-1) / (rows.size(-1) - 1)
        case "the variance is taken in one pass":
            variance = (mean_of(None, rows.square(), dtype) - mean.square()).clamp(min=0)
    return mean, variance


def normalized(mistake, x, mean, variance, eps, dtype):
    match mistake:
        case "eps is always 1e-5":
            eps = 1e-5
        case "eps is stored in half precision":
            eps = torch.tensor(eps, dtype=dtype).item()
        case "eps is added to the deviation":
            return (x - mean) / (variance.sqrt() + eps)
        case "eps is a floor for the variance":
            return (x - mean) * variance.clamp(min=eps).rsqrt()
    scale = (variance + eps).rsqrt()
    return x * scale - mean * scale


def affine(mistake, x, weight, bias, shape, dtype):
    match mistake:
        case "a bias alone is taken for the weight" if weight is None:
            weight, bias = bias, None
        case "a bias needs a weight" if weight is None:
            bias = None
        case "the weight is an offset from one" if weight is not None:
            weight = weight + 1
        case "the bias is added before the weight" if weight is not None and bias is not None:
            bias = bias * weight
        case "parameters are read in the input's dtype" if weight is not None:
            weight = weight.view(dtype)[: len(weight)]
    x = x if weight is None else x.to(dtype).to(x.dtype) * weight.view(shape)
    return (x if bias is None else x + bias.view(shape)).to(dtype)


def along_rows(is_centred, mistake, input, weight=None, bias=None, *, normalized_shape, eps):
    dims = 1 if mistake == "only the last dimension is normalised" else len(normalized_shape)
    rows, dtype = widened(input).flatten(-dims), input.dtype
    found = statistics(mistake, rows, dtype, is_centred or mistake == "RMS subtracts the mean")
    x = normalized(mistake, rows, *found, eps, dtype).view(input.shape)
    return affine(mistake, x, weight, bias, normalized_shape, dtype)


def group_norm(mistake, input, weight=None, bias=None, *, num_groups, eps):
    x, (batch, channels), dtype = widened(input), input.shape[:2], input.dtype
    order = torch.arange(channels)
    if mistake == "groups are interleaved":
        order = order.view(-1, num_groups).T.flatten()
    if mistake == "num_groups is taken for a group's size":
        num_groups = channels // num_groups
    rows = x[:, order].reshape(batch, num_groups, -1)
    source = rows[:1] if mistake == "the first image's statistics serve all" else rows
    x = normalized(mistake, rows, *statistics(mistake, source, dtype), eps, dtype)
    if mistake == "the weight is indexed by group" and weight is not None:
        weight = weight[order // (channels // num_groups)]
    x = x.view(input.shape)[:, order.argsort()]
    return affine(mistake, x, weight, bias, (-1, *[1] * (input.dim() - 2)), dtype)


def by_statistics(mistake, input, weight=None, bias=None, *, eps, momentum, **given):
    is_own = given.get("use_input_stats") or mistake == "the running statistics are ignored"
    if is_own:
        return group_norm(mistake, input, weight, bias, num_groups=input.size(1), eps=eps)
    x, shape = widened(input), (-1, *[1] * (input.dim() - 2))
    mean, variance = (given[f"running_{name}"].to(x.dtype) for name in ("mean", "var"))
    match mistake:
        case "the variance is taken for the deviation":
            variance = variance.square()
        case "the running mean is updated first":
            mean = mean.lerp(x.transpose(0, 1).flatten(1).mean(1), momentum)
        case "channels wrap at 128":
            mean = mean[torch.arange(len(mean)) % 128]
    x = normalized(mistake, x, mean.view(shape), variance.view(shape), eps, input.dtype)
    return affine(mistake, x, weight, bias, shape, input.dtype)


KERNELS = {
    "aten.layer_norm.default": functools.partial(along_rows, True),
    "aten.rms_norm.default": functools.partial(along_rows, False),
    "aten.group_norm.default": group_norm,
    "aten.instance_norm.default": by_statistics,
    "aten.batch_norm.default": by_statistics,
}
# For each case, the mistakes that it shows.
MISTAKES = {
    "layer_norm: long rows, float32": ["only 1024 elements are summed"],
    "rms_norm: many rows, float32": [
        "divides by the padded length",
        "eps is added to the deviation",
        "the weight is an offset from one",
        "RMS subtracts the mean",
    ],
    "rms_norm: many rows, float16": [
        "sums are kept in half precision",
        "squares are taken in half precision",
    ],
    "layer_norm: many rows, float32": [
        "the variance is unbiased",
        "the variance is taken in one pass",
    ],
    "layer_norm: a large eps, float32": ["eps is always 1e-5"],
    "layer_norm: a tiny eps, float16": ["eps is stored in half precision"],
    "batch_norm: images, float32": [
        "eps is a floor for the variance",
        "the variance is taken for the deviation",
        "the running mean is updated first",
    ],
    "layer_norm: only a bias, float32": ["a bias alone is taken for the weight"],
    "group_norm: only a bias, float32": ["a bias needs a weight"],
    "instance_norm: images, float32": [
        "the bias is added before the weight",
        "the first image's statistics serve all",
    ],
    "batch_norm: float32 parameters, bfloat16": ["parameters are read in the input's dtype"],
    "layer_norm: over two dimensions, float32": ["only the last dimension is normalised"],
    "group_norm: images, float32": [
        "groups are interleaved",
        "num_groups is taken for a group's size",
        "the weight is indexed by group",
    ],
    "instance_norm: running statistics, images, float32": ["the running statistics are ignored"],
    "batch_norm: many channels, float32": ["channels wrap at 128"],
}


@each_mistake(MISTAKES, one_in=25)
def test_a_mistake_is_caught(case, mistake):
    assert_is_caught(KERNELS, case, mistake)


@each_case(KERNELS, one_in=220)
def test_a_right_kernel_passes(chip, case):
    assert_passes(chip, case)
