"""`loop_for`, with and without static buffers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowering.loops.function import loop_for
from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, Shape, varying

NAME = "lowering.loop_for"

_MOST = 67
_COUNTS = varying(
    0,
    {
        "five iterations": values.unchanged,
        "no iteration": torch.zeros_like,
        "one iteration": torch.ones_like,
        "as many iterations as fit": lambda n: torch.full_like(n, _MOST),
    },
)


def _sample(
    name: str,
    body: Callable[..., Any],
    *shapes: Shape,
    reduction_dim: Any = 0,
    max_sizes: Any = None,
    **options: Any,
) -> Sample:
    return Sample(
        name,
        lambda n, *args: loop_for(n, body, args, reduction_dim, max_sizes=max_sizes),
        [Input((), values.fixed(5), torch.int64), *shapes],
        variations=_COUNTS,
        has_dynamic_results=max_sizes is None,
        **options,
    )


def _shifted(i: Tensor, x: Tensor) -> Tensor:
    return x + i


def _prefix(i: Tensor, x: Tensor) -> Tensor:
    return x[:i]


def _both(i: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return x * i, y - i


_PREFIXES = _MOST * (_MOST - 1) // 2

SAMPLES = {
    NAME: [
        _sample("chunks of one shape", _shifted, (2, 131), max_sizes=2 * _MOST),
        _sample(
            "along the last dimension", _shifted, (5, 3), reduction_dim=-1, max_sizes=3 * _MOST
        ),
        _sample("growing chunks, the first empty", _prefix, (_MOST, 3), max_sizes=_PREFIXES),
        _sample("two outputs", _both, (2, 7), (5, 3), reduction_dim=(0, 1), max_sizes=(140, 210)),
        _sample("no bound", _shifted, (2, 131)),
        _sample("no bound and growing chunks", _prefix, (_MOST, 3)),
        _sample(
            "dynamic sizes", _shifted, ("n", "w"), sizes=[{"n": 2, "w": 131}, {"n": 67, "w": 1}]
        ),
    ]
}
