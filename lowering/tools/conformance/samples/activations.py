"""Softmax, and the elementwise activations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Sample, Shape, varying

_Function = Callable[..., Tensor]


def _softmaxes(function: _Function) -> list[Sample]:
    def sample(name: str, shape: Shape, dim: int, **options: Any) -> Sample:
        def hide_start(x: Tensor) -> Tensor:
            """A running maximum is then -inf for whole tiles."""
            x.narrow(dim, 0, x.size(dim) * 3 // 4).fill_(-math.inf)
            return x

        changes = values.COMMON | {
            "inputs far below zero": lambda x: x - 200,
            "inputs far above zero": lambda x: x + 200,
            "inputs that start with -inf": hide_start,
        }
        variations = varying(0, changes)
        return Sample(name, partial(function, dim=dim), [shape], variations=variations, **options)

    return [
        sample("short rows", (5, 9), 1, dtypes=values.EVERY_FLOAT),
        sample("rows of one element", (5, 1), 1),
        sample("long rows", (3, 1031), 1),
        sample("many rows in four dimensions", (2, 3, 67, 131), 3),
        sample("sizes that fill whole tiles", (64, 256), 1),
        sample("one dimension", (131,), 0),
        sample("along the first dimension", (131, 67), 0),
        sample("along a middle dimension", (2, 67, 3, 5), 1),
        sample("dynamic sizes", ("n", "w"), 1, sizes=_ROWS),
    ]


_ROWS = ({"n": 3, "w": 131}, {"n": 67, "w": 5}, {"n": 1, "w": 1})


def _sweep(x: Tensor) -> Tensor:
    return torch.linspace(-12, 12, x.numel()).to(x.dtype).view(x.shape)


_ELEMENTS = values.COMMON | {"every stretch from -12 to 12": _sweep}
_WHOLE_RANGE = varying(0, _ELEMENTS | {"inputs near the dtype's limit": values.near_the_limit})


def _elementwise(function: _Function, form: str = "") -> list[Sample]:
    sample = partial(Sample, variations=_WHOLE_RANGE)
    return [
        sample(f"{form}a tail after the tiles", function, [(3, 67, 5)], dtypes=values.EVERY_FLOAT),
        sample(f"{form}sizes that fill whole tiles", function, [(32, 128)]),
        sample(f"{form}one element", function, [(1,)], variations=varying(0, values.NORMAL)),
        sample(f"{form}dynamic sizes", function, [("n", "w")], sizes=_ROWS),
    ]


def _by_steps(name: str, function: _Function) -> Sample:
    return Sample(
        f"version 2, {name}",
        function,
        [(3, 67, 5)],
        variations=varying(0, _ELEMENTS),
        dtypes=values.HALVES,
        version=2,
    )


def _gelu_by_erf(x: Tensor) -> Tensor:
    return x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0)))


def _gelu_by_tanh(x: Tensor) -> Tensor:
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * x.pow(3.0))))


SAMPLES = {
    "aten.softmax.int": _softmaxes(F.softmax),
    "aten.log_softmax.int": _softmaxes(F.log_softmax),
    "aten.gelu.default": [
        *_elementwise(F.gelu, "exact, "),
        *_elementwise(partial(F.gelu, approximate="tanh"), "tanh, "),
        _by_steps("exact", _gelu_by_erf),
        _by_steps("tanh", _gelu_by_tanh),
    ],
    "aten.silu.default": [
        *_elementwise(F.silu),
        _by_steps("x * sigmoid(x)", lambda x: x * x.sigmoid()),
    ],
    "aten.sigmoid.default": _elementwise(torch.sigmoid),
    "aten.tanh.default": _elementwise(torch.tanh),
    "aten.relu.default": _elementwise(F.relu),
    "aten.mish.default": _elementwise(F.mish),
    "aten.hardsigmoid.default": _elementwise(F.hardsigmoid),
    "aten.hardswish.default": [
        Sample(
            "a tail after the tiles", F.hardswish, [(3, 67, 5)], variations=varying(0, _ELEMENTS)
        )
    ],
    "aten.hardtanh.default": _elementwise(partial(F.hardtanh, min_val=-0.5, max_val=6.0)),
    "aten.leaky_relu.default": _elementwise(partial(F.leaky_relu, negative_slope=0.2)),
    "aten.elu.default": _elementwise(partial(F.elu, alpha=0.7)),
    "aten.softplus.default": _elementwise(partial(F.softplus, beta=0.5, threshold=3.0)),
}
