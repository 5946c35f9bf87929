"""The built-in samples of each composite, one for each rule of its contract."""

from lowering.tools.conformance.samples import (
    activations,
    attention,
    grid_samples,
    loops,
    norms,
    others,
    quantization,
    recurrent,
    resizes,
    rotary,
)
from lowering.tools.conformance.samples.sample import Sample

_FAMILIES = (
    activations,
    attention,
    rotary,
    norms,
    resizes,
    grid_samples,
    recurrent,
    quantization,
    loops,
    others,
)

SAMPLES: dict[str, list[Sample]] = {
    name: samples for family in _FAMILIES for name, samples in family.SAMPLES.items()
}
