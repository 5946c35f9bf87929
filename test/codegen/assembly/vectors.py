# RUN: %python %s > %t
# DEFINE: %{target} =
# DEFINE: %{register} =
# DEFINE: %{check} = lowering-opt %t --lowering-graph-pipeline --lowering-schedule-pipeline='%{target}' \
# DEFINE:   --lowering-cpu-pipeline --lowering-llvm-pipeline | lowering-codegen --emit=asm -o %t.s && \
# DEFINE:   not grep -wE '(exp|erf|tanh)f?' %t.s && \
# DEFINE:   %python %S/Inputs/inner_loops.py %{register} < %t.s | FileCheck %s

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v3
# REDEFINE: %{register} = ymm
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=x86-64-v4
# REDEFINE: %{register} = zmm
# RUN: %{check}

# REDEFINE: %{target} = triple=x86_64-linux-gnu chip=skylake-avx512
# REDEFINE: %{register} = zmm
# RUN: %{check}

# REDEFINE: %{target} = triple=aarch64-linux-gnu chip=neoverse-n1
# REDEFINE: %{register} = 4s
# RUN: %{check}

import torch
from torch.nn import functional

import lowering
from lowering.backends.native import NativeBackend
from lowering.codegen.handover import hand_over


def model(x, pixels):
    image = pixels.permute(0, 3, 1, 2)
    return (
        # CHECK: {{^}}map_64x512_{{.*}} fmas={{[1-9][0-9]*}} narrow=0
        functional.gelu(x).tanh().exp(),
        # CHECK: {{^}}reduce_64_
        x.sum(1),
        # CHECK: {{^}}reduce_512_
        x.sum(0),
        # CHECK: {{^}}softmax_{{.*}} fmas={{[1-9][0-9]*}} narrow=0
        x.softmax(1),
        # CHECK: {{^}}normalize_
        functional.layer_norm(x, [512]),
        # CHECK: {{^}}resize_{{.*}} fmas={{[1-9][0-9]*}} narrow=0
        functional.interpolate(image, scale_factor=2.0, mode="bilinear").permute(0, 2, 3, 1),
        # CHECK: {{^}}window_conv_{{.*}} fmas={{[1-9][0-9]*}} narrow=0
        functional.conv2d(image, x.view(-1)[:1152].view(128, 1, 3, 3), groups=128),
    )


print(
    hand_over(
        lowering.export(model, (torch.zeros(64, 512), torch.zeros(1, 8, 8, 128))), NativeBackend()
    )
)
