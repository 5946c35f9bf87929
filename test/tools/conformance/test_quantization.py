"""The quantization ops. Float32 kernels divide by the scale, where the bodies take its inverse."""

import functools

import torch
from planted import assert_is_caught, assert_passes, each_case, each_mistake

from lowering.tools.conformance.samples import quantization


def spread(mistake, given, x, form, settings):
    """A scale or a zero point for each element."""
    if not isinstance(given, torch.Tensor):
        return torch.tensor(given)
    if mistake == "parameters wrap at 64":
        given = given.flatten()[torch.arange(given.numel()) % 64].view(given.shape)
    if form == "per_token":
        return given[:1] if mistake == "one sequence's scales serve all" else given
    if form == "per_channel":
        axis = settings["axis"]
        if mistake == "the axis is the last one that fits":
            axis = max(i for i, size in enumerate(x.shape) if size == len(given))
        return given.view(-1, *[1] * (x.dim() - axis - 1))
    block = settings.get("block_size") or (1, settings.get("group_size"))
    block = x.shape if form == "per_tensor" else block
    counts = [size // length for size, length in zip(x.shape, block, strict=True)]
    given = given.reshape(counts)
    if mistake == "parameters are in column-major order" and x.dim() == 2:
        given = given.reshape(counts[::-1]).T
    for axis, (count, length) in enumerate(zip(counts, block, strict=True)):
        places = torch.arange(x.size(axis))
        match mistake:
            case "groups are interleaved":
                places = places % count * length
            case "groups always have 32 elements" if length > 1:
                places = (places // 32).clamp(max=count - 1) * length
        given = given.index_select(axis, places // length)
    return given


def parameters(mistake, x, form, settings):
    scale = settings.get("scale", settings.get("scales"))
    zero = settings.get("zero_point", settings.get("zero_points", 0))
    scale, zero = (spread(mistake, one, x, form, settings) for one in (scale, zero))
    if mistake == "the zero point is a signed byte":
        zero = zero.to(torch.int8)
    if mistake == "the scale is stored in float16":
        scale = scale.half().to(scale.dtype)
    return scale, zero.long()


def quantize(form, mistake, input, quant_min, quant_max, **settings):
    dtype = getattr(torch, settings.get("dtype") or settings["output_dtype"])
    scale, zero = parameters(mistake, input, form, settings)
    is_stepwise = form == "affine" and input.itemsize == 2
    steps = (input * (1 / scale)).float() if is_stepwise else input.float() / scale
    adds_first = form in ("per_token", "per_channel_group")
    if adds_first != (mistake == "the zero point is added on the other side of rounding"):
        steps, zero = steps + zero, 0
    match mistake:
        case "ties round away from zero":
            steps = (steps.abs() + 0.5).floor() * steps.sign()
        case "ties round up":
            steps = (steps + 0.5).floor()
        case "truncates":
            steps = steps.trunc()
        case "converts to int32 before clamping":
            steps = steps.round().where(steps.abs() < 2**31, -(2.0**31))
        case "clamps to the dtype's range":
            quant_min, quant_max = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        case "clamps before adding the zero point":
            steps = steps.clamp(quant_min, quant_max)
    return (steps.round() + zero).clamp(quant_min, quant_max).to(dtype)


def dequantize(form, mistake, input, **settings):
    dtype = getattr(torch, settings.get("out_dtype") or settings.get("output_dtype", "float32"))
    scale, zero = parameters(mistake, input, form, settings)
    steps = input.long() - zero
    match mistake:
        case "subtracts in the input's dtype":
            steps = steps.to(input.dtype)
        case "bytes are read as signed" if input.itemsize == 1:
            steps = input.to(torch.int8) - zero
        case "the zero point is added":
            steps = input + zero
        case "a missing zero point is 8" if not {"zero_point", "zero_points"} & {*settings}:
            steps = steps - 8
    return (steps * scale.double()).to(dtype)


def choose(mistake, lows, highs, quant_min, quant_max, eps, mapping):
    if mistake != "the range need not hold zero":
        lows, highs = lows.clamp(max=0), highs.clamp(min=0)
    levels = quant_max - quant_min + (mistake == "divides by the number of levels")
    scale = {
        "ASYMMETRIC": (highs - lows) / levels,
        "SYMMETRIC": (highs if mistake == "only the maximum counts" else highs.maximum(-lows))
        / (quant_max if mistake == "divides by quant_max" else levels / 2),
        "SYMMETRIC_NO_CLIPPING_ERR": (lows / quant_min).maximum(highs / quant_max),
    }[mapping]
    scale = scale + eps if mistake == "eps is added" else scale.clamp(min=eps)
    if mapping != "ASYMMETRIC":
        middle = 0 if mistake == "a symmetric zero point is 0" else (quant_min + quant_max + 1) // 2
        return scale, torch.full_like(scale, middle, dtype=torch.float32)
    steps = (lows / scale).trunc() if mistake == "the zero point is truncated" else lows / scale
    return scale, (quant_min - steps.round().float()).clamp(quant_min, quant_max)


def choose_for_tensor(mapping, mistake, input, quant_min, quant_max, eps, dtype):
    x = input.flatten()
    x = x[: len(x) // 16 * 16] if mistake == "the last, partial vector is not searched" else x
    scale, zero = choose(mistake, *x.float().aminmax(), quant_min, quant_max, eps, mapping)
    return scale.double()[None], zero.long()[None]


def choose_for_tokens(mistake, input, dtype):
    lows, highs = input.float().aminmax(dim=-1, keepdim=True)
    eps = torch.finfo(torch.float32).eps
    scale, _ = choose(mistake, lows, highs, -128, 127, eps, "ASYMMETRIC")
    lows, highs = lows.clamp(max=0) / scale, highs.clamp(min=0) / scale
    is_from_low = (lows + highs > 1) | (
        mistake == "a token's zero point always follows its minimum"
    )
    zero = torch.where(is_from_low, -128 - lows, 127 - highs)
    return scale.double(), zero.clamp(-128, 127).round().long()


def choose_for_blocks(mistake, input, block_size, mapping_type, keepdim, **settings):
    counts = [size // length for size, length in zip(input.shape, block_size, strict=True)]
    blocks = input.view([size for pair in zip(counts, block_size, strict=True) for size in pair])
    inner = tuple(range(1, blocks.dim(), 2))
    limits = (settings[name] for name in ("quant_min", "quant_max", "eps"))
    results = choose(mistake, blocks.amin(inner), blocks.amax(inner), *limits, mapping_type)
    shape = [
        n for n, length in zip(counts, block_size, strict=True) if keepdim or n > 1 or length == 1
    ]
    dtypes = (getattr(torch, settings[f"{name}_dtype"]) for name in ("scale", "zero_point"))
    return [x.reshape(shape).to(dtype) for x, dtype in zip(results, dtypes, strict=True)]


def kernel_of(name):
    verb, _, form = name.split(".")[1].partition("_")
    if verb != "choose":
        return functools.partial({"quantize": quantize, "dequantize": dequantize}[verb], form)
    return {
        "qparams": functools.partial(choose_for_tensor, "ASYMMETRIC"),
        "qparams_symmetric": functools.partial(choose_for_tensor, "SYMMETRIC"),
        "qparams_per_token_asymmetric": choose_for_tokens,
        "qparams_affine": choose_for_blocks,
    }[form]


KERNELS = {name: kernel_of(name) for name in quantization.SAMPLES}
# For each case, the mistakes that it shows.
MISTAKES = {
    "quantize_per_tensor.default: ties, float32": ["ties round away from zero"],
    "quantize_per_channel: ties, float32": ["ties round up"],
    "quantize_per_tensor.tensor: to int8, float32": ["truncates"],
    "quantize_per_token: ties, float32": ["the zero point is added on the other side of rounding"],
    "quantize_per_tensor.default: to int8, float32": [
        "converts to int32 before clamping",
        "clamps before adding the zero point",
    ],
    "quantize_affine: four bits, float32": ["clamps to the dtype's range"],
    "quantize_per_tensor.default: to uint8, float32": ["the zero point is a signed byte"],
    "quantize_per_channel: int8, float32": ["the scale is stored in float16"],
    "dequantize_per_channel: int8, float32": ["parameters wrap at 64"],
    "dequantize_per_token: int8, float32": ["one sequence's scales serve all"],
    "dequantize_per_channel: a square matrix, float32": ["the axis is the last one that fits"],
    "dequantize_affine: groups, float32": [
        "parameters are in column-major order",
        "the zero point is added",
    ],
    "quantize_per_channel_group: int8, float32": ["groups are interleaved"],
    "dequantize_per_channel_group: int8, float32": ["groups always have 32 elements"],
    "dequantize_per_tensor.default: from int8, float32": ["subtracts in the input's dtype"],
    "dequantize_per_tensor.tensor: from uint8, float32": ["bytes are read as signed"],
    "dequantize_per_channel_group: no zero points, float32": ["a missing zero point is 8"],
    "choose_qparams: for int8, float32": [
        "the range need not hold zero",
        "eps is added",
        "the zero point is truncated",
        "the last, partial vector is not searched",
    ],
    "choose_qparams_affine: asymmetric, groups, float32": ["divides by the number of levels"],
    "choose_qparams_symmetric: for int8, float32": [
        "only the maximum counts",
        "divides by quant_max",
    ],
    "choose_qparams_symmetric: for uint8, float32": ["a symmetric zero point is 0"],
    "choose_qparams_per_token_asymmetric: many long rows, float32": [
        "a token's zero point always follows its minimum"
    ],
}


@each_mistake(MISTAKES, one_in=28)
def test_a_mistake_is_caught(case, mistake):
    assert_is_caught(KERNELS, case, mistake)


@each_case(KERNELS, one_in=280)
def test_a_right_kernel_passes(chip, case):
    assert_passes(chip, case)
