"""Layer, RMS, group, instance and batch norms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, Shape, varying

_Function = Callable[..., Tensor]

_BOTH, _LARGE_EPS, _TINY_EPS = ("weight", "bias"), 0.1, 1e-12
_VARIATIONS = varying(
    0,
    values.COMMON
    | {
        "inputs whose variance is below eps": lambda x: x / 1000,
        "inputs whose squares overflow float16": lambda x: x * 1000,
        # The mean of the squares, less the square of the mean, loses such a variance.
        "inputs with a large mean": lambda x: x + (1000 if x.itemsize > 2 else 8),
    },
)
# Given statistics do not scale an input down, and a large one would overflow float16.
_IN_RANGE = {kind: _VARIATIONS[kind] for kind in ("normal inputs", "small inputs", "zeros")}


def _sample(
    name: str,
    norm: _Function,
    shape: Shape,
    extras: dict[str, Shape | Input],
    settings: dict[str, Any],
    **options: Any,
) -> Sample:
    def function(x: Tensor, *rest: Tensor) -> Tensor:
        return norm(x, **dict(zip(extras, rest, strict=True)), **settings)

    variations = _IN_RANGE if "running_var" in extras else _VARIATIONS
    return Sample(name, function, [shape, *extras.values()], variations=variations, **options)


def _along_rows(norm: _Function, affine: Sequence[str]) -> list[Sample]:
    def sample(
        name: str,
        shape: Shape,
        given: Sequence[str] = affine,
        dims: int = 1,
        eps: float = 1e-5,
        **options: Any,
    ) -> Sample:
        row = shape[-dims:]
        settings = {"normalized_shape": row, "eps": eps}
        return _sample(name, norm, shape, dict.fromkeys(given, row), settings, **options)

    alone = [sample(f"only a {x}", (5, 67), [x]) for x in affine if len(affine) > 1]
    return [
        sample("many rows", (2, 67, 131), dtypes=values.EVERY_FLOAT),
        sample("short rows", (131, 5)),
        sample("long rows", (3, 1031)),
        sample("sizes that fill whole tiles", (2, 32, 256)),
        sample("one dimension", (67,)),
        sample("four dimensions", (2, 3, 5, 67)),
        sample("no parameters", (5, 67), ()),
        *alone,
        sample("over two dimensions", (3, 5, 67), dims=2),
        sample("over all dimensions", (3, 5, 7), (), dims=3),
        sample("a large eps", (5, 67), eps=_LARGE_EPS),
        sample("a tiny eps", (5, 67), eps=_TINY_EPS),
        sample("dynamic sizes", ("n", "m", 131), sizes=_SIZES),
    ]


_SIZES = ({"n": 2, "m": 67}, {"n": 5, "m": 131}, {"n": 1, "m": 3})


def _by_channels(norm: _Function, has_statistics: bool, form: str = "") -> list[Sample]:
    def sample(
        name: str,
        shape: Shape,
        given: Sequence[str] = _BOTH,
        eps: float = 1e-5,
        parameters: torch.dtype | None = None,
        **options: Any,
    ) -> Sample:
        channels = shape[1:2]
        extras: dict[str, Any] = dict.fromkeys(given, Input(channels, dtype=parameters))
        if has_statistics:
            extras["running_mean"] = Input(channels, dtype=parameters)
            extras["running_var"] = Input(channels, _variances, parameters)
        return _sample(form + name, norm, shape, extras, {"eps": eps}, **options)

    small = (2, 12, 7)
    return [
        sample("images", (2, 12, 5, 29), dtypes=values.EVERY_FLOAT),
        sample("many channels", (2, 132, 5)),
        sample("long channels", (2, 6, 1031)),
        sample("volumes", (2, 6, 3, 5, 7)),
        sample("sizes that fill whole tiles", (2, 192, 8, 16)),
        sample("no parameters", small, ()),
        *(sample(f"only a {x}", small, [x]) for x in _BOTH),
        sample("a large eps", small, eps=_LARGE_EPS),
        sample("a tiny eps", small, eps=_TINY_EPS),
        sample("float32 parameters", small, parameters=torch.float32, dtypes=values.HALVES),
        sample("dynamic sizes", ("n", 12, "m"), sizes=_SIZES),
    ]


def _variances(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """Some are so small that eps counts."""
    return 10 ** values.between(-6, 1)(shape, generator)


def _groups(name: str, shape: Shape, count: int) -> Sample:
    return _sample(
        name, F.group_norm, shape, dict.fromkeys(_BOTH, shape[1:2]), {"num_groups": count}
    )


def _by_steps(is_centred: bool) -> list[Sample]:
    """Its body would overflow or cancel where version 1 does not, so the values are milder."""

    def sample(name: str, shape: Shape, dims: list[int], eps: float) -> Sample:
        def norm(x: Tensor) -> Tensor:
            x = x - x.mean(dims, keepdim=True) if is_centred else x
            return x * torch.rsqrt(x.pow(2).mean(dims, keepdim=True) + eps)

        return Sample(f"version 2, {name}", norm, [shape], dtypes=values.HALVES, version=2)

    return [
        sample("many rows", (2, 67, 131), [-1], 1e-4),
        sample("long rows", (3, 1031), [-1], 1e-4),
        sample("short rows and a large eps", (131, 5), [-1], _LARGE_EPS),
        sample("over two dimensions", (3, 5, 67), [-2, -1], 1e-4),
    ]


_STATISTICS: dict[str, Shape | Input] = {
    "running_mean": (131,),
    "running_var": Input((131,), _variances),
}

SAMPLES = {
    "aten.layer_norm.default": [
        *_along_rows(F.layer_norm, _BOTH),
        *_by_steps(is_centred=True),
    ],
    "aten.rms_norm.default": [
        *_along_rows(F.rms_norm, ["weight"]),
        _sample("the default eps", F.rms_norm, (5, 67), {}, {"normalized_shape": (67,)}),
        *_by_steps(is_centred=False),
    ],
    "aten.group_norm.default": [
        *_by_channels(partial(F.group_norm, num_groups=3), False),
        _groups("one group", (2, 6, 67), 1),
        _groups("a group for each channel", (2, 67, 5), 67),
        _groups("no spatial dimension", (67, 15), 3),
    ],
    "aten.instance_norm.default": [
        *_by_channels(F.instance_norm, False),
        *_by_channels(
            partial(F.instance_norm, use_input_stats=False), True, "running statistics, "
        ),
    ],
    "aten.batch_norm.default": [
        *_by_channels(F.batch_norm, True),
        _sample("no spatial dimension", F.batch_norm, (67, 131), _STATISTICS, {"momentum": 0.5}),
    ],
}
