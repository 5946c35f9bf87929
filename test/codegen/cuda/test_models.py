"""Small versions of the benchmark's models: assembled for each chip, and simulated."""

import re

import pytest
import torch
from codegen.cuda import assembling
from models import architectures
from models.outputs import compare

import lowering
from bench import workloads

NAMES = [
    "UNet",
    "ResNetForImageClassification",
    "MobileNetV2ForImageClassification",
    "SegformerForSemanticSegmentation",
    "BertForMaskedLM",
    "GPT2LMHeadModel",
    "Dinov2Model",
]


def build(name):
    if name == "UNet":
        torch.manual_seed(0)
        model, (x,) = workloads.calibrated(workloads.UNet((4, 8)), workloads.image(16))
        return model.eval(), {"x": x}
    make_inputs, settings = (architectures.COMMON | architectures.OTHERS)[name]
    return architectures.build(name, **settings), make_inputs()


@pytest.mark.outside
@pytest.mark.one_in(len(NAMES))
@pytest.mark.parametrize("name", NAMES)
def test_a_model_assembles_and_matches_eager(name):
    model, inputs = build(name)
    program = lowering.export(model, (), inputs)
    ptx = assembling.to_ptx(program)
    assert not re.search(r"\.extern \.func|mma\.sync", ptx)
    # These are the two cubins that a library has.
    for chip in assembling.CHIPS:
        kernels = assembling.assemble(ptx, chip)
        assert any(kernel.is_product for kernel in kernels)
        assert assembling.spilling_products(kernels) == []
    compare(lowering.compile(program, target="cuda-sim")(**inputs), model(**inputs))
