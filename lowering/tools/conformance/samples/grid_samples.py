"""Grid samples in each mode and with each padding, of images and of volumes."""

import itertools
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, Shape, varying

_VARIATIONS = {
    **varying(1, values.NORMAL | {"points far outside": lambda grid: grid * 4}),
    **varying(0, {"large inputs": lambda x: x * 1000}),
}
_SIZES = ({"n": 2, "w": 11, "p": 67}, {"n": 3, "w": 5, "p": 10}, {"n": 1, "w": 3, "p": 3})


def _sample(name: str, image: Shape, points: Shape, *how: Any, **more: Any) -> Sample:
    """`how` is the mode, the padding and whether corners are aligned."""
    settings = dict(zip(("mode", "padding_mode", "align_corners"), how, strict=True))
    grid = Input((image[0], *points, len(points)), more.pop("fill", values.between(-1.3, 1.3)))
    # Around zero, the last bit of a position would move a float32 result by its tolerance.
    pixels = Input(image, values.between(1, 4))
    more = {"variations": _VARIATIONS} | more
    return Sample(name, partial(F.grid_sample, **settings), [pixels, grid], **more)


def _each_setting(kind: str, image: Shape, points: Shape, *modes: str) -> list[Sample]:
    settings = itertools.product(modes, ("zeros", "border", "reflection"), (False, True))
    return [
        _sample(f"{kind}, {how[0]}, {how[1]}{', aligned corners' * how[2]}", image, points, *how)
        for how in settings
    ]


_PLAIN = ("bilinear", "zeros", False)
SAMPLES = {
    "aten.grid_sampler.default": [
        *_each_setting("an image", (2, 3, 5, 11), (7, 67), "bilinear", "nearest", "bicubic"),
        *_each_setting("a volume", (2, 3, 4, 5, 7), (2, 3, 19), "bilinear", "nearest"),
        _sample("many channels", (2, 67, 3, 5), (4, 7), *_PLAIN, dtypes=values.EVERY_FLOAT),
        _sample("one pixel", (2, 3, 1, 1), (4, 7), "bilinear", "reflection", True),
        _sample("dynamic sizes", ("n", 3, 4, "w"), (5, "p"), *_PLAIN, sizes=_SIZES),
        _sample(
            "ties",
            (2, 3, 4, 8),
            (5, 19),
            *("nearest", "border", False),
            fill=lambda shape, generator: torch.randint(-4, 5, shape, generator=generator) / 4,
            variations=varying(1, values.NORMAL),
            is_exact=True,
        ),
    ]
}
