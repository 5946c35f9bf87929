"""Resizes of each mode. Each spatial axis has another size and another ratio."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, Shape, varying


def _off_zero(x: Tensor, offset: int) -> Tensor:
    """Around zero, the last bit of a position would move a float32 result by its tolerance."""
    return x + offset if x.dtype == torch.float32 else x


_VARIATIONS = varying(
    0,
    {
        "normal inputs": lambda x: _off_zero(x, 3),
        "large inputs": lambda x: _off_zero(x, -3) * 1000,
    },
)
# Their edges overshoot, so a kernel must clamp.
_BYTES = varying(0, values.NORMAL | {"black and white pixels": lambda x: x // 128 * 255})
_SIZES = ({"n": 2, "w": 67}, {"n": 3, "w": 10}, {"n": 1, "w": 3})


def _channels_last(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    return values.normal(shape, generator).movedim(1, -1).contiguous().movedim(-1, 1)


def _samples(mode: str, rank: int, antialias: bool = False) -> list[Sample]:
    is_nearest = mode.startswith("nearest")

    def sample(
        name: str,
        spatial: Shape,
        leading: Shape = (2, 3),
        fill: values.Fill = values.normal,
        dtypes: Sequence[torch.dtype] = values.FLOATS,
        sizes: Sequence[dict[str, int]] = (),
        **settings: Any,
    ) -> Sample:
        """Sizes and scales are given for three axes, of which the last ones are used."""
        settings = {k: v[-rank:] if isinstance(v, tuple) else v for k, v in settings.items()}
        return Sample(
            name,
            partial(F.interpolate, mode=mode, antialias=antialias, **settings),
            [Input((*leading, *spatial[-rank:]), fill)],
            variations=_BYTES if torch.uint8 in dtypes else _VARIATIONS,
            dtypes=dtypes,
            sizes=sizes,
        )

    small, wide, fractions = (4, 5, 9), (4, 11, 67), (1.4, 2.3, 1.7)
    found = [
        sample("twice the size", wide, scale_factor=2.0),
        sample("a larger size", wide, size=(7, 26, 131), dtypes=values.EVERY_FLOAT),
        sample("a smaller size", (7, 29, 131), size=(4, 11, 37)),
        sample("a tall image", (5, 67, 11), size=(3, 131, 7)),
        sample("scales that give fractional sizes", wide, scale_factor=fractions),
        sample("scales below one", (7, 29, 131), scale_factor=(0.6, 0.45, 0.3)),
        sample("scales that round to the same size", small, scale_factor=(1.2, 1.7, 1.1)),
        sample("from one pixel", (3, 2, 1), size=(4, 5, 7)),
        sample("to one pixel", small, size=(2, 1, 1)),
        sample("many channels", (2, 3, 5), leading=(2, 67), size=(3, 7, 8)),
        sample("dynamic sizes", (4, 5, "w"), ("n", 3), sizes=_SIZES, scale_factor=(2.0, 1.5, 3.0)),
    ]
    if is_nearest:
        doubling = (2.2, 2.15, 2.1)
        found += [
            sample("a ratio that float32 rounds", (2, 6, 26), size=(3, 74, 22)),
            sample("scales that round to twice the size", small, scale_factor=doubling),
            sample("such scales on a large image", (2, 5, 67), scale_factor=(2.2, 2.15, 2.01)),
        ]
        if rank > 1:
            found.append(
                sample(
                    "channels last", wide, (2, 5), _channels_last, scale_factor=(2.2, 2.05, 2.01)
                )
            )
    elif mode != "lanczos":
        aligned = partial(sample, align_corners=True)
        found += [
            aligned("aligned corners and a larger size", wide, size=(7, 26, 131)),
            aligned("aligned corners and a smaller size", (7, 29, 131), size=(4, 11, 37)),
            aligned("aligned corners and scales", small, scale_factor=fractions),
            aligned("aligned corners and one pixel", small, size=(2, 1, 1)),
        ]
    if is_nearest or rank == 2:
        in_bytes = partial(sample, fill=values.integers(0, 255), dtypes=[torch.uint8])
        found += [
            in_bytes("bytes at a larger size", wide, size=(7, 26, 131)),
            in_bytes("bytes at a smaller size", (7, 29, 131), size=(4, 11, 37)),
        ]
    return found


SAMPLES = {
    **{f"aten.upsample_nearest{rank}d.vec": _samples("nearest", rank) for rank in (1, 2, 3)},
    **{
        f"aten._upsample_nearest_exact{rank}d.vec": _samples("nearest-exact", rank)
        for rank in (1, 2, 3)
    },
    **{
        f"aten.upsample_{mode}{rank}d.vec": _samples(mode, rank)
        for mode, rank in [("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]
    },
    **{
        f"aten._upsample_{mode}2d_aa.vec": _samples(mode, 2, antialias=True)
        for mode in ("bilinear", "bicubic", "lanczos")
    },
}
