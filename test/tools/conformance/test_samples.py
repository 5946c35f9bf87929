"""The built-in samples cover what they say they do."""

import pytest
import torch

import lowering
from lowering.tools.conformance import cases
from lowering.tools.conformance.samples import SAMPLES, loops

EVERY_SAMPLE = [
    pytest.param(name, sample, id=cases.title(name, sample.name, sample.dtypes[0]))
    for name, samples in SAMPLES.items()
    for sample in samples
]


def test_each_default_composite_has_samples():
    assert [
        name for name in (*lowering.DEFAULT_PRESERVE, loops.NAME) if not SAMPLES.get(name)
    ] == []


def test_a_title_picks_one_case():
    titles = [
        cases.title(name, sample.name, dtype)
        for name, samples in SAMPLES.items()
        for sample in samples
        for dtype in sample.dtypes
    ]
    assert len(set(titles)) == len(titles)


@pytest.mark.one_in(240)
@pytest.mark.parametrize(("name", "sample"), EVERY_SAMPLE)
def test_our_own_kernels_conform(name, sample):
    report = lowering.check_backend("cpu", only=[cases.title(name, sample.name, sample.dtypes[0])])
    assert report, str(report)


@pytest.mark.one_in(4)
@pytest.mark.parametrize("name", ["gelu", "silu", "rms_norm", "layer_norm"])
def test_each_sample_of_version_2_is_recognised(name):
    name = f"aten.{name}.default"
    samples = [sample for sample in SAMPLES[name] if sample.version == 2]
    assert {cases.of_sample(name, x, torch.bfloat16).use.version for x in samples} == {2}
