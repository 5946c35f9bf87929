"""Calls of the default composites, with the shapes and options that kernels tend to get wrong."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from lowering.pipeline.options import Options
from lowering.pipeline.stages import Compilation
from lowering.program.data import ProgramData
from lowering.program.source import Source

# A function, and a shape or a tensor for each argument.
_Call = tuple[Any, ...]
_DTYPES = (torch.float32, torch.bfloat16)
_ROWS = ((1, 1), (3, 37), (2, 5, 64))


def _resizes(mode: str, rank: int, **options: Any) -> list[_Call]:
    resize = partial(F.interpolate, mode=mode, **options)
    shape = (2, 3, *(5, 9, 4)[:rank])
    choices: list[dict[str, Any]] = [{"scale_factor": 2}, {"scale_factor": 1.7}, {"size": 3}]
    if "nearest" not in mode and mode != "lanczos":
        choices.append({"size": 11, "align_corners": True})
    return [(partial(resize, **choice), shape) for choice in choices]


def _attentions() -> list[_Call]:
    attend, short, long = F.scaled_dot_product_attention, (2, 4, 5, 8), (2, 4, 19, 8)
    # The first query sees no key.
    mask = torch.ones(5, 19, dtype=torch.bool).tril(-1)
    return [
        (attend, short, long, long),
        (partial(attend, is_causal=True), long, long, long),
        (partial(attend, scale=0.3, enable_gqa=True), short, (2, 2, 19, 8), (2, 2, 19, 8)),
        (attend, short, long, long, mask),
        (attend, short, long, long, (2, 1, 5, 19)),
    ]


def _norms(norm: Callable[..., torch.Tensor], affine: int) -> list[_Call]:
    def call(x: torch.Tensor, *rest: torch.Tensor, dims: int = 1) -> torch.Tensor:
        return norm(x, x.shape[-dims:], *rest, eps=1e-3 * dims)

    calls: list[_Call] = [(call, shape, *[shape[-1:]] * affine) for shape in _ROWS]
    return [*calls, (call, (3, 37)), (partial(call, dims=2), (2, 5, 7), (5, 7))]


def _with_statistics(norm: Callable[..., torch.Tensor]) -> _Call:
    return lambda x, m, v, *affine: norm(x, m, v.abs() + 0.1, *affine), (2, 6, 5), *[(6,)] * 4


_GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}


def _recurrences(cell: str, form: str) -> list[_Call]:
    """One plain layer, then two layers that run both ways and have biases."""

    def call(x: torch.Tensor, h: torch.Tensor, *weights: torch.Tensor) -> Any:
        is_full = len(weights) > 2
        hx, params = (h, h.flip(2)) if cell == "lstm" else h, [w / 4 for w in weights]
        rest = hx, params, is_full, 1 + is_full, 0.0, False, is_full
        if form == "input":
            return getattr(torch, cell)(x, *rest, is_full)
        return getattr(torch, cell)(x.flatten(0, 1)[:6], torch.tensor([3, 2, 1]), *rest)

    rows = _GATES[cell] * 5
    layer = [(rows, 10), (rows, 5), (rows,), (rows,)]
    return [(call, (4, 3, 10), (1, 3, 5), *layer[:2]), (call, (3, 4, 10), (4, 3, 5), *layer * 4)]


_CALLS: dict[str, list[_Call]] = {
    **{
        f"aten.{name}{rank}d.vec": _resizes(mode, rank)
        for name, mode in [
            ("upsample_nearest", "nearest"),
            ("_upsample_nearest_exact", "nearest-exact"),
        ]
        for rank in (1, 2, 3)
    },
    **{
        f"aten.upsample_{mode}{rank}d.vec": _resizes(mode, rank)
        for mode, rank in [("linear", 1), ("bilinear", 2), ("trilinear", 3), ("bicubic", 2)]
    },
    **{
        f"aten._upsample_{mode}2d_aa.vec": _resizes(mode, 2, antialias=True)
        for mode in ("bilinear", "bicubic", "lanczos")
    },
    **{
        f"aten.{name}.int": [
            (partial(getattr(F, name), dim=dim), shape) for shape in _ROWS for dim in (0, -1)
        ]
        for name in ("softmax", "log_softmax")
    },
    "aten.gelu.default": [
        (partial(F.gelu, approximate=kind), shape) for shape in _ROWS for kind in ("none", "tanh")
    ],
    "aten.scaled_dot_product_attention.default": _attentions(),
    "aten.layer_norm.default": _norms(F.layer_norm, 2),
    "aten.rms_norm.default": _norms(F.rms_norm, 1),
    "aten.group_norm.default": [
        (partial(F.group_norm, num_groups=1), (2, 6, 7)),
        (lambda x, *affine: F.group_norm(x, 3, *affine), (2, 6, 5, 3), (6,), (6,)),
    ],
    "aten.instance_norm.default": [
        (F.instance_norm, (2, 6, 5, 3)),
        _with_statistics(partial(F.instance_norm, use_input_stats=False)),
    ],
    "aten.batch_norm.default": [_with_statistics(F.batch_norm)],
    **{
        f"aten.{cell}.{form}": _recurrences(cell, form)
        for cell in _GATES
        for form in ("input", "data")
    },
}


def default_samples(is_wanted: Callable[[str], bool]) -> Iterator[ProgramData]:
    """One program for each wanted name and dtype, since exporting takes a while."""
    for name, calls in _CALLS.items():
        for dtype in _DTYPES if is_wanted(name) else ():
            yield _export(calls, dtype)


def _export(calls: list[_Call], dtype: torch.dtype) -> ProgramData:
    def run(*arguments: list[torch.Tensor]) -> list[torch.Tensor]:
        return [call[0](*given) for call, given in zip(calls, arguments, strict=True)]

    generator = torch.Generator().manual_seed(0)
    example = [
        [
            x.clone()
            if isinstance(x, torch.Tensor)
            else torch.randn(x, generator=generator).to(dtype)
            for x in call[1:]
        ]
        for call in calls
    ]
    return Compilation(Source(run, example), Options()).program()
