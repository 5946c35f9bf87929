# The blocks that real models are made of have no slow kernel, on any kind of vector unit.
# RUN: %python %s > %t
# DEFINE: %{target} =
# DEFINE: %{check} = lowering-opt %t --split-input-file --lowering-graph-pipeline \
# DEFINE:   --lowering-schedule-pipeline='%{target}' --lowering-cpu-pipeline \
# DEFINE:   --lowering-verify-performance -o /dev/null

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v3
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v4
# RUN: %{check}

# REDEFINE: %{target} = triple=aarch64-linux-gnu chip=neoverse-n1
# RUN: %{check}

import copy

import torch
from quantized_models import with_pt2e
from torch import nn
from torch.nn import functional

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over


def convolve(inputs, outputs, size, **options):
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, **options)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


classifier = nn.Sequential(
    convolve(3, 32, 7, stride=2),
    nn.MaxPool2d(3, 2, 1),
    convolve(32, 64, 3),
    convolve(64, 240, 1),
    convolve(240, 240, 5, groups=240),
    convolve(240, 96, 1),
    nn.AdaptiveAvgPool2d(1),
)
decoder = nn.Sequential(
    nn.Conv2d(4, 128, 3, padding=1),
    nn.GroupNorm(8, 128),
    nn.SiLU(),
    nn.ConvTranspose2d(128, 64, 4, 2, 1),
    nn.InstanceNorm2d(64),
    nn.Upsample(scale_factor=2, mode="bilinear"),
    nn.Conv2d(64, 64, 3, padding=1),
    nn.Conv2d(64, 3, 1),
)
transformer = nn.TransformerEncoderLayer(192, 3, 768, activation="gelu", batch_first=True)


def resize(x):
    return [functional.interpolate(x, (90, 130), mode=mode) for mode in ("nearest", "bicubic")]


cases = [
    (classifier.eval(), (1, 3, 128, 128)),
    (decoder.eval(), (1, 4, 24, 24)),
    (transformer.eval(), (1, 197, 192)),
    (resize, (1, 3, 60, 200)),
]
programs = [lowering.export(model, (torch.zeros(shape),)) for model, shape in cases]
image, tokens = torch.randn(cases[0][1]), torch.zeros(cases[2][1], dtype=torch.bfloat16)
programs += [
    lowering.export(with_pt2e(classifier, (image,)), (image,)),
    lowering.export(copy.deepcopy(transformer).bfloat16(), (tokens,)),
]
print(*(hand_over(program, NativeBackend()) for program in programs), sep="\n// -----\n")
