"""Each resize as one matrix of weights for each axis, written from docs/composites.md."""

import functools

import torch
from planted import assert_is_caught, assert_passes, each_case, each_mistake

from lowering.tools.conformance.samples import resizes


def cubic(t, a):
    t = t.abs()
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, (((t - 5) * t + 8) * t - 4) * a
    return torch.where(t < 1, near, far) * (t < 2)


def ratio_of(mistake, old, new, scale, aligns, dtype):
    if aligns and mistake != "align_corners is ignored":
        if new == 1 and mistake != "divides by zero for one pixel":
            return torch.zeros((), dtype=dtype)
        if not (scale and mistake == "the scale overrides align_corners"):
            return torch.tensor(old - 1, dtype=dtype) / (new - 1)
    if scale and mistake != "the ratio always comes from the sizes":
        return torch.tensor(1 / scale, dtype=dtype)
    return torch.tensor(old, dtype=dtype) / new


def nearest(mistake, is_exact, old, new, ratio, has_shortcut):
    i = torch.arange(new)
    has_shortcut = {"no shortcut": False, "the shortcut at every size": True}.get(
        mistake, has_shortcut
    )
    centres = is_exact != (mistake == "the two nearest modes are confused")
    position = ((i + 0.5 * centres) * ratio).float()
    if mistake == "indices are computed in integers":
        position = (2 * i + centres) * old // (2 * new)
    picks = (position.round() if mistake == "rounds to the nearest pixel" else position).long()
    if has_shortcut and not is_exact and new in (old, 2 * old):
        picks = i * old // new
    return torch.eye(old, dtype=torch.float64)[picks.clamp(max=old - 1)]


def interpolating(mistake, is_cubic, old, new, ratio, aligns):
    if old == new and not is_cubic and mistake != "an axis of equal size is resampled":
        return torch.eye(old, dtype=torch.float64)
    i, ratio = torch.arange(new).double(), ratio.double()
    is_shifted = (
        not aligns or mistake == "align_corners is ignored"
    ) and mistake != "no half pixel"
    position = ratio * (i + 0.5) - 0.5 if is_shifted else ratio * i
    if mistake == "positions are in half precision":
        position = position.half().double()
    if not is_cubic or mistake == "a cubic's position is clamped at zero":
        position = position.clamp(min=0)
    weights = torch.zeros(new, old, dtype=torch.float64)
    for tap in range(-1, 3):
        j = position.nan_to_num().floor() + tap
        a = -0.5 if mistake == "the other cubic" else -0.75
        weight = cubic(position - j, a) if is_cubic else (1 - (position - j).abs()).clamp(min=0)
        if mistake == "pixels outside are zero":
            weight = weight * ((j >= 0) & (j < old))
        weights.scatter_add_(1, j.long().clamp(0, old - 1)[:, None], weight[:, None])
    return weights


def filtering(mistake, mode, old, new, ratio):
    if old == new:
        return torch.eye(old, dtype=torch.float64)
    ratio = ratio.double()
    spread = {"the filter is not widened": 1, "the filter narrows when enlarging": ratio}.get(
        mistake, ratio.clamp(min=1)
    )
    centres = ratio * (torch.arange(new).double()[:, None] + 0.5)
    t = (torch.arange(old) - centres + 0.5) / spread
    weights = {
        "bilinear": (1 - t.abs()).clamp(min=0),
        "bicubic": cubic(t, -0.75 if mistake == "the plain resize's cubic" else -0.5),
        "lanczos": t.sinc() * (t / 3).sinc() * (t.abs() < (2 if mistake == "two lobes" else 3)),
    }[mode]
    if mistake == "at most 8 taps":
        weights = weights * ((weights != 0).cumsum(1) <= 8)
    return weights / (spread if mistake == "weights are not normalised" else weights.sum(1, True))


def in_fixed_point(mistake, x, weights):
    bits = max(p for p in range(23) if (weights.max() * 2**p + 0.5).floor() < 2**15)
    bits = 8 if mistake == "weights have 8 bits" else bits
    sums = x @ (weights.sign() * (weights.abs() * 2**bits + 0.5).floor()).T / 2**bits
    sums = (sums + 0.5 * (mistake != "bytes are truncated")).floor()
    return sums % 256 if mistake == "bytes wrap around" else sums.clamp(0, 255)


