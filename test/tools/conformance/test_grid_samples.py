"""A grid sample as a weight for every pixel along each axis, written from docs/composites.md."""

import torch
from planted import assert_is_caught, assert_passes, each_case, each_mistake

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)


def fold(mistake, position, size, padding, aligns):
    if padding == ZEROS and mistake != "outside is the border":
        return position
    if padding == REFLECTION and size > 1:
        low = 0 if aligns or mistake == "reflects about the pixels' centres" else -0.5
        span = size - 1 - 2 * low
        distance = (position - low).abs()
        if mistake != "reflects only once":
            distance = distance % (2 * span)
        position = low + span - (span - distance).abs()
    return position.clamp(0, size - 1)


def weigh(mistake, coordinate, size, mode, padding, aligns):
    aligns = aligns and mistake != "align_corners is ignored"
    position = (coordinate + 1) / 2 * (size - 1) if aligns else ((coordinate + 1) * size - 1) / 2
    if mode != BICUBIC or mistake == "a cubic's position is folded":
        position = fold(mistake, position, size, padding, aligns)
    pixels = torch.arange(size)
    if mode == NEAREST:
        picked = (position + 0.5).floor() if mistake == "ties round up" else position.round()
        return (picked[..., None] == pixels).double()
    weights = 0
    for offset in range(-1, 3):
        tap = position.floor() + offset
        t, a = (position - tap).abs(), -0.5 if mistake == "the other cubic" else -0.75
        weight = (1 - t).clamp(min=0)
        if mode == BICUBIC:
            near, far = ((a + 2) * t - (a + 3)) * t * t + 1, (((t - 5) * t + 8) * t - 4) * a
            weight, tap = near.where(t < 1, far), fold(mistake, tap, size, padding, aligns)
        weights = weights + weight[..., None] * (tap[..., None] == pixels)
    return weights


def grid_sample(mistake, input, grid, interpolation_mode, padding_mode, align_corners):
    points = grid.double().flatten(1, -2)
    if mistake == "every image has the first grid":
        points = points[:1].expand_as(points)
    if mistake != "coordinates begin with the first axis":
        points = points.flip(-1)
    weights = torch.ones_like(points[..., :1])
    for coordinate, size in zip(points.unbind(-1), input.shape[2:], strict=True):
        along = weigh(mistake, coordinate, size, interpolation_mode, padding_mode, align_corners)
        weights = (weights[..., None] * along[..., None, :]).flatten(2)
    result = input.double().flatten(2) @ weights.mT
    return result.unflatten(2, grid.shape[1:-1]).to(input.dtype)


KERNELS = {"aten.grid_sampler.default": grid_sample}
# For each case, the mistakes that it shows.
MISTAKES = {
    "an image, bilinear, zeros, float32": [
        "outside is the border",
        "every image has the first grid",
    ],
    "an image, bilinear, border, aligned corners, float32": ["align_corners is ignored"],
    "an image, bilinear, reflection, float32": [
        "reflects about the pixels' centres",
        "reflects only once",
    ],
    "an image, bicubic, border, float32": ["a cubic's position is folded", "the other cubic"],
    "a volume, nearest, zeros, float32": ["coordinates begin with the first axis"],
    "ties, float32": ["ties round up"],
}


@each_mistake(MISTAKES, one_in=9)
def test_a_mistake_is_caught(case, mistake):
    assert_is_caught(KERNELS, case, mistake)


@each_case(KERNELS, one_in=100)
def test_a_right_kernel_passes(chip, case):
    assert_passes(chip, case)
