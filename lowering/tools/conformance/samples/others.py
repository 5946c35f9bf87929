"""Ops that are not composites by default, but that chips often have units for."""

import math
from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Input, Sample, varying

_IMAGE = (2, 3, 11, 67)
_NORMAL = varying(0, values.NORMAL)
_SIGNS = varying(0, values.NORMAL | {"negative inputs": lambda x: -1 - x.abs()})
_TIES = varying(0, values.COMMON | {"negative inputs": lambda x: -1 - x.abs()})


def _distinct(shape: Sequence[int], generator: torch.Generator) -> Tensor:
    """`topk` may give the index of any equal element. Half precision holds these exactly."""
    return values.normal(shape, generator).argsort(-1) - shape[-1] // 2


def _weight(*shape: int) -> Input:
    return Input(shape, values.scaled(math.prod(shape[1:]) ** -0.5))


_pool = partial(Sample, inputs=[_IMAGE], variations=_SIGNS)
_ROWS = Input((3, 5, 131), _distinct)

SAMPLES = {
    "aten.linear.default": [
        Sample("with a bias", F.linear, [(2, 67, 131), _weight(70, 131), (70,)]),
        Sample("no bias and one deep row", F.linear, [(1031,), _weight(5, 1031)]),
        Sample("sizes that fill whole tiles", F.linear, [(32, 256), _weight(128, 256), (128,)]),
    ],
    "aten.conv2d.default": [
        Sample("with a bias", partial(F.conv2d, padding=1), [_IMAGE, _weight(5, 3, 3, 3), (5,)]),
        Sample(
            "axes that differ in every setting",
            partial(F.conv2d, stride=(1, 2), padding=(0, 3), dilation=(2, 1)),
            [_IMAGE, _weight(5, 3, 2, 4)],
        ),
        Sample("groups", partial(F.conv2d, groups=3), [(2, 12, 7, 9), _weight(15, 4, 3, 3)]),
        Sample("depthwise", partial(F.conv2d, groups=67), [(2, 67, 7, 9), _weight(67, 1, 3, 3)]),
        Sample("many channels", F.conv2d, [(2, 131, 3, 5), _weight(67, 131, 1, 1), (67,)]),
    ],
    "aten.max_pool2d.default": [
        _pool("padding", partial(F.max_pool2d, kernel_size=3, stride=2, padding=1)),
        _pool("the default stride", partial(F.max_pool2d, kernel_size=(2, 3))),
        _pool("ceil_mode", partial(F.max_pool2d, kernel_size=(2, 3), ceil_mode=True)),
        _pool("dilation", partial(F.max_pool2d, kernel_size=3, stride=(1, 2), dilation=(2, 3))),
    ],
    "aten.avg_pool2d.default": [
        _pool("padding that counts", partial(F.avg_pool2d, kernel_size=3, stride=2, padding=1)),
        _pool(
            "padding that does not count",
            partial(F.avg_pool2d, kernel_size=(3, 5), padding=(1, 2), count_include_pad=False),
        ),
        _pool("ceil_mode", partial(F.avg_pool2d, kernel_size=(2, 3), ceil_mode=True)),
        _pool("a divisor", partial(F.avg_pool2d, kernel_size=2, divisor_override=3)),
    ],
    "aten.adaptive_avg_pool2d.default": [
        _pool("to one pixel", partial(F.adaptive_avg_pool2d, output_size=1)),
        _pool("windows that overlap", partial(F.adaptive_avg_pool2d, output_size=(4, 7))),
        _pool("to a larger size", partial(F.adaptive_avg_pool2d, output_size=(13, 70))),
    ],
    "aten.pixel_shuffle.default": [
        Sample("by three", partial(F.pixel_shuffle, upscale_factor=3), [(2, 36, 5, 23)])
    ],
    "aten.embedding.default": [
        Sample(
            "many rows",
            lambda table, ids: F.embedding(ids, table, padding_idx=1),
            [(300, 67), Input((3, 131), values.integers(0, 299), torch.int64)],
            variations=_NORMAL | varying(1, {"the padding's index": torch.ones_like}),
        )
    ],
    "aten.mean.dim": [
        Sample("long rows", lambda x: x.mean(-1, keepdim=True), [(67, 1031)], variations=_SIGNS),
        Sample("two dimensions apart", lambda x: x.mean((0, 2)), [_IMAGE], variations=_SIGNS),
    ],
    "aten.cumsum.default": [
        Sample("long rows", lambda x: x.cumsum(-1), [(3, 1031)], variations=_SIGNS),
        Sample("along the first dimension", lambda x: x.cumsum(0), [(67, 5)], variations=_SIGNS),
    ],
    "aten.argmax.default": [
        Sample("long rows", lambda x: x.argmax(-1), [(5, 1031)], variations=_TIES, is_exact=True),
        Sample(
            "along a middle dimension",
            lambda x: x.argmax(1, keepdim=True),
            [(3, 67, 5)],
            variations=_TIES,
            is_exact=True,
        ),
        Sample("over all elements", torch.argmax, [(5, 131)], variations=_TIES, is_exact=True),
    ],
    "aten.topk.default": [
        Sample("the largest", lambda x: tuple(x.topk(7)), [_ROWS], variations=_NORMAL),
        Sample("more than a tile", lambda x: tuple(x.topk(67)), [_ROWS], variations=_NORMAL),
        Sample(
            "the smallest", lambda x: tuple(x.topk(7, largest=False)), [_ROWS], variations=_NORMAL
        ),
    ],
}