def resize(name, mistake, input, output_size, scale_factors=None, align_corners=False, **more):
    rank, x = len(output_size), input.double()
    is_small = rank == 2 and sum(output_size) <= 128
    scales = scale_factors or [None] * rank
    if mistake == "the axes' scales are swapped":
        scales = scales[::-1]
    is_wide = input.dtype == torch.float64 or input.dtype == torch.uint8
    if "nearest" in name:
        is_wide = input.dtype == torch.float64 and not is_small
    for axis in range(rank) if mistake == "the height comes first" else reversed(range(rank)):
        old, new = input.size(2 + axis), output_size[axis]
        dtype = torch.float64 if is_wide else torch.float32
        ratio = ratio_of(mistake, old, new, scales[axis], align_corners, dtype)
        if "nearest" in name:
            is_last = more.get("channels_last") and mistake != "channels_last is ignored"
            weights = nearest(mistake, "exact" in name, old, new, ratio, is_small or is_last)
        elif "_aa" in name:
            weights = filtering(mistake, name.split("_")[2].removesuffix("2d"), old, new, ratio)
        else:
            weights = interpolating(mistake, "cubic" in name, old, new, ratio, align_corners)
        x = x.movedim(2 + axis, -1)
        x = in_fixed_point(mistake, x, weights) if input.dtype == torch.uint8 else x @ weights.T
        x = x.movedim(-1, 2 + axis)
    if mistake == "a cubic's overshoot is clamped":
        x = x.clamp(input.min(), input.max())
    return x.to(input.dtype)


KERNELS = {name: functools.partial(resize, name) for name in resizes.SAMPLES}
# For each case, the mistakes that it shows.
MISTAKES = {
    "upsample_nearest2d: scales that round to the same size, float32": ["no shortcut"],
    "upsample_nearest2d: such scales on a large image, float32": ["the shortcut at every size"],
    "upsample_nearest2d: channels last, float32": ["channels_last is ignored"],
    "_upsample_nearest_exact1d: a larger size, float32": ["the two nearest modes are confused"],
    "upsample_nearest1d: scales that give fractional sizes, float32": [
        "indices are computed in integers"
    ],
    "upsample_nearest3d: twice the size, float32": ["rounds to the nearest pixel"],
    "upsample_trilinear3d: aligned corners and a larger size, float32": [
        "align_corners is ignored"
    ],
    "upsample_bilinear2d: aligned corners and one pixel, float32": [
        "divides by zero for one pixel"
    ],
    "upsample_bilinear2d: aligned corners and scales, float32": [
        "the scale overrides align_corners"
    ],
    "upsample_linear1d: scales that give fractional sizes, float32": [
        "the ratio always comes from the sizes"
    ],
    "upsample_bilinear2d: scales that give fractional sizes, float32": [
        "the axes' scales are swapped"
    ],
    "upsample_linear1d: scales that round to the same size, float32": [
        "an axis of equal size is resampled"
    ],
    "upsample_bilinear2d: twice the size, float32": ["no half pixel", "pixels outside are zero"],
    "upsample_bilinear2d: a larger size, float32": ["positions are in half precision"],
    "upsample_bicubic2d: twice the size, float32": [
        "a cubic's position is clamped at zero",
        "the other cubic",
        "a cubic's overshoot is clamped",
    ],
    "_upsample_bilinear2d_aa: a smaller size, float32": ["the filter is not widened"],
    "_upsample_bicubic2d_aa: twice the size, float32": [
        "the filter narrows when enlarging",
        "the plain resize's cubic",
    ],
    "_upsample_lanczos2d_aa: twice the size, float32": ["two lobes"],
    "_upsample_bilinear2d_aa: to one pixel, float32": ["at most 8 taps"],
    "_upsample_bilinear2d_aa: twice the size, float32": ["weights are not normalised"],
    "upsample_bilinear2d: bytes at a larger size, uint8": [
        "weights have 8 bits",
        "bytes are truncated",
    ],
    "upsample_bicubic2d: bytes at a larger size, uint8": ["bytes wrap around"],
    "_upsample_bilinear2d_aa: bytes at a larger size, uint8": ["the height comes first"],
}


@each_mistake(MISTAKES, one_in=28)
def test_a_mistake_is_caught(case, mistake):
    assert_is_caught(KERNELS, case, mistake)


@each_case(KERNELS, one_in=300)
def test_a_right_kernel_passes(chip, case):
    assert_passes(chip, case)
