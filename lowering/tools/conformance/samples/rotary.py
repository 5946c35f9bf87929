"""Rotary embeddings. The tables are arbitrary numbers, so their two halves differ."""

from typing import Any

from lowering.capture.own_ops import ROTARY
from lowering.tools.conformance.samples import values
from lowering.tools.conformance.samples.sample import Sample, Shape

_INPUT = (2, 3, 67, 24)
_SIZES = ({"n": 2, "length": 67}, {"n": 5, "length": 131}, {"n": 1, "length": 1})


def _samples(form: str, interleaved: bool) -> list[Sample]:
    def sample(name: str, x: Shape, cos: Shape, sin: Shape | None = None, **options: Any) -> Sample:
        inputs = [x, cos, sin or cos]
        return Sample(f"{form}, {name}", lambda *xs: ROTARY(*xs, interleaved), inputs, **options)

    return [
        sample("tables of two dimensions", _INPUT, (67, 24), dtypes=values.EVERY_FLOAT),
        sample("tables for each sequence", _INPUT, (2, 1, 67, 24)),
        sample("tables for each head", _INPUT, _INPUT),
        sample("heads after positions", (2, 67, 3, 24), (67, 1, 24)),
        sample("tables of two shapes", _INPUT, (1, 3, 67, 24), (2, 1, 1, 24)),
        sample("tables of one column", (3, 5, 24), (5, 1)),
        sample("wide rows with odd halves", (3, 5, 134), (5, 134)),
        sample("one pair", (3, 131, 2), (131, 2)),
        sample("sizes that fill whole tiles", (2, 4, 32, 128), (1, 1, 32, 128)),
        sample("dynamic sizes", ("n", 3, "length", 24), ("length", 24), sizes=_SIZES),
    ]


SAMPLES = {"lowering.rotary": [*_samples("halves", False), *_samples("interleaved", True)]}
